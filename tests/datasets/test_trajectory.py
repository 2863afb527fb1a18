import numpy as np
import pytest
from scipy import sparse

from causal_sc.datasets import trajectory


def share_moving_forward(adata):
    weights = adata.uns["velocity_graph"].copy()
    weights.data = np.expm1(10 * weights.data)
    time = adata.obs["pseudotime"].to_numpy()
    return np.mean(weights @ time > (weights @ np.ones_like(time)) * time)


def test_the_graph_follows_time_unless_velocities_are_random():
    real, random = trajectory(n_cells=1500), trajectory(n_cells=1500, random_velocity=True)
    assert share_moving_forward(real) > 0.8
    assert 0.4 < share_moving_forward(random) < 0.6
    assert (real.X != random.X).nnz == 0


def test_the_graph_is_stored_as_scvelo_stores_it():
    adata = trajectory(n_cells=300, n_genes=40)
    forward, backward = adata.uns["velocity_graph"], adata.uns["velocity_graph_neg"]
    assert sparse.isspmatrix_csr(forward)
    assert -1 <= backward.data.min() <= backward.data.max() < 0 < forward.data.min() <= forward.data.max() <= 1
    assert np.median(np.diff((forward + backward).indptr)) == 30
    best = forward.toarray().max(axis=1)
    np.testing.assert_allclose(adata.obs["velocity_self_transition"], np.clip(np.percentile(best, 98) - best, 0, 1))


def test_transcription_follows_the_regulator_with_the_true_sign():
    adata = trajectory(n_genes=40)
    spliced, unspliced = (np.log1p(adata.layers[layer].toarray()) for layer in ("spliced", "unspliced"))
    truth = adata.varp["truth"]
    correlation = np.corrcoef(spliced.T, unspliced.T)[:40, 40:][truth.nonzero()]
    assert set(truth.data) == {-1, 1}
    assert (correlation * truth.data > 0.2).all()


def test_without_a_cascade_nothing_changes_with_time():
    adata = trajectory(n_cells=1000, n_genes=40, n_cascade=0)
    assert adata.varp["truth"].nnz == 0
    assert abs(np.corrcoef(adata.obs["pseudotime"], adata.X.toarray().T)[0, 1:]).max() < 0.13


@pytest.mark.filterwarnings("ignore")
def test_scvelo_recovers_the_flow_from_the_counts():
    scv = pytest.importorskip("scvelo")
    import scanpy as sc

    adata = trajectory(n_cells=1000, n_genes=80)
    adata.uns.clear()
    scv.pp.filter_and_normalize(adata, min_shared_counts=20)
    sc.pp.log1p(adata)
    sc.pp.pca(adata, 15)
    sc.pp.neighbors(adata, 30, method="gauss")
    scv.pp.moments(adata, n_pcs=None, n_neighbors=None)
    scv.tl.velocity(adata, mode="deterministic")
    scv.tl.velocity_graph(adata, show_progress_bar=False)
    assert share_moving_forward(adata) > 0.8
