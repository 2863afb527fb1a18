"""Small routines on columns of genes."""

from __future__ import annotations

import torch
from torch import Tensor

from causal_sc._stats.curves import bump
from causal_sc._stats.regression import standardize

RUN_VALUES = 2**21


def runs(x: Tensor) -> list[slice]:
    """Split the columns into runs that keep temporaries small."""
    step = max(RUN_VALUES // max(len(x), 4 * x.shape[1]), 128)
    return [slice(start, start + step) for start in range(0, x.shape[1], step)]


def curves(x: Tensor) -> list[Tensor]:
    """Give a line and a bump in a unit ``x``. Together they follow saturating, threshold and U-shaped responses."""
    return [x.clamp(-3, 3), bump(x)]


def decorrelated(x: Tensor, earlier: list[Tensor]) -> Tensor:
    """Remove from each column the same column of every ``earlier`` matrix, which are unit and uncorrelated."""
    for other in earlier:
        x = torch.addcmul(x, other, (other * x).mean(0), value=-1)
    return standardize(x)
