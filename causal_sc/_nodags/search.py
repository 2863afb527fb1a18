"""Find the sparse linear network: Fisher scoring on a working set of edges, with expectation propagation.

Each edge's spike-and-slab prior is stood in for by a Gaussian *site*. One round fits all parameters under the
sites, removes each edge's own site from its marginal to see what the rest of the model says about it (the
*cavity*), and refits the site so that the marginal has the moments that the true prior would give.
"""

from __future__ import annotations

import math
from copy import copy
from typing import TYPE_CHECKING, Generic, TypeVar

import torch
from torch import Tensor

from causal_sc._nodags.likelihood import Likelihood
from causal_sc._nodags.newton import Curvature, Sites, descend
from causal_sc._nodags.prior import EdgePrior
from causal_sc._runtime import progress, require_finite

if TYPE_CHECKING:
    from causal_sc._nodags.likelihood import Edges

MAX_EDGES = 8000  # in the working set, whose information matrix is dense
_MAX_JUDGED = 2**18  # edges outside it that get a probability in the end
_MEMORY = 0.3  # the share of a site that survives a round
_HOPELESS = -5.5  # log-odds below which an edge leaves the working set
_OPEN = 0.01  # the least prior variance of a weight that is given a fresh chance
_HUNCH_ROUNDS = 3
_TOLERANCE = 0.02  # on the change in edge probabilities and in weights, relative to their sums
# How far a path through another gene may stray from the product of its weights: by the share BEND, and by up to
# _MOST_BEND as long as that stays within _DOUBT times the variance of the edge beside it.
BEND, _MOST_BEND, _DOUBT = 0.2, 0.8, 5

L = TypeVar("L", bound=Likelihood)


class Search(Generic[L]):
    """The state of a fit. Matrices are genes by genes, and row acts on column.

    A round replaces its tensors and never writes into them, so a :meth:`fork` is cheap.
    """

    def __init__(self, likelihood: L, allowed: Tensor) -> None:
        self.likelihood, self.allowed = likelihood, allowed
        zeros = likelihood.start.new_zeros(allowed.shape)
        self.point = likelihood.evaluate(zeros, likelihood.start)  # its weights are the posterior means
        self.prior = EdgePrior(allowed.sum(1).to(zeros))
        self.precision = self.pull = zeros  # of the sites; zero outside the working set
        self.estimate = self.variance = zeros  # of the cavities
        self.odds = zeros - torch.inf  # log-odds that the edge is real
        self.damping = 0.1
        self.history: list[tuple[float, float]] = []  # loss and expected number of edges, by round
        self.converged = False

    def fork(self) -> Search[L]:
        """Give a copy that can go its own way."""
        other = copy(self)
        other.likelihood, other.prior, other.history = copy(self.likelihood), copy(self.prior), list(self.history)
        return other

    def jump(self, weights: Tensor, nuisance: Tensor) -> None:
        """Move to other parameters, and give the weights that changed a fresh chance."""
        changed = weights != self.point.weights
        self.point = self.likelihood.evaluate(weights, nuisance)
        self.precision = torch.where(changed, 1 / (weights**2 + _OPEN), self.precision)
        self.pull, self.odds = self.pull.masked_fill(changed, 0), self.odds.masked_fill(changed, 0)
        self.converged = False

    def run(self, rounds: int, at_least: int = 1) -> None:
        """Take up to ``rounds`` rounds, until the edges rest."""
        with progress(rounds, "network") as bar:
            for done in range(rounds):
                if self.converged and done >= at_least:
                    break
                before, weights = self.odds.sigmoid(), self.point.weights
                self._round(before)
                real = self.odds.sigmoid()
                self.history.append((self.point.loss, float(real.sum())))
                moved = (self.point.weights - weights).abs() * real
                self.converged = bool(
                    (real - before).abs().sum() < _TOLERANCE * (real.sum() + 50)
                    and moved.sum() < _TOLERANCE * ((weights.abs() * real).sum() + 0.1)
                )
                bar.update()

    def verdict(self) -> tuple[Tensor, Tensor]:
        """Give each edge's weight and final log-odds. Those outside the working set are judged one at a time.

        Real responses bend, which leaves a small remainder beside every path through another gene. An edge
        must stand out from that as well as from the noise.
        """
        weights, inside = self.point.weights, self.precision > 0
        slope, curvature = self.likelihood.slopes(self.point)[1], self.likelihood.expand(self.point)[0]
        estimate, variance = self.estimate.where(inside, slope / curvature), self.variance.where(inside, 1 / curvature)
        paths = weights**2 @ weights**2
        spike = self.likelihood.negligible**2 + (_DOUBT * variance).clamp(BEND**2 * paths, _MOST_BEND**2 * paths)
        odds = torch.full_like(weights, -torch.inf)
        for chunk in torch.stack(_best(estimate**2 / variance, self.allowed, _MAX_JUDGED)).split(2**14, 1):
            edges, counted = tuple(chunk), self.odds[tuple(chunk)].sigmoid()
            odds[edges] = self.prior.posterior(edges[0], estimate[edges], variance[edges], spike[edges], counted).odds
        return weights.where((self.odds > 0) & (weights != 0), estimate), odds

    def _round(self, real: Tensor) -> None:
        likelihood = self.likelihood
        point = likelihood.adapt(self.point)
        singly, information = likelihood.expand(point)
        sites = self._working_set(likelihood.slopes(point)[1], singly, likelihood.hunches(point), real)
        edges, curvature = sites.edges, Curvature(information(*sites.edges), sites, self.damping, likelihood.drag)
        self.point, remaining, length = descend(likelihood, point, sites, curvature)
        require_finite(real.new_tensor(self.point.loss), "The network fit")
        self.damping = min(max(self.damping * (0.5 if length == 1 else 1.5 if length >= 0.4 else 4), 0.01), 3)

        # Damping acts as one more site, centred on the present weight, so it leaves the cavity too.
        weights, marginal = self.point.weights[edges], curvature.variances(likelihood, edges[0])
        variance = 1 / (1 / marginal - sites.precision - curvature.brake).clamp(min=1e-3)
        cavity = variance * ((weights + remaining) / marginal - sites.pull - curvature.brake * weights)
        belief = self.prior.posterior(edges[0], cavity, variance, likelihood.negligible**2, real[edges])
        self.prior.learn(edges[0], belief)
        precision = torch.maximum(1 / belief.variance - 1 / variance, 0.5 / (belief.mean**2 + belief.variance))
        # Variances are blended, not precisions, so that an edge can leave the spike in one round.
        precision = 1 / torch.lerp(1 / precision, 1 / sites.precision, _MEMORY)
        pull = torch.lerp(belief.mean, weights + remaining, _MEMORY) * (precision + 1 / variance) - cavity / variance
        self.precision, self.pull, self.estimate, self.variance = (
            torch.zeros_like(real).index_put_(edges, values) for values in (precision, pull, cavity, variance)
        )
        self.odds = torch.full_like(real, -torch.inf).index_put_(edges, belief.odds)

    def _working_set(self, slope: Tensor, curvature: Tensor, hunch: Tensor, real: Tensor) -> Sites:
        """Keep the edges that have a chance, and let in the most promising of the rest."""
        outside, spike = self.allowed & (self.precision == 0), self.likelihood.negligible**2
        odds, precision, n_real = self.odds.clone(), self.precision.clone(), int(real.sum())
        # The cost is cubic, so the set grows fast only while it is small or edges are still being found.
        growth = n_real - int(self.history[-2][1]) if len(self.history) > 1 else len(real)
        intake = max(300, len(real) // 3, 3 * growth // 2)

        new = _best(slope**2 / curvature, outside, intake)
        belief = self.prior.posterior(new[0], slope[new] / curvature[new], 1 / curvature[new], spike)
        odds[new], precision[new] = belief.odds, 1 / (belief.mean**2 + belief.variance).clamp(min=spike)
        if len(self.history) < _HUNCH_ROUNDS:
            new = _best(hunch, outside & (hunch > 2 * math.log(len(real)) ** 0.5 - 1), intake)
            odds[new], precision[new] = odds[new].clamp(min=0), precision[new].clamp(min=1, max=10)
        # The reverse of an edge explains the same co-variation, so it has no slope and must be asked in.
        rivals = _best(-self.odds.T, self.allowed & (real.T > 0.5), intake)
        odds[rivals] = odds[rivals].clamp(min=-3)

        edges = _best(odds, odds > _HOPELESS, min(n_real + 2 * intake, MAX_EDGES))
        return Sites(edges, precision[edges].where(precision[edges] > 0, 1 / spike), self.pull[edges])


def _best(score: Tensor, among: Tensor, count: int) -> Edges:
    """Give the rows and columns of the highest scores among some entries."""
    rows, columns = among.nonzero(as_tuple=True)
    top = score[rows, columns].topk(min(count, len(rows))).indices
    return rows[top], columns[top]
