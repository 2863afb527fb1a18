import anndata as ad
import numpy as np
import pytest
from scipy import sparse
from scipy.spatial import KDTree

from causal_sc._inputs.graphs import read_graph

N = 200


def nearest(xy, k=6):
    columns = KDTree(xy).query(xy, k + 1)[1][:, 1:].ravel()
    return sparse.csr_matrix((np.ones(len(columns)), (np.repeat(np.arange(len(xy)), k), columns)), (len(xy),) * 2)


XY = np.random.default_rng(0).random((N, 2))
KNN = nearest(XY)
CHAIN = sparse.eye(N, k=1, format="csr")


def holding(**obsp):
    return ad.AnnData(np.zeros((next(iter(obsp.values())).shape[0], 1)), obsp=obsp)


def read(adata, key="g", **options):
    return read_graph(adata, key, **{"sample_key": None, "cells": np.arange(adata.n_obs), **options})


def assert_graph(found, kind, weights):
    assert found.kind == kind
    assert found.weights.nnz == sparse.csr_array(weights).count_nonzero()
    np.testing.assert_allclose(found.weights.toarray(), sparse.csr_array(weights).toarray(), rtol=1e-5)


@pytest.mark.parametrize(
    "form",
    [sparse.csc_matrix, sparse.csr_array, lambda g: g.toarray(), lambda g: g.astype(bool), lambda g: g + sparse.eye(N)],
)
def test_an_asymmetric_neighbour_graph_is_space(form):
    adata = holding(g=form(KNN))
    assert_graph(read(adata), "space", KNN)
    assert adata.obsp["g"].sum() == form(KNN).sum()


def test_any_container(stored_as):
    adata = holding(g=KNN)
    adata.obs["slide"] = np.arange(N) % 2
    assert_graph(read(stored_as(adata), sample_key="slide"), "space", read(adata, sample_key="slide").weights)


def test_weights_stay_and_distances_do_not():
    weighted = KNN.multiply(np.arange(1, N + 1)).tocsr()
    adata = holding(g=weighted, spatial_distances=weighted)
    assert_graph(read(adata), "space", weighted)
    assert_graph(read(adata, "spatial_distances"), "space", KNN)


def test_no_cycle_means_time_unless_overridden():
    assert_graph(read(holding(g=CHAIN + sparse.eye(N))), "time", CHAIN)
    assert_graph(read(holding(g=CHAIN), kind="space"), "space", CHAIN + CHAIN.T)
    assert_graph(read(holding(g=KNN), kind="time"), "time", KNN)


def test_cellrank_backward_transitions_are_turned_round():
    adata = holding(T_fwd=KNN / 6, T_bwd=KNN.T.tocsr() / 6)
    assert_graph(read(adata, "T_fwd"), "flow", KNN / 6)
    assert_graph(read(adata, "T_bwd"), "flow", KNN / 6)


def weighted(graph):
    graph = sparse.csr_matrix(graph, dtype=float, copy=True)
    graph.data = np.random.default_rng(1).uniform(0.2, 1, graph.nnz)
    return graph


def stochastic(graph):
    return sparse.csr_matrix(graph.multiply(1 / graph.sum(1)))


def pruned():
    """A pseudotime kernel: of the steps back along the first axis, only the strongest remain."""
    near = weighted(KNN + KNN.T)
    near = (near + near.T).toarray()
    keep = (XY[:, :1] <= XY[:, 0]) | (near == near.max(1, keepdims=True)) | (near > 1.5)
    return stochastic(sparse.csr_matrix(near * keep)), sparse.csr_matrix((near > 0) & ~keep)


@pytest.mark.parametrize("key", ["T_fwd", "mine"])
@pytest.mark.parametrize("others", [{}, {"connectivities": CHAIN + CHAIN.T}], ids=["alone", "new neighbours"])
def test_neighbours_that_a_kernel_pruned_are_put_back(key, others):
    kernel, deleted = pruned()
    assert_graph(read(holding(**{key: kernel}, **others), key), "flow", kernel + deleted * 1e-12)


@pytest.mark.parametrize("last", [np.eye(50), np.full((50, 50), 0.02)], ids=["diagonal", "uniform"])
def test_transport_between_time_points_is_time(last):
    day = np.arange(N) // 50
    steps = stochastic(weighted((day[:, None] + 1 == day) | ((day[:, None] == 3) & (day == 3)))).toarray()
    steps[150:] = 0
    kernel = steps.copy()
    kernel[150:, 150:] = last
    assert_graph(read(holding(T_fwd=kernel), "T_fwd"), "time", steps)


def test_normalised_rows_are_told_apart_by_where_the_neighbours_lie():
    graph = stochastic(weighted(KNN))
    adata = holding(g=graph)
    with pytest.raises(ValueError, match=r"graph_kind='time'.*graph_kind='space'"):
        read(adata)
    assert_graph(read(adata, kind="time"), "flow", graph)
    assert_graph(read(adata, kind="space"), "space", graph)
    adata.obsm["X_pca"] = XY
    assert_graph(read(adata), "flow", graph)
    adata.obsm["spatial"] = XY
    assert_graph(read(adata), "space", graph)


@pytest.mark.parametrize("evidence", ["record", "embedding", "positions"])
def test_an_expression_graph_is_no_tissue(evidence):
    rng = np.random.default_rng(0)
    components = rng.normal(size=(600, 5))
    adata = holding(g=nearest(components))
    if evidence == "record":
        adata.uns["rna"] = {"connectivities_key": "g", "params": {"n_neighbors": 7}}
    else:
        adata.obsm.update({"X_scvi": components} if evidence == "embedding" else {"spatial": rng.random((600, 2))})
    with pytest.raises(ValueError, match=r"similar expression.*graph_kind='space'"):
        read(adata)
    assert read(adata, kind="space").kind == "space"


def test_scanpy_neighbours_in_space_are_tissue():
    adata = holding(connectivities=KNN)
    adata.uns["neighbors"] = {"connectivities_key": "connectivities", "params": {"use_rep": "spatial"}}
    assert_graph(read(adata, "connectivities"), "space", KNN)


def test_edges_follow_the_kept_cells():
    found = read(holding(g=CHAIN), cells=np.array([0, 1, 5, 6, 9]))
    assert_graph(found, "time", np.diag([1, 0, 1, 0], 1))
    assert found.report["n_cells_without_neighbours"] == 3


def test_edges_across_samples_are_dropped_in_space_only():
    adata = holding(g=KNN, later=CHAIN)
    adata.obs["mouse"] = mouse = np.arange(N) % 2
    within = KNN.multiply(mouse[:, None] == mouse)
    found = read(adata, sample_key="mouse")
    assert_graph(found, "space", within)
    np.testing.assert_array_equal(found.slides, mouse)
    assert found.report["n_crossing_edges"] == KNN.nnz - within.count_nonzero()
    assert_graph(read(adata, "later", sample_key="mouse"), "time", CHAIN)


def fields(*, joined, **obs):
    """Four fields of view in their own coordinates, and the graph that keeps them apart."""
    xy = np.random.default_rng(0).random((1200, 2))
    apart = nearest(xy + 10 * FIELD[:, None])
    adata = holding(g=nearest(xy) if joined else apart)
    adata.obsm["spatial"], adata.obs = xy, adata.obs.assign(cell_type=np.arange(1200) % 3, **obs)
    return adata, apart


FIELD = np.repeat(np.arange(4), 300)


@pytest.mark.parametrize(
    ("joined", "obs", "sample_key", "keys"),
    [
        (True, {"fov": FIELD + 1}, None, ["fov"]),
        (True, {"ImageNumber": FIELD * 1.0}, None, ["ImageNumber"]),
        (True, {"roi_id": FIELD % 2, "mouse": FIELD // 2}, "mouse", ["mouse", "roi_id"]),
        (False, {"anything": FIELD}, None, ["anything"]),
        (False, {}, None, ["the graph's connected parts"]),
    ],
)
def test_overlaid_fields_give_the_graph_of_separate_ones(joined, obs, sample_key, keys):
    adata, apart = fields(joined=joined, **obs)
    found = read(adata, sample_key=sample_key)
    assert_graph(found, "space", apart)
    np.testing.assert_array_equal(found.slides, FIELD)
    assert found.report["slide_keys"].tolist() == keys


def test_a_column_that_may_be_fields_is_asked_about():
    adata, apart = fields(joined=True, origin=FIELD)
    with pytest.raises(ValueError, match=r"sample_key='origin'.*graph_kind='space'"):
        read(adata)
    assert_graph(read(adata, sample_key="origin"), "space", apart)
    assert_graph(read(adata, kind="space"), "space", adata.obsp["g"])


def test_fields_that_tile_a_slide_are_one_slide():
    adata, _ = fields(joined=True)
    adata.obs["fov"] = (adata.obsm["spatial"] * 4).astype(int) @ [1, 4]
    found = read(adata)
    assert_graph(found, "space", adata.obsp["g"])
    assert found.slides is None


def test_cells_too_close_to_share_a_slide_reveal_it_under_any_name():
    rng = np.random.default_rng(0)
    origin, lattice = np.tile([0, 1], 625), np.indices((25, 25)).reshape(2, -1).T
    xy = np.repeat(lattice, 2, 0) + rng.uniform(-0.35, 0.35, (1250, 2))
    adata = holding(g=nearest(xy))
    adata.obsm["spatial"], adata.obs = xy, adata.obs.assign(origin=origin, infected=rng.integers(0, 2, 1250))
    np.testing.assert_array_equal(read(adata).slides, origin)


def with_velocity():
    cosines = KNN.copy()
    cosines.data = np.random.default_rng(0).uniform(-1, 1, KNN.nnz)
    adata = holding(distances=KNN)
    adata.uns.update(velocity_graph=cosines.maximum(0), velocity_graph_neg=cosines.minimum(0))
    cosines.data = np.exp(10 * cosines.data)
    return adata, cosines


def test_velocity_cosines_become_transition_weights():
    adata, expected = with_velocity()
    assert_graph(read(adata, "velocity_graph"), "flow", expected)


def test_without_negative_cosines_a_step_back_mirrors_the_step_forward():
    found = read(holding(velocity_graph=CHAIN / 2), "velocity_graph")
    assert_graph(found, "flow", CHAIN * np.exp(5) + CHAIN.T * np.exp(-5))


@pytest.mark.parametrize("cells", [np.arange(1, N), np.arange(N)[::-1]], ids=["subset", "reordered"])
def test_a_stale_velocity_graph_is_refused(cells):
    with pytest.raises(ValueError, match=r"stale.*Compute it again"):
        read(with_velocity()[0][cells], "velocity_graph")


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        (KNN, {"key": "spatial"}, "no matrix 'spatial'.*found 'g'"),
        (KNN, {"key": KNN}, "name of a matrix"),
        (KNN, {"kind": "spatial"}, "graph_kind must be"),
        (KNN, {"sample_key": "slide"}, "sample_key: no column"),
        (KNN + KNN.T, {"kind": "time"}, "symmetric"),
        (-KNN, {}, "negative"),
        (KNN * np.nan, {}, "NaN"),
        (KNN * np.inf, {}, "infinite.*spectral"),
        (sparse.eye(N, format="csr"), {}, "no edges"),
    ],
)
def test_bad_input_names_its_cause(graph, options, message):
    with pytest.raises((KeyError, TypeError, ValueError), match=message):
        read(holding(g=graph), **options)
