"""Counts that were divided by depth or logged: how to know them, and how much of their variance is counting noise."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

LARGEST_LOG = 25  # log2 of counts per million stays under 20, so larger values were not logged
EXACT_COUNTS = 50  # float32 tells whole numbers apart up to here, even through a logarithm


def one_count(x: NDArray[np.float32]) -> NDArray[np.float32] | None:
    """Give each cell's smallest value, if most cells hold multiples of theirs: counts, perhaps divided by depth."""
    unit = x.min(1, keepdims=True, where=x > 0, initial=np.inf)
    counts = np.minimum(x, EXACT_COUNTS * unit) / unit
    whole = ((np.abs(counts - np.rint(counts)) < 0.01) & (x >= 0)).all(1)
    several = ((counts > 1.5) & (counts < EXACT_COUNTS - 0.5)).any(1)
    return np.nan_to_num(unit, posinf=1) if (whole & several).sum() > several.sum() / 2 else None


def unlogged(logged: NDArray[np.float32]) -> NDArray[np.float32]:
    """Give ``expm1``, without overflow on values that were never logged."""
    return np.expm1(np.minimum(logged, 80))


def counting_noise(logged: NDArray[np.float32]) -> NDArray[np.float32]:
    """Give the variance that Poisson sampling adds to each column, or 0 if they are not ``log1p`` of counts.

    For a Poisson count N, ``Var g(N)`` is about the mean of N times the steps of g below and above N. That errs low
    for rare genes, which is the safe side: too large a figure would take away a regulator's own signal.
    """
    if (unit := one_count(x := unlogged(logged))) is None:
        return np.zeros(logged.shape[1], np.float32)
    below, above = logged - np.log1p(np.maximum(x - unit, 0)), np.log1p(x + unit) - logged
    return (x / unit * below * above).mean(0)
