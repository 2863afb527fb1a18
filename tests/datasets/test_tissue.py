import numpy as np
import pytest

from causal_sc.datasets import _tissue, tissue


def slopes(adata, power=1):
    """Regress each gene's log level on a power of every gene's standardised neighbour mean. Row acts on column.

    Counting noise and the pseudocount shrink these slopes to about half of the planted effects.
    """
    counts = adata.X.toarray()
    levels = np.log1p(counts / counts.sum(axis=1, keepdims=True) * counts.sum(axis=1).mean())
    around = adata.obsp["spatial_connectivities"] @ levels
    around = ((around - around.mean(axis=0)) / around.std(axis=0)) ** power
    design = np.hstack([around, np.eye(6)[adata.obs["cell_type"].cat.codes]])
    return np.linalg.lstsq(design, levels, rcond=None)[0][: adata.n_vars]


@pytest.mark.parametrize(
    ("response", "power"), [("linear", 1), ("saturating", 1), ("threshold", 1), ("non-monotone", 2)]
)
def test_sinks_follow_their_sources_with_the_true_sign(response, power):
    adata = tissue(n_cells=8000, n_genes=40, n_pairs=4, responses=[response])
    truth = adata.varp["truth"]
    assert sorted(np.sign(truth.data)) == [-1, -1, 1, 1]
    assert (slopes(adata, power)[truth.nonzero()] * np.sign(truth.data) > 0.06).all()


def test_planted_genes_keep_their_effects_across_blocks(monkeypatch):
    monkeypatch.setattr(_tissue, "_BLOCK_VALUES", 10_000)
    adata = tissue(n_cells=5000, n_genes=40, n_pairs=4, responses=["linear"])
    truth = adata.varp["truth"]
    assert (slopes(adata)[truth.nonzero()] * np.sign(truth.data) > 0.06).all()


def test_treated_pairs_are_silent_on_control_slides():
    adata = tissue(n_cells=12_000, n_genes=40, n_pairs=0, n_treated_pairs=2, responses=["linear"])
    pairs = adata.varp["truth"].nonzero()
    assert set(adata.uns["planted"]["condition"]) == {"treated"}
    assert (abs(slopes(adata[adata.obs["condition"] == "treated"])[pairs]) > 0.12).all()
    assert (abs(slopes(adata[adata.obs["condition"] == "control"])[pairs]) < 0.06).all()


def test_a_module_is_weak_in_each_pair_and_clear_as_a_whole():
    adata = tissue(n_cells=8000, n_genes=60, n_pairs=0, n_module=10)
    truth = adata.varp["truth"]
    assert truth.nnz == 100
    assert abs(truth.data).max() < 0.1
    assert np.corrcoef(slopes(adata)[truth.nonzero()], truth.data)[0, 1] > 0.5


def test_the_table_and_the_matrix_agree():
    adata = tissue(n_cells=500, n_treated_pairs=1, n_module=3)
    planted = adata.uns["planted"]
    rows, columns = (adata.var_names.get_indexer(planted[end]) for end in ("source", "target"))
    assert adata.varp["truth"].nnz == len(planted) == 8 + 1 + 9
    np.testing.assert_array_equal(adata.varp["truth"].toarray()[rows, columns], planted["effect"])


def test_the_null_has_niches_and_a_graph_within_slides():
    adata = tissue(n_cells=2000, n_genes=30, n_pairs=0)
    here, there = adata.obsp["spatial_connectivities"].nonzero()
    slide, kind = (adata.obs[column].cat.codes.to_numpy() for column in ("sample", "cell_type"))
    assert adata.varp["truth"].nnz == 0
    assert (np.bincount(here) == 6).all()
    assert (here != there).all()
    assert (slide[here] == slide[there]).all()
    assert (kind[here] == kind[there]).mean() > 0.3
    np.testing.assert_array_equal(adata.X.data, adata.X.data.round())
