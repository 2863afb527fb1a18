"""Whether each perturbation worked, and which of its cells escaped it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg, special

from causal_sc._nodags.evidence import unskewed
from causal_sc._nodags.moments import product
from causal_sc._stats.testing import fdr_bh

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from causal_sc._nodags.linear import Linear
    from causal_sc._nodags.model import Model
    from causal_sc._nodags.moments import Moments, Screen

_FDR = 0.05
_PRIOR_CELLS = 20  # cells' worth of belief that a perturbation's escape rate is the screen's
_EM_STEPS = 40


@dataclass(frozen=True)
class Efficacy:
    """One entry a group unless stated, in standard units."""

    shift: NDArray  # groups x genes, as observed
    size: NDArray
    pvalue: NDArray
    qvalue: NDArray
    worked: NDArray
    escaped: NDArray
    response: NDArray  # cells: the probability of having responded
    tested: NDArray  # genes: whether a perturbation that worked targets it
    escape: NDArray  # genes: the share of cells that escape its perturbation, or else the screen's


def assess(screen: Screen, moments: Moments, linear: Linear) -> Efficacy:
    """Test every perturbation against the fitted baseline."""
    model, hits = linear.model, screen.hits
    present = (moments.sizes > 0) & (np.arange(len(hits)) > 0)
    shift = (moments.means - model.baseline) * present[:, None]
    pvalue, size = _test_shifts(shift, linear.worth, hits, model.covariance, moments)
    if linear.cut_pvalue is not None:
        pvalue = np.minimum(2 * np.minimum(pvalue, linear.cut_pvalue), 1)
    qvalue = np.ones(len(hits))
    qvalue[present] = fdr_bh(pvalue[present], present.sum())
    worked = qvalue <= _FDR
    # A hard intervention can leave no trace in its own cells. Where most of them show, the rest are believed.
    tested = hits[present if model.hard and worked[present].mean() > 0.5 else worked & ~screen.opaque].sum(0) > 0

    response, escaped = np.full(len(screen.group), np.nan, np.float32), np.full(len(hits), np.nan)
    if not model.hard and not moments.bulk and worked.any():
        clear = shift * (shift**2 * linear.worth[:, None] > 9)
        effects = np.where(screen.opaque[:, None], clear, model.linear_shifts(hits))
        response, escaped = _responses(screen, moments, model, effects, worked & effects.any(1))
    cells = np.column_stack([hits, present]) * (moments.sizes * np.isfinite(escaped))[:, None]
    rates = np.nan_to_num(escaped) @ cells / np.maximum(cells.sum(0), 1)
    escape = np.where(tested, rates[:-1], rates[-1])
    return Efficacy(shift, size, pvalue, qvalue, worked, escaped, response, tested, escape)


def _test_shifts(
    shift: NDArray, worth: NDArray, hits: NDArray, covariance: NDArray, moments: Moments
) -> tuple[NDArray, NDArray]:
    """Test each group's mean shift, which is worth so many cells, and give p-values and sizes in noise units.

    A perturbation can show in its own transcript, in one other gene or in many at once. The three tests share the
    error rate, so a knock-out whose transcript does not move is still found.
    """
    size, worth = len(covariance), np.maximum(worth, 1e-9)
    z = unskewed(shift * np.sqrt(worth[:, None] / covariance.diagonal()), moments.skew / np.sqrt(worth[:, None]))
    single = 2 * special.ndtr(-np.abs(z))
    own = np.where(hits, single, 1).min(1) * np.maximum(hits.sum(1), 1)
    root = linalg.cholesky(covariance / np.sqrt(np.outer(*[covariance.diagonal()] * 2)), lower=True)
    whiten = linalg.solve_triangular(root, np.eye(size), lower=True).astype(np.float32)
    distance = np.square(product(z.astype(np.float32), whiten.T), dtype=float).sum(1)
    # Heavy tails, and noise that is stronger in some cells than in others, widen the chi-square.
    widening = 1.2 + moments.kurtosis.mean() / (2 * worth) + 0.1 * size / worth
    broad = special.chdtrc(size / widening, distance / widening / 1.05)
    pvalue = np.minimum.reduce([2 * own, 4 * size * single.min(1), 4 * broad, np.ones(len(z))])
    return pvalue, np.sqrt(np.maximum(distance - size, 0) / worth)


def _responses(
    screen: Screen, moments: Moments, model: Model, effects: NDArray, worked: NDArray
) -> tuple[NDArray, NDArray]:
    """Give each cell's probability of having responded, and each group's share that escaped; NaN if it failed.

    Cells are projected on their group's mean effect. Those that escaped lie around zero and the rest around a
    common level, which makes a mixture of two Gaussians.
    """
    group, covariates, n_groups = screen.group, screen.covariates, len(effects)
    axes = product(effects.astype(np.float32), linalg.inv(model.covariance).astype(np.float32))
    strength = np.sqrt(np.maximum((axes * effects).sum(1), 1e-12))
    axes /= strength[:, None]
    origin = axes @ model.baseline

    def project(block: NDArray, rows: slice) -> tuple[NDArray]:
        values = np.zeros(len(group), np.float32)
        values[rows] = np.einsum("cg,cg->c", moments.standardise(block, covariates[rows]), axes[group[rows]])
        return (values,)

    tested = worked[group]
    values, owner = (screen.matrix.total(project)[0] - origin[group])[tested], group[tested]
    sizes = np.bincount(owner, minlength=n_groups)
    escape, level, variance, responded = np.full(n_groups, 0.2), strength / 0.8, np.ones(n_groups), values
    for _ in range(_EM_STEPS):
        contrast = values**2 - (values - level[owner]) ** 2 / variance[owner] - np.log(variance)[owner]
        responded = special.expit(0.5 * contrast - special.logit(escape)[owner])
        count, first, second = (np.bincount(owner, responded * values**power, n_groups) for power in range(3))
        level = first / np.maximum(count, 1e-9)
        variance = (second - level * first + _PRIOR_CELLS) / (count + _PRIOR_CELLS)
        usual = 1 - (count.sum() + 1) / (sizes.sum() + 2)
        escape = (sizes - count + _PRIOR_CELLS * usual) / (sizes + _PRIOR_CELLS)
    probability = np.full(len(group), np.nan, np.float32)
    probability[tested] = responded
    return probability, np.where(worked, escape, np.nan)
