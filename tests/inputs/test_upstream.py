"""Graphs as real Squidpy and scVelo write them."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial import KDTree

from causal_sc._inputs.graphs import read_graph

# What these packages warn about on their own account is not ours to fix.
pytestmark = pytest.mark.filterwarnings("ignore")


def read(adata, key, sample_key=None):
    return read_graph(adata, key, sample_key=sample_key, cells=np.arange(adata.n_obs))


def test_squidpy_slides_are_separated_as_by_library_key():
    sq = pytest.importorskip("squidpy")
    adata = ad.AnnData(np.zeros((300, 1)), obsm={"spatial": np.random.default_rng(0).random((300, 2))})
    adata.obs["slide"] = pd.Categorical(np.repeat(["a", "b"], 150))
    sq.gr.spatial_neighbors_radius(adata, radius=0.1, set_diag=True, key_added="joined")
    sq.gr.spatial_neighbors_radius(adata, radius=0.1, library_key="slide", key_added="apart")
    sq.gr.spatial_neighbors_knn(adata, n_neighs=6)
    found = read(adata, "joined_connectivities", "slide")
    assert found.report["n_crossing_edges"] > 0
    np.testing.assert_array_equal(found.weights.toarray(), adata.obsp["apart_connectivities"].toarray())
    assert read(adata, "spatial_connectivities").kind == "space"


@pytest.fixture(scope="module")
def moving():
    scv = pytest.importorskip("scvelo")
    rng = np.random.default_rng(0)
    time = rng.random(150)
    phase = 4 * time[:, None] + rng.uniform(0, 6, 20)
    x = 2 + np.sin(phase) + rng.normal(0, 0.02, phase.shape)
    adata = ad.AnnData(x, layers={"Ms": x, "spliced": x, "velocity": np.cos(phase) + rng.normal(0, 0.5, x.shape)})
    adata.obs["time"] = time
    distance, near = (a[:, 1:].ravel() for a in KDTree(x).query(x, 11))
    adata.obsp["distances"] = sparse.csr_matrix((distance, near, np.arange(151) * 10))
    adata.obsp["connectivities"] = adata.obsp["distances"].sign()
    adata.uns["neighbors"] = {"params": {"n_neighbors": 11}}
    scv.tl.velocity_graph(adata, show_progress_bar=False)
    return adata


def test_scvelo_weights_are_its_transition_matrix_and_run_forward(moving):
    found = read(moving, "velocity_graph")
    step = found.weights.toarray() / found.weights.sum(1)[:, None]
    expected = pytest.importorskip("scvelo").utils.get_transition_matrix(moving, self_transitions=False)
    assert found.kind == "flow"
    np.testing.assert_allclose(step, expected.toarray(), atol=1e-5)
    assert (step @ moving.obs["time"] > moving.obs["time"]).mean() > 0.9


def test_a_swap_of_two_cells_makes_the_scvelo_graph_stale(moving):
    with pytest.raises(ValueError, match=r"stale.*in 2 cells"):
        read(moving[np.r_[1, 0, 2:150]], "velocity_graph")
