"""Products of a block of exposures with all sinks, in each receiver type and pooled."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from causal_sc._stats.robust import Spectrum

from .cells import POOLED

if TYPE_CHECKING:
    from collections.abc import Iterator

    from numpy.typing import NDArray

    from .cells import Cells
    from .exposure import Exposure, Given

#: No correlation is known more exactly than this, however many cells there are: adjustment is not that good.
MIN_ERROR = 0.01


class Sinks:
    """The residuals of the candidate sinks."""

    def __init__(self, cells: Cells, genes: NDArray[np.intp]) -> None:
        self.cells, self.genes, self.values = cells, genes, cells.columns(genes)
        self._squares: dict[tuple[int, Given], list[Tensor]] = {}

    def _unexplained(self, exposure: Exposure, given: Given) -> list[Tensor]:
        """Give each stratum's sums of squares once the covariates have had their share."""
        if (key := (exposure.scale, given)) not in self._squares:
            parts = [(self.values[stratum.rows], exposure.basis(stratum, given)) for stratum in self.cells.strata]
            self._squares[key] = [(y.norm(dim=0).square() - (q.T @ y).square().sum(0)).clamp_min(0) for y, q in parts]
        return self._squares[key]

    def screen(self, exposure: Exposure, given: Given, exposures: Tensor) -> Iterator[tuple[int, Tensor]]:
        """Yield each receiver with ``z = x'y / sqrt(x'x y'y / n)``, which takes cells as independent.

        No test that allows for their dependence gives a larger z, so what fails here needs no further work.
        """
        product, variance = exposures.new_zeros((2, exposures.shape[1], len(self.genes)))
        for stratum, squares in zip(self.cells.strata, self._unexplained(exposure, given), strict=True):
            x = exposures[stratum.rows]
            own, spread = x.T @ self.values[stratum.rows], torch.outer(x.norm(dim=0).square() / len(x), squares)
            product += own
            variance += spread
            if stratum.receiver != POOLED:
                yield stratum.receiver, z_of(own, spread)
        yield POOLED, z_of(product, variance)


def z_of(product: Tensor, variance: Tensor) -> Tensor:
    """Give ``product / sqrt(variance)``, and 0 where nothing varies."""
    return product * variance.rsqrt().masked_fill_(variance < 1e-8, 0)


def spectrum(cells: Cells, x: Tensor, receiver: int) -> Spectrum:
    """Transform a receiver's rows."""
    return Spectrum.of(cells.in_place_order(x, receiver))


def floored(variance: Tensor, squares: Tensor, error: float = MIN_ERROR) -> Tensor:
    """Raise the variance of ``x'y`` to ``error^2 x'x y'y``, where ``squares`` is ``x'x y'y``."""
    return torch.maximum(variance, error**2 * squares)


def passing(z: Tensor, threshold: float) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Give the rows and the columns that hold any value beyond ``threshold``."""
    beyond = z.abs() > threshold
    return np.flatnonzero(beyond.any(1).cpu().numpy()), np.flatnonzero(beyond.any(0).cpu().numpy())
