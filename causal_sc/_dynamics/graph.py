"""Cell graphs as GEASS reads them, and their division into folds and tiles."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from causal_sc._stats.graphs import row_mean

if TYPE_CHECKING:
    from numpy.typing import NDArray

FOLDS = 3
LAG_RANGE = (3, 8)
PATCHES_IN_ONE_TILE = 48
PATCH_CELLS = (10, 1500)

Kind = Literal["track", "flow"]


def pattern(graph: sparse.csr_array) -> sparse.csr_array:
    """Set every non-zero weight to one."""
    return sparse.csr_array(graph != 0, dtype=np.float32)


@dataclass(frozen=True)
class Links:
    """Who can act on whom. A row of ``causes`` weighs the cells that may have acted on that row's cell.

    ``"track"``: the one step before, in a system followed over time.
    ``"flow"``: the earlier cells in a snapshot, where ``drift @ x`` is the change of x along the flow.
    """

    kind: Kind
    causes: sparse.csr_array
    drift: sparse.csr_array | None = None
    n_lags: int = 1

    @classmethod
    def read(cls, weights: sparse.csr_array, kind: str) -> Links:
        """Interpret a ``"time"`` or ``"flow"`` graph in which row is now and column later."""
        earlier = pattern(weights.T.tocsr())
        if kind == "time" and (parents := _single_parents(earlier)) is not None:
            return cls("track", parents, n_lags=int(np.clip(np.diff(earlier.indptr).max(), *LAG_RANGE)))
        forward = row_mean(weights)
        # A velocity graph links similar cells whichever way they move. Only the tilt of its weights is direction.
        tilt = forward - row_mean(pattern(weights)) if kind == "flow" else forward
        return cls("flow", forward.T.tocsr(), (tilt - tilt.T).tocsr())

    def among(self, cells: NDArray[np.intp]) -> Links:
        """Keep these cells, in this order."""
        drift = None if self.drift is None else self.drift[cells][:, cells]
        return Links(self.kind, self.causes[cells][:, cells], drift, self.n_lags)

    def undirected(self) -> sparse.csr_array:
        """Give the linked cells, without weight or direction."""
        return pattern(self.causes + self.causes.T)


def _single_parents(earlier: sparse.csr_array) -> sparse.csr_array | None:
    """Drop the edges that skip a step. Give what is left if no cell has two steps before it, else None."""
    sample = earlier[:: earlier.shape[0] // 1000 + 1]  # turns most snapshots away before the full product
    for rows in (sample, earlier):
        direct = pattern(rows - rows.multiply(pattern(rows @ earlier)))
        if np.diff(direct.indptr).max() > 1:
            return None
    return direct if direct.nnz else None


@dataclass(frozen=True)
class Tile:
    """Cells analysed together, listed patch by patch so that any leading part is a fair sample."""

    cells: NDArray[np.intp]
    fold: NDArray[np.intp]


def split(links: Links, tile_cells: int, rng: np.random.Generator) -> list[Tile]:
    """Grow connected patches from random cells, then deal them out to tiles and, within each, to folds."""
    n = links.causes.shape[0]
    n_tiles = -(-n // tile_cells)
    patch_cells = np.clip(n // n_tiles // (PATCHES_IN_ONE_TILE if n_tiles == 1 else 4 * FOLDS), *PATCH_CELLS)
    seeds = rng.choice(n, max(n // patch_cells, FOLDS), replace=False)
    near = links.undirected()
    near.indices, near.indptr = near.indices.astype(np.int32), near.indptr.astype(np.int32)
    patch = csgraph.dijkstra(near, indices=seeds, min_only=True, return_predecessors=True)[2].astype(np.intp)
    if (unreached := patch < 0).any():
        patch[unreached] = seeds[csgraph.connected_components(near)[1][unreached] % len(seeds)]
    order = np.argsort(rng.permutation(n)[patch], kind="stable")
    tiles = []
    for cells in np.array_split(order, n_tiles):
        tiles.append(Tile(cells, np.cumsum(np.diff(patch[cells], prepend=patch[cells[0]]) != 0) % FOLDS))
    return tiles
