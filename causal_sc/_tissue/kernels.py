"""Who can act on whom: each cell's neighbours at each range, and the region around them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from .layout import set_apart

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .layout import Layout

#: Cells in reach, from contact outwards. Each is 2.5 times the last, so the mean over any range between two of them
#: correlates at 0.8 or more with the mean over one.
SIZES = (6, 15, 40, 100)
WIDEST_SHARE = 0.1  # a range that holds more of the cells than this is a region, and is not tested
REGION_ANCHORS = 6
QUERY_CELLS = 10_000


@dataclass(frozen=True)
class Kernel:
    """A row of ``neighbours`` marks the cells in reach of one cell, and ``radius`` is how far away the last one is."""

    neighbours: sparse.csr_array
    radius: NDArray[np.float32]

    @property
    def count(self) -> NDArray[np.intp]:
        """The number of cells in reach of each cell."""
        return np.diff(self.neighbours.indptr)


def kernels(layout: Layout) -> list[Kernel]:
    """Give nested neighbourhoods, from contact outwards: by distance or, without coordinates, by steps."""
    sizes = [size for size in SIZES if size == SIZES[0] or size <= WIDEST_SHARE * len(layout.piece)]
    found = _by_distance(layout, sizes) if layout.links is None else _by_steps(layout.links, sizes)
    counts = [kernel.neighbours.nnz for kernel in found]
    return [kernel for at, kernel in enumerate(found) if not at or counts[at] > counts[at - 1]]


def _by_distance(layout: Layout, sizes: list[int]) -> list[Kernel]:
    """Take the nearest cells, but none that ties with a cell left out, as on a grid: order must not matter."""
    points, limit = set_apart(layout.position, layout.piece)
    tree, n = KDTree(points), len(points)
    starts = np.zeros((len(sizes), n + 1), sparse.get_index_dtype(maxval=n * sizes[-1]))
    indices, radius = [np.empty(n * size, starts.dtype) for size in sizes], np.empty((len(sizes), n), np.float32)
    for first in range(0, n, QUERY_CELLS):
        stop = min(first + QUERY_CELLS, n)
        distance, index = tree.query(points[first:stop], sizes[-1] + 2, distance_upper_bound=limit, workers=-1)
        other = index != np.arange(first, stop)[:, None]
        for at, size in enumerate(sizes):
            own = np.s_[:, : size + 1]
            inside = other[own] & (distance[own] < (1 - 1e-6) * distance[:, size + 1, None])
            radius[at, first:stop] = np.where(inside, distance[own], 0).max(1)
            starts[at, first + 1 : stop + 1] = starts[at, first] + np.cumsum(inside.sum(1))
            indices[at][starts[at, first] : starts[at, stop]] = index[own][inside]
    return [
        Kernel(sparse.csr_array((np.ones(start[-1], bool), index[: start[-1]], start), (n, n)), reach)
        for index, start, reach in zip(indices, starts, radius, strict=True)
    ]


def _by_steps(links: sparse.csr_array, sizes: list[int]) -> list[Kernel]:
    """Take one step, then the numbers of steps that come closest to each further size."""
    n = links.shape[0]
    itself, reached = sparse.eye_array(n, dtype=bool, format="csr"), [links]
    while reached[-1].nnz * 1.5 < sizes[-1] * n and len(reached) < sizes[-1]:
        wider = reached[-1] + reached[-1] @ links > itself
        if wider.nnz == reached[-1].nnz:
            break
        reached.append(wider)
    log_count = np.log([max(graph.nnz, 1) / n for graph in reached])
    chosen = sorted({0, *(int(np.abs(log_count - np.log(size)).argmin()) for size in sizes[1:])})
    return [Kernel(reached[at], np.full(n, at + 1, np.float32)) for at in chosen]


def region_weights(layout: Layout, block_cells: int) -> sparse.csr_array:
    """Spread each cell over the centres of the nearest blocks of its piece, with weights that fade smoothly.

    With these weights M and their column sums D, ``M D^-1 M'`` is a smoother a few blocks wide, at a cost that does not
    grow with its width.
    """
    n, sizes = len(layout.piece), np.bincount(layout.piece)
    n_blocks = np.maximum(sizes // block_cells, 1)
    place = layout.rank - (np.cumsum(sizes) - sizes)[layout.piece]
    block = (np.cumsum(n_blocks) - n_blocks)[layout.piece] + place * n_blocks[layout.piece] // sizes[layout.piece]
    points, limit = set_apart(layout.position, layout.piece)
    centres = np.column_stack([np.bincount(block, axis) for axis in points.T]) / np.bincount(block)[:, None]
    distance, index = KDTree(centres).query(points, REGION_ANCHORS + 1, distance_upper_bound=limit, workers=-1)
    found = np.isfinite(distance)
    edge = np.where(found[:, -1], distance[:, -1], 2 * np.where(found, distance, 0).max(1))
    weight = np.square(1 - np.square(np.minimum(distance / np.maximum(edge, 1e-12)[:, None], 1))) + 1e-6 * found
    weight /= weight.sum(1, keepdims=True)
    starts = np.append(0, np.cumsum(found.sum(1))).astype(sparse.get_index_dtype(maxval=found.size))
    return sparse.csr_array((weight[found], index[found].astype(starts.dtype), starts), (n, len(centres)))
