"""What a time graph says about time: the steps of tracks, the stages of a snapshot, or only a drift."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from causal_sc._stats.graphs import row_mean

if TYPE_CHECKING:
    from numpy.typing import NDArray

LAG_RANGE = (3, 8)


@dataclass(frozen=True)
class Tracks:
    """Systems that were measured again and again. ``before`` is each row's previous one, or itself at the start."""

    before: NDArray[np.intp]
    n_lags: int

    def in_order(self) -> NDArray[np.intp]:
        """List the rows that have a past, track by track."""
        start, age = self.before, (self.before != np.arange(len(self.before))).astype(np.intp)
        while (start != start[start]).any():
            start, age = start[start], age + age[start]
        order = np.lexsort([age, start])
        return order[age[order] > 0]


@dataclass(frozen=True)
class Stages:
    """Other cells at each time. ``stage`` numbers each cell's, and ``steps`` marks which stage leads to which.

    ``pseudotime`` is each cell's, if the stages were cut from one and are not time points.
    """

    stage: NDArray[np.intp]
    steps: sparse.csr_array
    pseudotime: NDArray[np.float64] | None

    def among(self, cells: NDArray[np.intp]) -> Stages:
        """Keep these cells, in this order."""
        return Stages(self.stage[cells], self.steps, None if self.pseudotime is None else self.pseudotime[cells])


@dataclass(frozen=True)
class Drift:
    """Similar cells, with more weight on the later ones. ``tilt @ x`` is the change of x along the flow."""

    tilt: sparse.csr_array


Clock: TypeAlias = Tracks | Stages | Drift


def read_clock(weights: sparse.csr_array, kind: str, pseudotime: NDArray[np.float64] | None) -> Clock:
    """Interpret a ``"time"`` or ``"flow"`` graph in which row is now and column later."""
    links = _pattern(weights)
    if kind == "time" and (found := _tracks(links.T.tocsr()) or _stages(links, pseudotime)):
        return found
    # A velocity graph links similar cells whichever way they move. Only the tilt of its weights is direction, and only
    # its antisymmetric part: the rest pulls cells toward where there are many.
    tilt = row_mean(weights) - row_mean(links) * (kind == "flow")
    return Drift(sparse.csr_array(tilt - tilt.T))


def _pattern(graph: sparse.csr_array) -> sparse.csr_array:
    return sparse.csr_array(graph != 0, dtype=np.float32)


def _tracks(earlier: sparse.csr_array) -> Tracks | None:
    """Drop the links that skip a step. What is left are tracks, if no row has two steps before it."""
    n = earlier.shape[0]
    for rows in (earlier[:: n // 1000 + 1], earlier):  # a sample turns most snapshots away before the full product
        direct = _pattern(rows - rows.multiply(_pattern(rows @ earlier)))
        if np.diff(direct.indptr).max() > 1:
            return None
    if not direct.nnz or csgraph.connected_components(direct, connection="strong")[0] < n:
        return None
    before = np.arange(n)
    before[np.diff(direct.indptr) > 0] = direct.indices
    return Tracks(before, int(np.clip(np.diff(earlier.indptr).max(), *LAG_RANGE)))


def _stages(links: sparse.csr_array, pseudotime: NDArray[np.float64] | None) -> Stages | None:
    """Group the cells that share a later or an earlier cell. They are stages if no link stays within one."""
    n = links.shape[0]
    shared = sparse.block_array([[None, links, links.T], [links.T, None, None], [links, None, None]])
    stage = np.unique(csgraph.connected_components(shared, directed=False)[1][:n], return_inverse=True)[1]
    now, later = (stage[end] for end in links.tocoo().coords)
    if (now == later).any() or csgraph.connected_components(links, connection="strong")[0] < n:
        return None
    steps = sparse.csr_array((np.ones(len(now)), (now, later)), (stage.max() + 1,) * 2)
    return Stages(stage, _pattern(steps), pseudotime)
