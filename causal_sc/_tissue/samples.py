"""Pairs whose effect differs between samples, and may cancel when they are pooled.

The choice is blind to the samples' conditions, so a contrast between conditions can later test these pairs alone
(independent filtering; Bourgon, Gentleman and Huber 2010).
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from scipy import special
from torch import Tensor

from causal_sc._geass.settings import POOLED
from causal_sc._stats.testing import critical_z

from .moments import z_of

if TYPE_CHECKING:
    from collections.abc import Iterator

    from numpy.typing import NDArray

    from .exposure import Exposure
    from .moments import Sinks

MIN_SAMPLES = 4  # a contrast needs two in each condition
N_LISTED = 50


def heterogeneous_pairs(
    exposure: Exposure, sinks: Sinks, sources: NDArray[np.intp], line: Tensor, allowed: Tensor
) -> Iterator[pd.DataFrame]:
    """List each receiver's pairs with the largest ``Q = sum t^2 / v - (sum t)^2 / sum v`` (Cochran 1954).

    In each sample, ``t = x'y`` and ``v`` is the larger of ``sum x^2 y^2`` and ``x'x y'y / n``.
    """
    cells, samples = exposure.cells, np.unique(exposure.cells.sample)
    runs = [dict(cells.samples_of(stratum)) for stratum in cells.strata]
    sums = {receiver: line.new_zeros((3, *allowed.shape)) for receiver in cells.receivers}
    for sample in samples.tolist():
        pooled = line.new_zeros((2, *allowed.shape))
        for stratum, run in zip(cells.strata, runs, strict=True):
            if sample in run:
                x, y = line[stratum.rows][run[sample]], sinks.values[stratum.rows][run[sample]]
                xx, yy = x.square(), y.square()
                own = torch.stack([x.T @ y, torch.maximum(xx.T @ yy, torch.outer(xx.mean(0), yy.sum(0)))])
                pooled += own
                if stratum.receiver != POOLED:
                    _add(sums[stratum.receiver], own)
        _add(sums[POOLED], pooled)
    for receiver, (product, variance, squares) in sums.items():
        best = (squares - z_of(product, variance).square()).mul_(allowed).flatten().topk(min(N_LISTED, allowed.numel()))
        i, j = np.unravel_index(best.indices.cpu().numpy(), allowed.shape)
        z = critical_z(special.chdtrc(len(samples) - 1, best.values.clamp_min(0).cpu().numpy().astype(float)))
        yield pd.DataFrame(
            {"source": sources[i], "target": sinks.genes[j], "receiver": receiver, "scale": exposure.scale, "z": z}
        )


def _add(sums: Tensor, moments: Tensor) -> None:
    sums[:2] += moments
    sums[2] += z_of(*moments).square()
