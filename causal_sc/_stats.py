"""P-values, and q-values among more tests than are listed."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import special

if TYPE_CHECKING:
    from numpy.typing import NDArray


def step_up(p: NDArray[np.float64], n_tests: float) -> NDArray[np.float64]:
    """Give Benjamini-Hochberg q-values, where ``p`` holds the smallest of ``n_tests`` p-values."""
    order = np.argsort(p, kind="stable")
    q = np.empty(len(p))
    q[order] = np.minimum.accumulate((p[order] * n_tests / np.arange(1, len(p) + 1))[::-1])[::-1]
    return np.minimum(q, 1)


def tail(z: NDArray[np.float32], size: int) -> NDArray[np.float64]:
    """Give the chance that a vector of ``size`` standard normals is longer than ``z``."""
    return special.chdtrc(size, np.square(z, dtype=float))
