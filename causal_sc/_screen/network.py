"""The linear equilibrium, fitted to the shifts.

In experiment g, a gene j that is not targeted shifts by the weighted sum of its parents' activities ``A``::

    y_gj = sum_i A_gi W_ij + error,    Var(error) = sampling + kappa^2 sum_i (A_gi W_ij)^2

These are the equations of Hyttinen, Eberhardt and Hoyer (2012), which hold in the presence of loops and of hidden
common causes. The second term lets a slope differ between experiments, as it does when responses saturate or
regulators combine. It does not shrink with more cells, so more cells do not turn a bent path into an edge.

Each node's parents are chosen by Bayesian variable selection. Rounds of that alternate with damped updates of the
activities, the noise and the prior, until the edges' probabilities rest.
"""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .activity import Activities, with_unmeasured
from .noise import OUTLIER
from .parents import Regressions, Regressors, Responses, regress
from .prior import CONFIRMED, NEVER, SUGGESTIVE, EdgePrior, confirmed_share
from .targets import Targets, read_targets

if TYPE_CHECKING:
    from .covariation import Covariation
    from .experiments import Experiments

MAX_ROUNDS = 60
TOLERANCE = 0.01  # the change in a round of the probabilities of tested sources' edges, over their sum
LEAST_KAPPA = 0.25  # a smaller direct effect beside a path fits the same shifts as a bend in the path
_ALTERNATING = 0.1  # an edge whose last probability is this far from its running mean is given that mean
_FLAT_SLAB = 10.0


@dataclass(frozen=True)
class Network:
    """Sources by nodes unless stated, in standard units."""

    data: Experiments  # with the noise that the fit left
    targets: Targets
    z: Tensor  # from the perturbation of the source alone, signed as if it rose
    fit: Regressions
    eligible: Tensor  # whether the edge could be chosen
    weight: Tensor  # the posterior mean, if the edge exists
    attention: Tensor  # the prior probability from the links alone, by which the tests are weighted
    slab: float
    push: Tensor  # sources
    kappa: float
    confirmed: float  # the share of links that perturbations confirm
    changes: list[float]  # by round
    sizes: list[float]  # the expected number of edges, by round

    @property
    def converged(self) -> bool:
        """Whether the probabilities came to rest."""
        return self.changes[-1] <= TOLERANCE


class _Fit:
    """The state that the rounds update."""

    def __init__(self, data: Experiments, push: Tensor | None = None) -> None:
        self.data = self.seen = data  # the second is cleared of the noise that hidden states share out
        self.targets = read_targets(data)
        self.activities = Activities(data, self.targets, push)
        self.weights = data.shift.new_zeros(len(data.sources), data.shift.shape[1])
        self.chosen, self.kappa = self.weights != 0, data.shift.new_tensor(LEAST_KAPPA)
        self.moved = self.targets.z(data).abs() > OUTLIER

    def regressions(self, odds: Tensor, eligible: Tensor, slab: Tensor, centre: Tensor, width: Tensor) -> Regressions:
        """Choose the parents, given everything else."""
        seen, square = self.seen, self.weights.square()
        self.noise = (seen.variance + self.activities.error(seen) @ square).masked_fill_(~seen.free, torch.inf)
        activity, reach = self.activities.feedback(seen, self.weights)
        responses = Responses(
            shift=seen.shift,
            noise=self.noise,
            misfit=self.kappa**2 * self.activities.leeway(seen) @ square,
            activity=activity,
            anchor=1 / seen.baseline_variance,
            prior=odds,
            centre=centre,
            width=width,
            eligible=eligible,
            start=self.chosen & eligible,
            weights=self.weights,
            reach=reach,
            moved=self.moved,
        )
        return regress(Regressors(self.activities.level, ~seen.hits, seen.level, slab), responses)

    def update(self, fit: Regressions, weights: Tensor, step: float, cells: Covariation | None = None) -> None:
        """Move the weights, the noise and the activities a ``step`` towards what these regressions imply."""
        self.chosen, self.weights = fit.chosen, self.weights.lerp(weights, step)
        self.kappa = self.kappa.lerp(_kappa(fit.residual, self.noise, fit.misfit / self.kappa**2), step)
        residual = (fit.residual + self.data.shift - self.seen.shift) * self.data.free
        self.data = self.seen = self.data.given(residual / (1 + fit.misfit / self.noise).sqrt(), fit.chosen.sum(0))
        if cells is not None and len(cells.loadings):
            data, core = self.data, self.data.sources[: len(cells.correlation)]
            shared, left = cells.shared_noise(residual[:, core], data.variance[:, core].mean(1))
            sampling = data.sampling.index_copy(1, core, data.sampling[:, core] * left)
            self.seen = replace(data, shift=data.shift.index_add(1, core, -shared), sampling=sampling)
        self.activities.update(self.seen, self.weights, fit.estimate * fit.chosen, fit.intercept, self.kappa, step)


def fit_network(data: Experiments, allowed: Tensor, cells: Covariation | None) -> Network:
    """Choose among the ``allowed`` edges. ``cells`` is None for samples."""
    state, links = _Fit(data), cells.links() if cells else None
    prior, targets, tested = EdgePrior(data, allowed, links), state.targets, data.tested[:, None]
    core, z = data.sources[: len(prior.links.z)], targets.z(data)
    confirmed = confirmed_share(links, z[: len(core), core], data.tested[: len(core)]) if links else 0.0
    # Co-expression in real cells mostly has other causes than edges. Unless the perturbations confirm it, a parent's
    # own perturbation must have moved the gene. Among samples that is asked of the sources that others move more.
    doubtful = (z.abs() < SUGGESTIVE) & (state.activities.dominated(data)[:, None] | (cells is not None))
    trusted, cells = confirmed > CONFIRMED, None if data.hard else copy(cells)
    probability = factor = bonus = torch.zeros_like(state.weights)
    changes, sizes, since, hidden_read = list[float](), list[float](), 0, False
    while len(changes) < MAX_ROUNDS:
        eligible = allowed & ((tested | prior.linked()) if trusted else (tested & ~doubtful))
        odds, slab = prior.log_odds(), prior.tau
        fit = state.regressions(odds + bonus, eligible, slab, *prior.slabs())
        change, weight = prior.refine(fit.estimate, fit.variance)
        # Late steps shrink as 1 / n, which averages over networks that would otherwise alternate.
        step, now = min(0.5, 3 / since) if since else 1.0, fit.odds.sigmoid() * eligible
        moved, size = torch.stack([((now - probability).abs() * tested).sum(), (now * tested).sum()]).tolist()
        changes.append(step * moved / max(size, 1))
        sizes.append(size)
        since += 1
        if not hidden_read and changes[-1] < 5 * TOLERANCE:
            hidden_read = True
            if completed := with_unmeasured(state.data, targets, fit.estimate * fit.chosen):
                state.seen = replace(state.seen, shift=state.seen.shift + completed.shift - state.data.shift)
                state.data, since, changes[-1] = completed, 1, 1.0
                doubtful[:, data.n_genes :] = targets.z(completed)[:, data.n_genes :].abs() < SUGGESTIVE
        if changes[-1] <= TOLERANCE:
            break
        factor = factor.lerp((fit.odds - odds - bonus + change * eligible) * (eligible | tested), step)
        probability, bonus = probability.lerp(now, step), bonus.lerp(change, step)
        prior.learn(factor, probability, fit.estimate, fit.variance, targets.z(state.seen))
        state.update(fit, now * weight, step, cells)
        if trusted and cells is not None:
            prior.links = cells.links_beside(state.weights[: len(core), core])
    mean = probability.lerp(now, step)
    fit = replace(fit, odds=fit.odds.where((now - mean).abs() < _ALTERNATING, mean.logit(1e-6)).where(allowed, NEVER))
    attention = prior.log_odds(hubs=False).sigmoid() * allowed * tested
    return Network(
        state.data, targets, targets.z(state.seen), fit, eligible, weight, attention, float(slab),
        state.activities.push, float(state.kappa), confirmed, changes, sizes,
    )  # fmt: skip


def fit_weights(data: Experiments, edges: Tensor, push: Tensor) -> Regressions:
    """Estimate the weights of the given edges, without selection or shrinkage."""
    state = _Fit(data, push)
    state.chosen, state.moved, zeros = edges, edges, torch.zeros_like(state.weights)
    for step in (1.0, 0.5, 0.5, 0.5, 0.5):
        fit = state.regressions(zeros - NEVER, edges, data.shift.new_tensor(_FLAT_SLAB), zeros, zeros + 1)
        state.update(fit, fit.estimate * edges * fit.estimate**2 / (fit.estimate**2 + fit.variance), step)
    return fit


def _kappa(residual: Tensor, noise: Tensor, misfit: Tensor) -> Tensor:
    """Give the posterior mean of ``kappa`` on a grid, from the shifts in which paths outweigh the noise."""
    at = (misfit > noise).nonzero(as_tuple=True)
    grid = torch.logspace(-1, 0, 11, dtype=noise.dtype, device=noise.device)
    variance = noise[at] + grid[:, None] ** 2 * misfit[at]
    fit = -(residual[at] ** 2 / variance + variance.log()).sum(1) / 2 - 2 * (grid / LEAST_KAPPA).log() ** 2
    return (fit.softmax(0) @ grid).clamp(min=LEAST_KAPPA)
