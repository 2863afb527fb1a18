import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist

from causal_sc._tissue.kernels import SIZES, kernels, region_weights
from causal_sc._tissue.layout import hilbert_index, locate

ONE_SLIDE = np.zeros(1200, np.intp)


def test_the_curve_visits_a_grid_by_single_steps():
    grid = np.indices((16, 16)).reshape(2, -1).T.astype(float)
    assert (np.abs(np.diff(grid[np.argsort(hilbert_index(grid))], axis=0)).sum(1) == 1).all()


def test_kernels_hold_the_nearest_cells_of_the_same_slide_whether_or_not_it_is_named(slide):
    parts = [slide(600, seed=seed) for seed in (0, 1)]
    xy, graph = np.vstack([part.xy for part in parts]), sparse.block_diag([part.nearest(10) for part in parts], "csr")
    codes, distance = np.repeat([0, 1], 600), cdist(xy, xy)
    distance[codes[:, None] != codes] = np.inf
    rank = distance.argsort(1).argsort(1)
    for named in (codes, ONE_SLIDE):
        for kernel, size in zip(kernels(locate(sparse.csr_array(graph), xy, named)), SIZES, strict=True):
            np.testing.assert_array_equal(kernel.neighbours.toarray(), (rank > 0) & (rank <= size))
            np.testing.assert_allclose(kernel.radius, np.sort(distance)[:, size], rtol=1e-5)


def test_a_grid_keeps_or_drops_tied_cells_together():
    xy = np.indices((40, 30)).reshape(2, -1).T.astype(float)
    contact = kernels(locate(sparse.csr_array(cdist(xy, xy) == 1), xy, ONE_SLIDE))[0]
    assert np.median(contact.count) == 4


@pytest.mark.parametrize("coordinates", ["none", "unrelated"])
def test_without_usable_coordinates_ranges_are_steps(slide, coordinates):
    cells = slide(1200)
    graph = sparse.csr_array(cells.nearest(6))
    layout = locate(graph, None if coordinates == "none" else cells.xy[::-1], ONE_SLIDE)
    steps = csgraph.shortest_path(graph, directed=False, unweighted=True)
    found = kernels(layout)
    assert len(found) >= 3
    for kernel in found:
        np.testing.assert_array_equal(kernel.neighbours.toarray(), (steps > 0) & (steps <= kernel.radius[0]))
    runs = cells.xy[np.argsort(layout.rank)].reshape(-1, 40, 2)
    assert np.median(runs.std(1)) < cells.xy.std() / 3


def test_a_region_keeps_a_gradient_and_drops_noise(slide):
    cells = slide(1200)
    weights = region_weights(locate(sparse.csr_array(cells.nearest(6)), cells.xy, ONE_SLIDE), 20)
    smoother = (weights / weights.sum(0)) @ weights.T
    np.testing.assert_allclose(smoother.sum(1), 1)
    assert np.corrcoef(smoother @ cells.xy[:, 0], cells.xy[:, 0])[0, 1] > 0.99
    assert (smoother @ cells.x[:, 0]).std() < 0.2
