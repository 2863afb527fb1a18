"""Reading tiles from the matrix, so that memory follows the size of a tile and not of the data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from causal_sc._stats.regression import standardize

from .algebra import runs
from .confounders import Confounders
from .field import Field
from .neighbours import Neighbours

if TYPE_CHECKING:
    from collections.abc import Iterator

    from numpy.typing import NDArray

    from causal_sc._matrix import Matrix

    from .graph import Links, Tile

TILE_VALUES = 25_000_000
TILE_CELLS = (20_000, 100_000)
READ_VALUES = 100_000_000
DEPTH_GENES = 20  # in a smaller panel, depth is little more than the genes under test


def tile_size(n_genes: int) -> int:
    """Give the most cells in one tile."""
    return int(np.clip(TILE_VALUES // n_genes, *TILE_CELLS))


@dataclass(frozen=True)
class Source:
    """The data of one fit. ``design`` holds the user's covariates, and ``adjust`` says whether to find more."""

    matrix: Matrix
    links: Links
    design: NDArray[np.float32]
    depth: NDArray[np.float64] | None
    adjust: bool
    device: torch.device

    def read(self, tiles: list[Tile], genes: NDArray[np.intp] | None = None) -> Iterator[Tensor]:
        """Yield each tile's values. Several tiles share one pass over the matrix."""
        matrix = self.matrix.subset(genes=genes)
        step = max(READ_VALUES // (len(tiles[0].cells) * matrix.shape[1]), 1)
        for first in range(0, len(tiles), step):
            group = tiles[first : first + step]
            cells = np.sort(np.concatenate([tile.cells for tile in group]))
            values = matrix.subset(cells).dense()
            parts = [values[np.searchsorted(cells, tile.cells)] for tile in reversed(group)]
            del values
            while parts:
                yield torch.from_numpy(parts.pop()).to(self.device)

    def field(self, tile: Tile, x: Tensor, confounders: Confounders | None = None) -> Field:
        """Adjust a tile's values, which are overwritten, finding its confounders unless they are given."""
        known = self._known(tile, x) if confounders is None else confounders.known
        level = x
        for genes in runs(x):
            centred = x[:, genes] - x[:, genes].mean(0)
            level[:, genes] = standardize(centred / centred.abs().amax(0).clamp_min(1e-30), 1e-6)
        neighbours = Neighbours(self.links.among(tile.cells), self.device)
        if confounders is None and self.adjust:
            confounders = Confounders.estimate(level, known, neighbours)
        return Field(level, neighbours, confounders or Confounders(known, level[:, :0], level[:0]))

    def _known(self, tile: Tile, x: Tensor) -> Tensor:
        columns = [torch.as_tensor(self.design[tile.cells], device=self.device)]
        if self.adjust and x.shape[1] >= DEPTH_GENES and self.links.kind != "flow":
            detected = standardize((x != 0).sum(1, keepdim=True).float().log1p())
            columns += [detected, detected.square()]
            if self.depth is not None:
                columns.append(
                    torch.as_tensor(np.log(self.depth[tile.cells, None]).astype(np.float32), device=x.device)
                )
        return standardize(torch.cat(columns, 1))
