"""Find the most confident short cycles of a graph, in bounded time."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAX_PATHS = 1_000_000  # that are grown in one step


def find_cycles(
    source: NDArray, target: NDArray, cost: NDArray, max_length: int, max_cycles: int
) -> tuple[list[NDArray], bool]:
    """List simple cycles as positions of their edges, shortest and then cheapest first, and say if all were seen.

    Paths grow an edge at a time from their lowest node, so that each cycle is met once. When there are too many,
    only the cheapest grow on.
    """
    size = int(max(source.max(initial=0), target.max(initial=0))) + 1
    component = connected_components(
        sparse.csr_array((np.ones(len(source)), (source, target)), (size, size)), connection="strong"
    )[1]
    usable = np.flatnonzero(component[source] == component[target])
    usable = usable[np.argsort(source[usable], kind="stable")]
    first = np.searchsorted(source[usable], np.arange(size + 1))
    paths, cycles, complete = usable[target[usable] > source[usable], None], [], True
    for _ in range(1, max_length):
        if not len(paths):
            break
        paths = paths[np.argsort(cost[paths].sum(1), kind="stable")]
        ends = target[paths[:, -1]]
        counts = first[ends + 1] - first[ends]
        fits = np.cumsum(counts) <= MAX_PATHS
        complete &= bool(fits.all())
        grown = np.repeat(np.flatnonzero(fits), counts[fits])
        step = usable[first[ends[grown]] + np.arange(len(grown)) - (np.cumsum(counts) - counts)[grown]]
        paths = np.column_stack([paths[grown], step])
        start, end = source[paths[:, 0]], target[step]
        closed = paths[end == start]
        cycles.extend(closed[np.argsort(cost[closed].sum(1), kind="stable")][: max_cycles + 1])
        if len(cycles) > max_cycles:
            return cycles[:max_cycles], False
        paths = paths[(end > start) & (source[paths] != end[:, None]).all(1)]
    return cycles, complete
