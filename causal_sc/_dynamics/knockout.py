"""A knock-out on paper: silence one gene, and let its targets follow along the called edges."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

if TYPE_CHECKING:
    from numpy.typing import NDArray

N_ROUNDS = 60
LOWEST = 0.01  # the quantile that stands for a silent gene


def shifts(level: NDArray[np.float32], ends: NDArray[np.intp], silenced: NDArray[np.intp]) -> NDArray[np.float64]:
    """Give the change in each gene's mean, for each ``silenced`` gene. ``ends`` lists the edges' sources and targets.

    Each target's level is regressed on those of its regulators, and ``d = d B`` is solved with the silenced gene held
    at its lowest level. No gene leaves the range in which it was seen.
    """
    level = level - level.mean(0)
    slopes = sparse.lil_array((level.shape[1],) * 2)
    for target in np.unique(ends[1]):
        sources = ends[0, ends[1] == target]
        slopes[sources, target] = np.linalg.lstsq(level[:, sources], level[:, target])[0]
    low, high = np.quantile(level, [LOWEST, 1 - LOWEST], axis=0)
    shift, own, slopes = np.zeros((len(silenced), level.shape[1])), (np.arange(len(silenced)), silenced), slopes.tocsr()
    for _ in range(N_ROUNDS):
        shift = (shift + np.clip(shift @ slopes, low, high)) / 2  # halfway, so that a negative loop settles
        shift[own] = low[silenced]
    return shift
