"""How large a correlation across the graph can be when nothing acts on anything."""

from __future__ import annotations

import torch
from torch import Tensor

from causal_sc._stats.testing import NORMAL_MAD

LEFTOVER = 0.007  # spread of the correlations that adjustment leaves behind, however many cells there are
WITHIN_ERRORS = 1.5  # this many standard errors of a same-cell correlation are taken for noise
BULK_SAMPLE = 1000


def null_variance(dof: float) -> float:
    """Give the variance of a null correlation: sampling error, and a floor that more cells do not lower."""
    return 1 / max(dof, 1) + LEFTOVER**2


def inflation(exposure: Tensor, squares: Tensor, shared: Tensor, smoothness: Tensor) -> Tensor:
    """Give the null variance of ``exposure`` against genes, as a multiple of that for independent normal cells.

    Cells differ in variance and a few outliers can carry a correlation, so it is taken from the products
    themselves. Linked cells then add to it; see :meth:`Field.shared_noise`.
    """
    robust = (exposure.square().T @ squares).div_(len(exposure)).clamp_min_(1)
    return robust.mul_(torch.outer(shared, smoothness).add_(1))


def _bulk(z: Tensor) -> Tensor:
    return z[..., :: z.shape[-1] // BULK_SAMPLE + 1]


def broad_scale(z: Tensor) -> Tensor:
    """Measure by how much the bulk of each row is wider than a standard normal, beyond chance."""
    bulk = _bulk(z).abs()
    return (bulk.median(-1, keepdim=True).values / NORMAL_MAD * max(1 - 2 / bulk.shape[-1] ** 0.5, 0)).clamp_min(1)


def beyond_bulk(z: Tensor) -> Tensor:
    """Shrink the entries that lean the way that most of their row does.

    When a source raises enough transcripts, normalising by depth lowers all other genes, the best measured
    of them about twice as clearly as the median one.
    """
    bulk = _bulk(z)
    shift = torch.nn.functional.softshrink(bulk.median(-1, keepdim=True).values, 3 / bulk.shape[-1] ** 0.5)
    return z - 2 * shift * (z / (2 * shift + 1e-12)).clamp_(0, 1) if z.shape[-1] >= 10 else z
