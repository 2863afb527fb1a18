import numpy as np
import pytest
from scipy import sparse

import causal_sc as csc
from causal_sc._dynamics.graph import FOLDS, Links, split


@pytest.fixture(scope="module")
def links():
    adata = csc.datasets.tissue(n_cells=1200, n_genes=2, n_pairs=0, n_samples=2)
    return Links.read(sparse.csr_array(adata.obsp["spatial_connectivities"]), "flow")


@pytest.mark.parametrize("tile_cells", [5000, 500])
def test_tiles_hold_each_cell_once_and_folds_keep_neighbours_together(links, tile_cells):
    tiles = split(links, tile_cells, np.random.default_rng(0))
    cells = np.concatenate([tile.cells for tile in tiles])
    assert sorted(cells) == list(range(1200))
    assert all(len(tile.cells) <= tile_cells and set(tile.fold) == set(range(FOLDS)) for tile in tiles)
    fold = np.concatenate([tile.fold for tile in tiles])[np.argsort(cells)]
    start, end = links.causes.nonzero()
    assert (fold[start] == fold[end]).mean() > 0.75


def test_a_chain_with_shortcuts_is_a_track_whatever_the_order_of_cells():
    order = np.random.default_rng(0).permutation(50)
    later = sparse.diags_array([1.0] * 4, offsets=range(1, 5), shape=(50, 50)).tocsr()[order][:, order]
    links = Links.read(later, "time")
    now, before = links.causes.nonzero()
    assert (links.kind, links.n_lags, len(now)) == ("track", 4, 49)
    np.testing.assert_array_equal(order[now] - order[before], 1)


def test_equal_transition_weights_have_no_drift(links):
    assert not Links.read(links.causes.T.tocsr(), "flow").drift.count_nonzero()
