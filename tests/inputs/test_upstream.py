"""Graphs as real Squidpy, scVelo and CellRank write them."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial import KDTree

import causal_sc as csc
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


def test_squidpy_spectral_weights_are_named_as_the_cause():
    sq = pytest.importorskip("squidpy")
    xy = np.vstack([np.random.default_rng(0).random((50, 2)), [9, 9]])
    adata = ad.AnnData(np.zeros((51, 1)), obsm={"spatial": xy})
    sq.gr.spatial_neighbors_knn(adata, n_neighs=4, transform="spectral")
    with pytest.raises(ValueError, match="without transform"):
        read(adata, "spatial_connectivities")
    sq.gr.spatial_neighbors_knn(adata, n_neighs=4)
    assert read(adata, "spatial_connectivities").kind == "space"


def test_a_spatialdata_says_how_to_pass_its_table(plain_tissue):
    sd = pytest.importorskip("spatialdata")
    data = sd.SpatialData(tables={"cells": sd.models.TableModel.parse(plain_tissue.copy())})
    with pytest.raises(TypeError, match=r"SpatialData.*data.tables\['cells'\]"):
        csc.tl.geass(data)
    csc.tl.geass(data.tables["cells"])
    assert len(csc.get.edges(data.tables["cells"], "geass"))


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


@pytest.fixture
def kernels():
    return pytest.importorskip("cellrank").kernels


@pytest.fixture
def timed():
    rng = np.random.default_rng(0)
    time = rng.random(300)
    adata = ad.AnnData(np.column_stack([time, rng.random(300)]), {"time": time})
    adata.obs["day"] = pd.Categorical((3 * time).astype(int), ordered=True)
    near = KDTree(adata.X).sparse_distance_matrix(KDTree(adata.X), 0.17).tocsr()
    near.eliminate_zeros()
    near.data = np.exp(-5 * near.data)
    adata.obsp["connectivities"] = sparse.csr_matrix(near)
    return adata


@pytest.mark.parametrize("key", [None, "mine"])
@pytest.mark.parametrize(("scheme", "backward"), [("hard", False), ("soft", False), ("hard", True)])
def test_cellrank_pseudotime_runs_forward_whatever_became_of_the_neighbours(kernels, timed, key, scheme, backward):
    kernel = kernels.PseudotimeKernel(timed, "time", backward=backward)
    kernel.compute_transition_matrix(scheme, n_jobs=1, show_progress_bar=False).write_to_adata(key)
    near = timed.obsp["connectivities"].toarray() > 0
    timed.obsp["connectivities"] = sparse.eye(300, k=1, format="csr")
    found = read(timed, key or ("T_bwd" if backward else "T_fwd"))
    weights, time = found.weights.toarray(), timed.obs["time"].to_numpy()
    assert found.kind == "flow"
    np.testing.assert_array_equal(weights > 0, near)
    assert (weights @ time / weights.sum(1) > near @ time / near.sum(1)).mean() > 0.9


@pytest.mark.parametrize("within", ["diagonal", "uniform"])
def test_cellrank_real_time_links_each_day_to_the_next(kernels, timed, within):
    day, rng = timed.obs["day"].to_numpy(int), np.random.default_rng(0)
    cells = [timed.obs.loc[day == now, []] for now in range(3)]
    pairs = {(now, now + 1): cells[now : now + 2] for now in (0, 1)}
    plans = {days: ad.AnnData(rng.random((len(a), len(b))), a, b) for days, (a, b) in pairs.items()}
    kernel = kernels.RealTimeKernel(timed, "day", couplings=plans)
    kernel.compute_transition_matrix(self_transitions=within).write_to_adata()
    found = read(timed, "T_fwd")
    assert found.kind == "time"
    np.testing.assert_allclose(found.weights.toarray(), kernel.transition_matrix.toarray() * (day[:, None] < day), 1e-5)


def test_cellrank_connectivities_have_no_direction(kernels, timed):
    kernels.ConnectivityKernel(timed).compute_transition_matrix().write_to_adata()
    with pytest.raises(ValueError, match="no direction in time"):
        read(timed, "T_fwd")
