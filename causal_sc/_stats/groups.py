"""Sums of rows by group."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

if TYPE_CHECKING:
    from numpy.typing import NDArray


def group_sums(x: NDArray, group: NDArray, n_groups: int, weights: NDArray) -> NDArray:
    """Give the weighted sums of the rows of an array in memory, as groups by columns."""
    return sparse.csr_array((weights.astype(x.dtype), (group, np.arange(len(x)))), (n_groups, len(x))) @ x
