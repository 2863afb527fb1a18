"""From the fit's log-odds and the perturbations' z values to q-values and a ranking."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from causal_sc._stats.testing import fdr_bh

if TYPE_CHECKING:
    from numpy.typing import NDArray

_WORST = 10  # no called edge is in error with more than this many times the false discovery rate


@dataclass(frozen=True)
class Findings:
    """What a fit says of each edge, as genes-by-genes matrices in standard units. Row acts on column."""

    weight: NDArray
    odds: NDArray  # log-odds that the edge exists, from perturbations and co-variation together
    z: NDArray  # from the perturbation of the source alone; positive where it agrees with the weight
    merit: NDArray | float = 0.0  # what else counts in the ranking


@dataclass(frozen=True)
class Evidence:
    """The findings, ready to report."""

    weight: NDArray
    probability: NDArray
    z: NDArray
    qvalue: NDArray
    score: NDArray


def unskewed(z: NDArray, skew: NDArray) -> NDArray:
    """Shrink z values that lie in the long tail of a skewed mean, as that of a rarely detected gene.

    This is the Wilson-Hilferty cube root, for a gamma distribution of the same skewness.
    """
    lean = np.maximum(z * skew / 2, 1e-6)
    return z * 3 * (np.cbrt(1 + lean) - 1) / lean


def weigh(found: Findings, tested: NDArray) -> Evidence:
    """Give q-values to edges that are likelier than not and whose source was ``tested`` by a perturbation.

    An edge must pass twice: its posterior error rate, and a one-sided test that perturbing the source moved
    the target beyond what other paths explain. The q-value is the larger of the two.
    """
    odds, z = found.odds, np.where(tested[:, None], found.z, 0)
    candidates = (odds > 0) & tested[:, None]
    error = special.expit(-odds[candidates])
    order, posterior = np.argsort(error, kind="stable"), np.empty(len(error))
    posterior[order] = np.cumsum(error[order]) / np.arange(1, len(error) + 1)
    qvalue = np.ones(odds.shape)
    qvalue[candidates] = np.max([posterior, error / _WORST, fdr_bh(special.ndtr(-z[candidates]), len(error))], 0)
    probability = special.expit(odds)
    # Co-variation in thousands of cells gives huge odds, which must not outrank a perturbation.
    rank = np.minimum(odds, 4) + np.log1p(np.maximum(odds - 4, 0)) + 0.5 * probability * z + found.merit
    return Evidence(found.weight, probability, z, qvalue, np.logaddexp(0, rank).astype(np.float32))
