"""Transcripts that segmentation gives to the wrong cell.

They add to a cell's counts in proportion to those of the touching cells, at a rate of each gene's own. The rates are
not known, and cannot be told from a real likeness of neighbours, so a finding must hold for every rate up to a bound.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from .cells import Cells

MAX_RATE = 0.5  # beyond this, a cell would hold more of its neighbours' transcripts than they keep


def from_neighbours(cells: Cells, level: Tensor) -> Tensor:
    """Give the logged level that spill-over alone would give each cell: ``log1p(rate C counts / depth)``."""
    if not cells.is_logged:
        return cells.contact(level)
    return (cells.contact(level.expm1().mul_(cells.size)) * (MAX_RATE / cells.size)).log1p_()


def from_types(cells: Cells, genes: ArrayLike, receiver: int) -> Tensor:
    """Give the most that the touching cells' types alone can add to each logged level in a receiver.

    The expected stray counts are ``rate C (depth mixture) profiles``, with each type's mean profile. One more count
    raises ``y = log1p(counts / depth)`` by ``log1p(exp(-y) / depth)``.
    """
    at, rows = cells.positions(genes), cells.rows_of(receiver)
    stray = cells.contact(cells.mixture * cells.size, rows) @ (MAX_RATE * cells.profiles[:, at])
    if not cells.is_logged:
        return stray
    sensitivity = torch.cat([stratum.sensitivity[:, at][stratum.group] for stratum in cells.strata_of(receiver)])
    return stray.mul_(sensitivity.div_(cells.size[rows]).log1p_())
