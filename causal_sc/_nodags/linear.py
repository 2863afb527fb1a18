"""Fit the linear network under soft or hard interventions, and read off the model and the findings."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy import sparse, special

from causal_sc._nodags.evidence import Findings, unskewed
from causal_sc._nodags.hard import HardLikelihood, intervened_sums
from causal_sc._nodags.hubs import free_clear_hubs, try_hubs
from causal_sc._nodags.model import Model
from causal_sc._nodags.search import Search
from causal_sc._nodags.soft import SoftLikelihood, natural

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from causal_sc._nodags.moments import Moments, Screen

_MAX_ROUNDS = 25
_SLACK = 1.0  # in z: the whole response is noisier than the direct one, so less is asked of it
_MAX_TRIALS, _TRIAL_PAIRS = 8, 150_000  # trials of hubs, and the gene pairs that they may cost in all


@dataclass(frozen=True)
class Linear:
    """A linear fit."""

    model: Model
    findings: Findings
    worth: NDArray  # groups: the number of independent cells that the mean shift is worth
    cut_pvalue: NDArray | None  # groups: the test that a hard intervention changed its targets' mechanism
    history: list[tuple[float, float]]
    converged: bool


def fit_soft(screen: Screen, moments: Moments, allowed: NDArray, n_factors: int | None, device: torch.device) -> Linear:
    """Fit the latent model."""
    likelihood = SoftLikelihood(moments, screen.hits, screen.opaque, n_factors, device)
    search = Search(likelihood, torch.tensor(allowed, device=likelihood.start.device))
    if likelihood.choose_factors:
        # A round's cost is cubic in the genes, so a large network gets one look for hubs and no trials.
        n_trials = min(_MAX_TRIALS, _TRIAL_PAIRS // allowed.size)
        for _ in range(2 if n_trials else 1):
            search.run(3)
            search = free_clear_hubs(search)
        search.run(7)
        if n_trials:
            search = try_hubs(search, n_trials)
            search.run(10, at_least=0)
    else:
        search.run(_MAX_ROUNDS, at_least=3)

    likelihood, point = search.likelihood, search.point
    measurement, offset, intrinsic, push = _arrays(*natural(point.nuisance))
    weights, baseline, targeted = _arrays(point.weights, point.baseline, likelihood.targeted)
    model = Model(
        hard=False, centre=moments.centre, scale=moments.scale, baseline=baseline, weights=sparse.csr_matrix(weights),
        intrinsic=intrinsic, measurement=measurement, loadings=_arrays(point.loadings(likelihood.n_factors))[0],
        push=_typical(push, targeted, moments), offset=_typical(offset, targeted, moments),
        escape=0 * push, spread=0 * push, flow={},
    )  # fmt: skip

    weight, odds, direct, whole = _arrays(*search.verdict(), *likelihood.support(point))
    merit = 0.0
    if moments.bulk:  # there is no other evidence, so an edge is no surer than the response that it predicts
        merit, whole = np.minimum(np.abs(whole), 10), whole / np.sqrt(measurement)
        odds = np.minimum(odds, whole**2 / 2 - 4)
    # The target must have moved: an edge that only cancels another path depends on the model being exact.
    plain = np.minimum(direct * np.sign(weight), whole * np.sign(weight) + _SLACK)
    sizes = np.maximum(moments.sizes @ screen.hits, 1)
    z = unskewed(plain, np.sign(push[:, None] * weight) * moments.skew / np.sqrt(sizes)[:, None])
    odds = odds - (plain**2 - z**2) / 2 * (np.abs(plain) < 10)
    worth = 1 / (1 / np.maximum(moments.worth, 1e-9) + likelihood.drift + 1 / float(likelihood.worth.sum()))
    return Linear(model, Findings(weight, odds, z, merit), worth, None, search.history, search.converged)


def fit_hard(screen: Screen, moments: Moments, allowed: NDArray, device: torch.device) -> Linear:
    """Fit the paper's model."""
    likelihood = HardLikelihood(screen, moments, device)
    search = Search(likelihood, torch.tensor(allowed, device=likelihood.start.device))
    search.run(_MAX_ROUNDS, at_least=3)

    point, hits = search.point, screen.hits
    weights, noise, total, intercepts = _arrays(point.weights, point.noise, point.total, likelihood.intercepts(point))
    cross, square, by_group, fourth, forced = intervened_sums(screen, moments, weights, intercepts)
    baseline, counts, sizes = intercepts @ total, moments.sizes @ hits, np.maximum(moments.sizes, 1)[:, None]
    push = moments.sizes @ (hits * (moments.means - baseline)) / np.maximum(counts, 1)
    spread = np.sqrt(np.maximum(forced / np.maximum(counts, 1) - push**2, 0))
    model = Model(
        hard=True, centre=moments.centre, scale=moments.scale, baseline=baseline, weights=sparse.csr_matrix(weights),
        intrinsic=noise, measurement=0 * push, loadings=np.zeros((0, len(push))),
        push=_typical(push, counts > 0, moments), offset=0 * push,
        escape=0 * push, spread=_typical(spread, counts > 0, moments), flow={},
    )  # fmt: skip

    # A gene that is set from outside no longer fits its mechanism: its squared residual changes.
    tails = np.maximum(fourth / _arrays(likelihood.counts)[0] - noise**2, noise**2)
    change = unskewed((by_group - sizes * noise) / np.sqrt(sizes * tails), 3 * np.sqrt(tails / sizes) / noise)
    cut_pvalue = np.where(hits, 2 * special.ndtr(-np.abs(change)), 1).min(1) * np.maximum(hits.sum(1), 1)
    weight, odds = _arrays(*search.verdict())
    z = np.sign(weight) * (cross + square * weights) / np.sqrt(np.maximum(square, 1e-9) * noise)
    worth = 1 / (1 / sizes[:, 0] + 1 / sizes.sum())
    return Linear(model, Findings(weight, odds, z), worth, cut_pvalue, search.history, search.converged)


def _arrays(*tensors: torch.Tensor) -> list[NDArray]:
    return [tensor.cpu().numpy() for tensor in tensors]


def _typical(values: NDArray, known: NDArray, moments: Moments) -> NDArray:
    """Fill in the genes that were not targeted from targets of like expression, in the units of the data."""
    rank = np.argsort(np.argsort(moments.centre, kind="stable")) / len(values)
    likeness = np.exp(-0.5 * ((rank[:, None] - rank[known]) / 0.2) ** 2)
    usual = likeness @ (values * moments.scale)[known] / np.maximum(likeness.sum(1), 1e-12)
    return np.where(known, values, usual / moments.scale)
