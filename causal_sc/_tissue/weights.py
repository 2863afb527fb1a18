"""How the error rate of edges is shared out among the tests (Genovese, Roeder and Wasserman 2006).

Counting noise hides the effects of a gene with few counts, so a test of two such genes in a rare type has no power to
use its share. Half of the error rate is spread evenly. The other half follows each test's information: the number of
receivers times the reliability of both genes. The weights come from each gene's mean level, which says nothing about
any pair, and average one. No p-value is more than doubled.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch

from causal_sc._geass.settings import POOLED
from causal_sc._stats.testing import MIN_ERROR

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import NDArray

    from causal_sc._stats.candidates import Candidates

    from .cells import Cells


def hypothesis_weights(cells: Cells, candidates: Candidates, table: pd.DataFrame) -> NDArray[np.float64]:
    """Give the weight of each row's ``source``, ``target`` and ``receiver``.

    It is ``(1 + I / mean I) / 2``, for ``I = min(receivers, MIN_ERROR^-2) reliability(source) reliability(target)``.
    """
    sizes = np.array([len(range(cells.n)[cells.rows_of(receiver)]) for receiver in cells.receivers])
    reliability = np.stack([_reliability(cells, receiver) for receiver in cells.receivers])
    as_source, as_sink = reliability[0], reliability * np.minimum(sizes, MIN_ERROR**-2)[:, None]
    mean = candidates.total(as_source, as_sink.mean(0)) / max(candidates.n_pairs, 1)
    receiver = np.searchsorted(cells.receivers, table["receiver"])
    return (1 + as_source[table["source"]] * as_sink[receiver, table["target"]] / max(mean, 1e-300)) / 2


def _reliability(cells: Cells, receiver: int = POOLED) -> NDArray[np.float64]:
    """Give the mean of ``count / (count + 1)``, which rises from 0 to 1 as the share of signal in a count does."""
    if not cells.is_logged:
        return np.ones(cells.n_genes)
    sensitivity = [
        (torch.bincount(s.group).to(s.sensitivity) @ s.sensitivity, len(s.group)) for s in cells.strata_of(receiver)
    ]
    sums, sizes = zip(*sensitivity, strict=True)
    return (1 - torch.stack(sums).sum(0) / sum(sizes)).clamp_min(0).cpu().numpy().astype(float)
