"""The common cut for baselines and peers that give test statistics."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy import stats


def ranked_and_called(z: NDArray) -> dict[str, NDArray]:
    """Rank pairs by their largest z value in a stack of matrices, and call them by Benjamini-Hochberg at 0.05.

    NaN marks a test that was not made.
    """
    z = np.abs(z).reshape(-1, *z.shape[-2:])
    tested = ~np.isnan(z) & ~np.eye(z.shape[-1], dtype=bool)
    called = np.zeros(z.shape, dtype=bool)
    called[tested] = stats.false_discovery_control(2 * stats.norm.sf(z[tested])) <= 0.05
    return {"score": np.where(tested, z, 0).max(0), "called": called.any(0)}
