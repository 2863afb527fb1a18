"""The common cut for peers that give test statistics."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import stats

if TYPE_CHECKING:
    from numpy.typing import NDArray


def significant(z: NDArray) -> NDArray[np.bool_]:
    """Call the z values of a genes-by-genes matrix at a false discovery rate of 0.05, leaving out the diagonal."""
    tested = ~np.eye(z.shape[-1], dtype=bool)
    p = 2 * stats.norm.sf(abs(z[..., tested]))
    called = np.zeros(z.shape, dtype=bool)
    called[..., tested] = stats.false_discovery_control(p, axis=None).reshape(p.shape) <= 0.05
    return called
