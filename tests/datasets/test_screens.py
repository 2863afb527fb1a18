import numpy as np
import pytest

import causal_sc as csc


def test_sem_obeys_its_equations_except_at_the_targets():
    adata = csc.datasets.sem(n_genes=8, mechanism="relu", n_combinations=2, n_controls=500)
    residual = adata.X - np.maximum(adata.X, 0) @ adata.varp["truth"]
    hit = np.array([adata.obs["perturbation"].str.contains(gene) for gene in adata.var_names]).T
    spread = [np.nanstd(np.where(mask, residual, np.nan), axis=0) for mask in (~hit, hit)]
    assert (spread[0] < 0.73).all()
    assert (spread[1] > 1).all()
    assert np.abs(np.corrcoef(residual[~hit.any(1)].T) - np.eye(8)).max() < 0.2


@pytest.mark.parametrize(("perturbation", "sign"), [("knockdown", -1), ("activation", 1)])
def test_screen_moves_the_target_in_cells_that_do_not_escape(perturbation, sign):
    adata = csc.datasets.screen(n_genes=6, degree=0, n_loops=0, perturbation=perturbation, escape=0.5)
    x, label, escaped = adata.X.toarray(), adata.obs["perturbation"].to_numpy(), adata.obs["escaped"].to_numpy()
    own = (x - x[label == "control"].mean(0))[label != "control"][
        label[label != "control", None] == adata.var_names.to_numpy()
    ]
    assert sign * own[~escaped[label != "control"]].mean() > 0.5
    assert abs(own[escaped[label != "control"]].mean()) < 0.1


def test_screen_options_and_seed():
    options = {"n_genes": 6, "n_targets": 3, "n_unmeasured": 2, "n_combinations": 4, "counts": True}
    adata = csc.datasets.screen(**options)
    assert (adata.n_vars, adata.obs["perturbation"].nunique(), (adata.var["strength"] != 0).sum()) == (6, 10, 3)
    assert (adata.X.data % 1 == 0).all()
    assert (adata.X != csc.datasets.screen(**options).X).nnz == 0
    with pytest.raises(ValueError, match="mechanism must be one of"):
        csc.datasets.screen(mechanism="hill")
