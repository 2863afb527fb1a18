"""The moment stage: one calibrated statistic for every ordered pair of genes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .algebra import runs
from .graph import FOLDS

if TYPE_CHECKING:
    from .field import Field

LEFTOVER = 0.007  # spread of the correlations that adjustment leaves behind, however many cells there are
WITHIN_ERRORS = 1.5  # this many standard errors of a same-cell correlation are taken for noise
BEND_NOISE = 3.0  # a bend counts towards the network's start beyond this z
NORMAL_MAD = 0.6745


def null_variance(dof: float) -> float:
    """Give the variance of a null correlation: sampling error, and a floor that more cells do not lower."""
    return 1 / max(dof, 1) + LEFTOVER**2


def broad_scale(z: Tensor, dim: tuple[int, ...]) -> Tensor:
    """Measure by how much the bulk of ``z`` along ``dim`` is wider than a standard normal, beyond chance."""
    bulk = z.movedim(dim, tuple(range(-len(dim), 0))).flatten(-len(dim))
    bulk = bulk[..., :: bulk.shape[-1] // 1500 + 1]
    spread = bulk.abs().median(-1).values / NORMAL_MAD
    return (spread * max(1 - 2 / bulk.shape[-1] ** 0.5, 0)).clamp_min(1)


def dependent_variance(field: Field, exposure: Tensor, squares: Tensor, smoothness: Tensor) -> Tensor:
    """Give the null variance of ``exposure`` against genes, as a multiple of that for independent normal cells.

    Cells differ in variance and a few outliers can carry a correlation, so it is taken from the products
    themselves. Linked cells then add to it.
    """
    robust = (exposure.square().T @ squares / field.n).clamp_min_(1)
    return robust.mul_(torch.outer(field.shared_noise(exposure), smoothness).add_(1))


def beyond_shared_state(r: Tensor, within: Tensor, smoothness: tuple[Tensor, Tensor], reach: float, n: int) -> Tensor:
    """Shrink correlations ``r`` across the edges by what two markers of one patchy cell state could show.

    Between two cells that cannot exceed their correlation ``within`` one cell, nor the geometric mean of their
    ``smoothness``, and a mean over ``reach`` neighbours raises it by the square root. This is the second term
    of mTE, for one pair.
    """
    within = (within * r.sign()).sub_(WITHIN_ERRORS / n**0.5).clamp_min_(0)
    bound = torch.minimum(within, torch.outer(*smoothness).sqrt_()).mul_(reach**0.5)
    return (r.abs() - bound).clamp_min_(0).copysign_(r)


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
        self._product, self._variance = (torch.zeros(shape, device=field.device) for _ in range(2))
        self._same_cell = torch.zeros((p, p) if field.kind == "space" else (), device=field.device)
        self._smoothness = torch.zeros(p, device=field.device)
        self._reach = field.neighbours.reach
        #: Signed z of the first tile without each fold, for starting the network that never sees that fold.
        self.training = torch.zeros((FOLDS, p, p), device=field.device)
        self.add(field, fold)

    def add(self, field: Field, fold: Tensor | None = None) -> None:
        """Add a tile."""
        here, squares = field.here, field.here.square()
        smoothness = field.smoothness
        groups = [slice(None)] if fold is None else [torch.nonzero(fold == k)[:, 0] for k in range(FOLDS)]
        parts = [here[cells] for cells in groups]
        for lag in range(field.n_lags):
            for genes in runs(field.here):
                curves = field.exposures(genes, lag + 1)
                products = torch.stack([
                    torch.stack([curve[cells].T @ part for curve in curves])
                    for cells, part in zip(groups, parts, strict=True)
                ])  # fmt: skip
                variance = torch.stack([dependent_variance(field, curve, squares, smoothness) for curve in curves])
                self._product[lag, :, genes] += products.sum(0)
                self._variance[lag, :, genes] += field.n * variance
                if fold is not None:
                    self._keep_training(
                        (products.sum(0) - products) * (variance * field.n * (1 - 1 / FOLDS)).rsqrt(), genes
                    )
        if self.kind == "space":
            self._same_cell.addmm_(here.T, here)
        self._smoothness += field.n * smoothness
        self.n += field.n
        self.dof += field.dof

    def _keep_training(self, z: Tensor, genes: slice) -> None:
        bend = (z[:, 1:].square().sum(1) - BEND_NOISE**2).clamp_min(0)
        signed = (z[:, 0].square() + bend).sqrt().copysign(z[:, 0])
        self.training[:, genes] = torch.where(
            signed.abs() > self.training[:, genes].abs(), signed, self.training[:, genes]
        )

    def scores(self, *, discount: bool) -> PairScores:
        """Turn the sums into z values. ``discount`` subtracts what a shared cell state could explain."""
        r = self._product.div_(self.n)
        error = self._variance.mul_(1 / self.n / max(self.dof, 1)).add_(LEFTOVER**2).sqrt_()
        z = r / error
        if self.kind == "flow":  # i before j and j after i are one statement, so it must hold read either way
            z = torch.minimum(z.abs(), z.mT.abs()).copysign(z)
        else:
            by_source, by_sink = broad_scale(z, (0, 3)), broad_scale(z, (0, 2))
            if discount and self.kind == "space":
                within, smoothness = self._same_cell.div_(self.n), self._smoothness / self.n
                z[0, 0] = beyond_shared_state(r[0, 0], within, (smoothness,) * 2, self._reach, self.n) / error[0, 0]
            z /= torch.maximum(by_source[:, :, None], by_sink[:, None, :])
        z.diagonal(dim1=2, dim2=3).zero_()
        best, lag = torch.linalg.vector_norm(z, dim=1).max(0)
        z, r = (values.take_along_dim(lag[None, None], 0)[0] for values in (z, r))
        weight = torch.linalg.vector_norm(r, dim=0).copysign(r[0])
        return PairScores(best, torch.linalg.vector_norm(z[1:], dim=0), weight, lag + 1, len(z))
