"""Where the cells lie: their slides, their positions, and an order in which every run of cells is a compact block."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial import KDTree

if TYPE_CHECKING:
    from numpy.typing import NDArray

CURVE_BITS = 16
OVERLAID = 0.01  # share of nearest cells in another part of the graph from which the parts lie on top of each other


@dataclass(frozen=True)
class Layout:
    """Cells in separate ``piece``s of tissue. ``rank`` is their order along a space-filling curve, piece by piece.

    If there are no usable coordinates, ``links`` holds the symmetric graph, and ``position`` only approximates it.
    """

    position: NDArray[np.float64]
    piece: NDArray[np.intp]
    rank: NDArray[np.intp]
    links: sparse.csr_array | None

    def take(self, cells: NDArray[np.intp]) -> Layout:
        """Keep these cells, in this order."""
        links = None if self.links is None else self.links[cells][:, cells]
        return Layout(self.position[cells], self.piece[cells], np.argsort(np.argsort(self.rank[cells])), links)


def locate(graph: sparse.csr_array, coordinates: NDArray[np.float64] | None, slide: NDArray[np.intp]) -> Layout:
    """Lay the cells out by their coordinates if those agree with the graph, and else by the graph.

    Parts of the graph that overlap in the coordinates are slides that the user did not name, and stay apart.
    """
    links = sparse.csr_array((graph + graph.T) != 0)
    component = csgraph.connected_components(links, directed=False)[1].astype(np.intp)
    if coordinates is not None:
        linked = np.flatnonzero(np.diff(links.indptr))
        nearest = linked[_nearest(coordinates[linked], slide[linked])]
        piece = slide
        if (component[nearest] != component[linked]).mean() > OVERLAID:
            piece, nearest = component, linked[_nearest(coordinates[linked], component[linked])]
        if links[linked, nearest].mean() > 0.5:
            return _in_order(coordinates, piece, None)
    return _in_order(_embed(links, component), component, links)


def set_apart(position: NDArray[np.float64], piece: NDArray[np.intp]) -> tuple[NDArray[np.float64], float]:
    """Add an axis along which the pieces lie apart. Also give a distance that only cells of one piece fall within."""
    diameter = float(np.linalg.norm(np.ptp(position, axis=0))) or 1.0
    return np.column_stack([position, 4 * diameter * piece]), 2 * diameter


def _nearest(position: NDArray[np.float64], piece: NDArray[np.intp]) -> NDArray[np.intp]:
    points = set_apart(position, piece)[0]
    first, second = KDTree(points).query(points, 2, workers=-1)[1].T
    return np.where(first == np.arange(len(points)), second, first)


def _in_order(position: NDArray[np.float64], piece: NDArray[np.intp], links: sparse.csr_array | None) -> Layout:
    piece = np.unique(piece, return_inverse=True)[1]
    plane = position[:, np.sort(np.argsort(-np.ptp(position, axis=0), kind="stable")[:2])]
    corner = np.full((piece.max() + 1, plane.shape[1]), np.inf)
    np.minimum.at(corner, piece, plane)
    order = np.lexsort([hilbert_index(plane - corner[piece]), piece])
    return Layout(position, piece, np.argsort(order), links)


def hilbert_index(plane: NDArray[np.float64]) -> NDArray[np.int64]:
    """Give each point's place along a Hilbert curve through the square that holds them all."""
    side = 2**CURVE_BITS
    grid = ((plane - plane.min(0)) / (np.ptp(plane, axis=0).max() or 1) * (side - 1)).astype(np.int64)
    x, y, index = grid[:, 0], grid[:, -1], np.zeros(len(plane), np.int64)
    for half in side >> np.arange(1, CURVE_BITS + 1):
        right, upper = x >= half, y >= half
        index += half * half * np.where(right, 3 - upper, upper)
        x, y = x % half, y % half
        # The curve enters the two lower quarters turned: mirrored in one diagonal or in the other.
        x, y = (
            np.where(upper, x, np.where(right, half - 1 - y, y)),
            np.where(upper, y, np.where(right, half - 1 - x, x)),
        )
    return index


def _embed(links: sparse.csr_array, component: NDArray[np.intp]) -> NDArray[np.float64]:
    """Place each part of a graph in a plane, by its steps from two pairs of far cells (Faloutsos and Lin 1995)."""
    links = sparse.csr_array((links.data.astype(float), links.indices.astype(np.int32), links.indptr.astype(np.int32)))

    def steps_from_the_highest(value: NDArray[np.floating]) -> NDArray[np.float64]:
        order = np.lexsort([-value, component])
        highest = order[np.flatnonzero(np.diff(component[order], prepend=-1))]
        return csgraph.dijkstra(links, indices=highest, min_only=True)

    a = steps_from_the_highest(steps_from_the_highest(np.zeros(len(component))))
    b = steps_from_the_highest(a)
    c = steps_from_the_highest(np.minimum(a, b))
    d = steps_from_the_highest(c)
    position = np.column_stack([a - b, c - d]) / 2
    for _ in range(2):  # whole steps tie; averaging over the neighbours tells the cells apart
        position = (position + links @ position) / (1 + links.sum(1))[:, None]
    return position
