import anndata as ad
import numpy as np
import pytest
from scipy import sparse

from causal_sc.datasets import series, tissue, trajectory


@pytest.mark.parametrize("simulate", [series, tissue, trajectory])
def test_a_seed_fixes_the_result_and_it_survives_saving(simulate, tmp_path):
    first, again, other = (simulate(n_cells=200, n_genes=30, rng=rng) for rng in (1, np.random.default_rng(1), 2))
    first.write_h5ad(tmp_path / "first.h5ad")
    first = ad.read_h5ad(tmp_path / "first.h5ad")
    assert sparse.csr_matrix(first.X - again.X).nnz == 0
    assert (first.varp["truth"] != again.varp["truth"]).nnz == 0
    assert sparse.csr_matrix(first.X - other.X).nnz > 0


@pytest.mark.parametrize(
    ("simulate", "arguments", "message"),
    [
        (series, {"n_genes": 5}, "need 14 genes"),
        (series, {"response": "cubic"}, "response must be"),
        (tissue, {"n_cells": 20}, "n_cells must be at least 28"),
        (tissue, {"responses": "linear"}, "must be a list"),
        (tissue, {"spillover": 10}, "is a share"),
        (tissue, {"n_samples": 1, "n_treated_pairs": 1}, "n_samples must be at least 2"),
        (trajectory, {"n_cascade": 2}, "n_cascade must be at least 3"),
    ],
)
def test_impossible_requests_are_refused(simulate, arguments, message):
    with pytest.raises(ValueError, match=message):
        simulate(**arguments)
