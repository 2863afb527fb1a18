"""The moment stage: one calibrated statistic for every ordered pair of genes."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.functional import softshrink

from .algebra import runs
from .calibration import LEFTOVER, beyond_bulk, broad_scale, inflation
from .graph import FOLDS

if TYPE_CHECKING:
    from .field import Field

BEND_NOISE = 1.0  # most bends are noise, so they count for this much less in the network's start


@dataclass(frozen=True)
class PairScores:
    """For each source (row) and sink (column), at its best lag: evidence and effect.

    ``z`` is the length of a vector of ``n_curves`` standard normals under the null. ``bend`` is the part of it
    beyond the straight line. ``weight`` is the correlation, with the sign of the line.
    """

    z: Tensor
    bend: Tensor
    weight: Tensor
    lag: Tensor
    n_curves: int


class Scan:
    """Correlations between each gene here and each gene's exposures, summed over tiles."""

    def __init__(self, field: Field, fold: Tensor) -> None:
        p = field.here.shape[1]
        self.kind, self.n, self.dof = field.kind, 0, 0
        shape = (field.n_lags, 1 if field.kind == "flow" else 2, p, p)
        self._product, self._variance = (torch.zeros(shape, dtype=torch.float32, device=field.device) for _ in range(2))
        #: Signed z of the first tile without each fold, for starting the network that never sees that fold.
        self.training = torch.zeros((FOLDS, p, p), dtype=torch.float32, device=field.device)
        self.add(field, fold)

    def add(self, field: Field, fold: Tensor | None = None) -> None:
        """Add a tile."""
        here, squares = field.here, field.here.square()
        groups: list[slice | Tensor]
        groups = [slice(None)] if fold is None else [torch.nonzero(fold == k)[:, 0] for k in range(FOLDS)]
        parts = [here[cells] for cells in groups]
        for lag, genes in itertools.product(range(field.n_lags), runs(here)):
            for number, curve in enumerate(field.exposures(genes, lag + 1)):
                products = torch.stack([curve[cells].T @ part for cells, part in zip(groups, parts, strict=True)])
                total = products.sum(0)
                variance = inflation(curve, squares, field.shared_noise(curve), field.smoothness).mul_(field.n)
                self._product[lag, number, genes] += total
                self._variance[lag, number, genes] += variance
                if fold is not None:
                    z = (total - products).mul_(variance.mul_(1 - 1 / FOLDS).rsqrt_())
                    z, best = softshrink(z, BEND_NOISE) if number else z, self.training[:, genes]
                    torch.where(z.abs() > best.abs(), z, best, out=best)
        self.n += field.n
        self.dof += field.dof

    def scores(self) -> PairScores:
        """Turn the sums into z values, using them up."""
        r = self._product.div_(self.n)
        error = self._variance.mul_(1 / self.n / self.dof).add_(LEFTOVER**2).sqrt_()
        z = torch.div(r, error, out=error)
        if self.kind == "flow":  # i before j and j after i are one statement, so it must hold read either way
            z = torch.minimum(z.abs(), z.mT.abs())
        by_sink = broad_scale(z.mT).amax(0, keepdim=True).mT
        best, bend, weight = (torch.empty_like(z[0, 0]) for _ in range(3))
        lag = torch.empty_like(best, dtype=torch.int8)
        for genes in runs(best):
            own = z[:, :, genes]
            if self.kind != "flow":
                own = beyond_bulk(own) / torch.maximum(broad_scale(own), by_sink)
            squares = own.square()
            longest, at = squares.sum(1).max(0)
            squares, own_r = (x.take_along_dim(at[None, None], 0)[0] for x in (squares, r[:, :, genes]))
            best[genes], bend[genes], lag[genes] = longest.sqrt(), squares[1:].sum(0).sqrt(), at + 1
            weight[genes] = own_r.square().sum(0).sqrt().copysign(own_r[0])
        return PairScores(best.fill_diagonal_(0), bend, weight, lag, z.shape[1])
