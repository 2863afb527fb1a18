"""How much noisier the shifts are than sampling explains, judged by what a model leaves of them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy import special
from torch import Tensor

from causal_sc._stats.testing import NORMAL_MAD

if TYPE_CHECKING:
    from numpy.typing import NDArray

OUTLIER = 3.0  # standard deviations from which a value is not taken for noise
MEDIAN_ERROR = 2.33  # the relative standard error of the median of n squared normals, times sqrt(n)
_ENOUGH, _STRATUM, _TOO_FEW = 2 * 10**5, 800, 100  # shifts, for their median
_MAX_STRATA = 10


def widening(freedom: NDArray | int) -> NDArray:
    """Give the factor on a variance with which a normal tail matches Student's at the size of an outlier."""
    return np.asarray((special.stdtrit(np.maximum(freedom, 2), special.ndtr(OUTLIER)) / OUTLIER) ** 2, np.float32)


def drift(residual: Tensor, variance: Tensor, free: Tensor, expression: Tensor) -> Tensor:
    """Give each gene's variance of group means beyond sampling, as between clones or wells.

    It is shared by genes of like ``expression``. Most genes do not respond to most perturbations, so the median
    square measures drift and not effects. Only an excess beyond two standard errors counts, and among few shifts
    it cannot be told from effects at all.
    """
    found, stride = torch.zeros_like(residual[0]), max(residual.numel() // _ENOUGH, 1)
    order = expression.argsort(stable=True)
    for genes in order.tensor_split(min(max(residual.numel() // _STRATUM, 1), _MAX_STRATA, len(order))):
        gap, noise, used = (part[:, genes[::stride]] for part in (residual, variance, free))
        noise, count = noise.where(used, torch.nan), used.sum()
        excess = (gap.square() / noise).nanmedian() / NORMAL_MAD**2 - 1 - 2 * MEDIAN_ERROR / count.to(gap).sqrt()
        found[genes] = (excess.clamp(min=0) * noise.nanmedian()).where(count >= _TOO_FEW, 0)
    return found


def clipped_mean(square: Tensor, free: Tensor, n_parents: Tensor | int = 0) -> Tensor:
    """Give each gene's mean square over the groups, in which an effect counts for little.

    The clip is generous, since the noise of a gene near zero has a long tail. A weight costs two degrees of freedom,
    for having been selected.
    """
    count, square = free.sum(0).to(square), square * free
    freedom = (count - 1 - 2 * n_parents).maximum(count / 4).clamp(min=1)
    noise, clip = square.sum(0) / freedom, (0.3 * count).clamp(4, 64)
    for _ in range(6):
        noise = square.minimum(clip * noise).sum(0) / freedom
    return noise.maximum(1e-6 * square.mean(0)) + 1e-12


def effect_probability(square: Tensor, usable: Tensor) -> Tensor:
    """Give the probability that a squared z value is an effect and not noise, at the rate at which outliers occur."""
    rate = ((square > OUTLIER**2) & usable).to(square).mean().clamp(1e-3, 0.5)
    spread = 1 + OUTLIER**2
    return torch.sigmoid(rate.logit() + (square * (1 - 1 / spread) - np.log(spread)) / 2)
