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


KNN = nearest(np.random.default_rng(0).random((N, 2)))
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


def test_neighbours_that_cellrank_pruned_stay_in_the_support():
    assert_graph(read(holding(T_fwd=CHAIN, connectivities=CHAIN + CHAIN.T), "T_fwd"), "flow", CHAIN + CHAIN.T * 1e-12)
    assert_graph(read(holding(T_fwd=CHAIN, connectivities=KNN), "T_fwd"), "flow", CHAIN)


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
    assert found.report["n_crossing_edges"] == KNN.nnz - within.count_nonzero()
    assert_graph(read(adata, "later", sample_key="mouse"), "time", CHAIN)


def test_overlaid_slides_are_told_from_mingled_cell_types():
    rng = np.random.default_rng(0)
    lattice = np.indices((25, 25)).reshape(2, -1).T
    xy = np.vstack([lattice, lattice]) + rng.uniform(-0.35, 0.35, (1250, 2))
    adata = holding(g=nearest(xy))
    adata.obsm["spatial"] = xy
    animal, cell_type = np.repeat([0, 1], 625), rng.integers(0, 2, 1250)
    found = read(adata, categories={"animal": animal, "cell_type": cell_type})
    assert_graph(found, "space", adata.obsp["g"].multiply(animal[:, None] == animal))
    assert read(adata, categories={"slide_id": cell_type}).report["n_crossing_edges"] > 0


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
        (sparse.eye(N, format="csr"), {}, "no edges"),
    ],
)
def test_bad_input_names_its_cause(graph, options, message):
    with pytest.raises((KeyError, TypeError, ValueError), match=message):
        read(holding(g=graph), **options)
