"""Damped quasi-Newton steps on a working set of edges, each of which has a Gaussian prior."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from causal_sc._runtime import DivergenceError

if TYPE_CHECKING:
    from causal_sc._nodags.likelihood import Edges, Likelihood, Point

_MAX_STEPS = 5
_ROUNDING = 100  # times the loss's last digit: a smaller gain cannot be told from rounding
_SHARE = 0.05  # of the gain so far, below which a step is left to the next round
_LENGTHS = (1, 0.4, 0.15, 0.04, 0.005)
_ENOUGH = 0.005  # the gain in log-likelihood for each parameter below which a step is not worth taking


@dataclass(frozen=True)
class Sites:
    """The edges of the working set, each with the prior ``exp(pull * w - precision * w^2 / 2)``."""

    edges: Edges
    precision: Tensor
    pull: Tensor


class Curvature:
    """The factorised information matrix with the sites added.

    Its diagonal is raised by the share ``damping`` and, for edges, by ``drag``: together, their ``brake``.
    """

    def __init__(self, information: Tensor, sites: Sites, damping: float, drag: float) -> None:
        self.first = len(information) - len(sites.pull)
        self.brake = damping * information.diagonal()[self.first :].abs().to(sites.pull) + drag
        information.diagonal()[: self.first] *= 1 + damping
        information.diagonal()[self.first :] += (sites.precision + self.brake).to(information)
        self.unit = information.diagonal().abs().rsqrt()
        information.mul_(self.unit).mul_(self.unit[:, None])
        for ridge in (1e-5, 1e-3, 1e-2, 0.1, 1, 10, 1e3):
            information.diagonal().add_(ridge)
            self.factor, failed = torch.linalg.cholesky_ex(information)
            if not failed:
                return
        raise DivergenceError("The network fit diverged: its curvature is no longer finite.")

    def solve(self, slope: Tensor) -> Tensor:
        """Turn a gradient into a Newton step."""
        half = torch.linalg.solve_triangular(self.factor, (slope.to(self.unit) * self.unit)[:, None], upper=False)
        return (torch.linalg.solve_triangular(self.factor.mT, half, upper=True)[:, 0] * self.unit).to(slope)

    def variances(self, likelihood: Likelihood, source: Tensor) -> Tensor:
        """Give each edge's posterior variance.

        A gene's scale can be traded against all of its outgoing weights, which says nothing on whether they are
        zero. So the variance is conditional on the source's own scale, and marginal over everything else.
        """
        aside = likelihood.n_aside
        inverse, own = torch.cholesky_inverse(self.factor[aside:, aside:]), likelihood.own[source] - aside
        edge = torch.arange(self.first - aside, len(inverse), device=own.device)
        shared = inverse[edge[:, None], own]
        explained = (shared * torch.linalg.solve_ex(inverse[own[:, :, None], own[:, None]], shared).result).sum(1)
        return ((inverse.diagonal()[edge] - explained) * self.unit[self.first :] ** 2).to(self.brake).clamp(min=1e-12)


def descend(likelihood: Likelihood, start: Point, sites: Sites, curvature: Curvature) -> tuple[Point, Tensor, float]:
    """Lower the loss under the sites by BFGS, started from the information, among stable networks.

    Returns the point reached, the Newton step that remains for the weights, and the length of the first step.
    """
    first, edges, fitted = curvature.first, sites.edges, likelihood.fitted

    def visit(at: Tensor) -> tuple[Point, float]:
        weights = torch.zeros_like(start.weights).index_put_(edges, at[first:])
        point = likelihood.evaluate(weights, start.nuisance.index_copy(0, fitted, at[:first]))
        return point, point.loss + float(at[first:] @ (0.5 * sites.precision * at[first:] - sites.pull))

    def downhill(point: Point) -> Tensor:
        nuisance, weights = likelihood.slopes(point)
        return torch.cat([nuisance[fitted], weights[edges] + sites.pull - sites.precision * point.weights[edges]])

    values = torch.cat([start.nuisance[fitted], start.weights[edges]])
    point, objective = visit(values)
    while not is_stable(point.weights) and point.weights.isfinite().all():  # after edges came or went
        values[first:] *= 0.8
        point, objective = visit(values)
    slope, opening = downhill(point), objective
    lengths: list[float] = []
    enough = max(_ENOUGH * len(values), _ROUNDING * torch.finfo(values.dtype).eps * abs(objective))
    pairs: list[tuple[Tensor, Tensor]] = []
    for _ in range(_MAX_STEPS):
        step = _direction(curvature, slope, pairs)
        promised = float(step @ slope)
        if promised <= max(enough, _SHARE * (opening - objective)):
            break
        for length in _LENGTHS:
            trial, reached = visit(values + length * step)
            if reached < objective and is_stable(trial.weights):
                break
        else:
            lengths.append(0)
            break
        values, point, objective, before, slope = values + length * step, trial, reached, slope, downhill(trial)
        lengths.append(length)
        if step @ (before - slope) > 0.3 * length * promised:
            pairs.append((length * step, before - slope))
    return point, curvature.solve(slope)[first:], (lengths or [1])[0]


def _direction(curvature: Curvature, slope: Tensor, pairs: list[tuple[Tensor, Tensor]]) -> Tensor:
    """Give the BFGS step, after earlier ``pairs`` of a move and the change in gradient that it made."""
    if not pairs:
        return curvature.solve(slope)
    move, turn = pairs[-1]
    along = move @ slope / (move @ turn)
    step = _direction(curvature, slope - along * turn, pairs[:-1])
    return step + (along - turn @ step / (move @ turn)) * move


def is_stable(weights: Tensor) -> bool:
    """Say whether some power of the weights has a norm below 1, so that the equilibrium attracts."""
    size, reach = weights.abs(), torch.ones_like(weights[0])
    for _ in range(16):
        reach = size @ reach
    if reach.max() < 1:  # the cheap bound, which ignores that paths can cancel
        return True
    for _ in range(6):
        weights = weights.where(weights.abs() > 1e-15, 0)  # subnormal numbers are slow
        weights = weights @ weights
    return bool(weights.norm() < 1)
