"""What is believed of an edge before its target's shifts are seen, learned from the screen by empirical Bayes.

Source i acts on a gene at the rate ``r_i``, which is learned from its other targets. If the two genes co-vary with
z value ``z``, an edge in either direction is ``lambda = exp(a + b log(1 + z^2))`` times likelier. With ``m`` the
posterior odds that the shifts alone give the reverse edge, which would explain the link away::

    prior odds of i -> j = r_i lambda (1 + m) / (1 + lambda m)

A weight is drawn from ``N(0, tau^2)`` or, at a learned share of links of strength c, from a narrow slab at ``beta c``.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.functional import softplus

from .covariation import Links
from .noise import OUTLIER

if TYPE_CHECKING:
    from .experiments import Experiments

NEVER = -60.0  # the log-odds of an edge that may not exist
SUGGESTIVE = 2.0  # the z value from which a link, or a perturbation's shift, points to an edge
CONFIRMED = 0.2  # links are trusted from this share; a half is what a screen shows in which every link is an edge
_HUB_SHRINKAGE = 2.0  # edges' worth of belief that a source has the usual number of targets
_CURVE, _CURVE_PRECISION = (-1.0, 1.0), (0.25, 1.0)  # the Gaussian prior of a and b
_SLABS = [1.2**k for k in range(-2, 16)], [0.25, 0.35, 0.5, 0.7], [0.1, 0.3, 0.5, 0.7, 0.9, 0.97]  # beta, width, share


def confirmed_share(links: Links, own_z: Tensor, tested: Tensor) -> float:
    """Give the share of a typical perturbed gene's clear links along which its perturbation is seen to act.

    Typical is the median or, if larger, the mean without the two best, which may be the hubs of one pathway.
    """
    weight = (links.z.square() - OUTLIER**2).clamp(min=0)
    share = (weight * (own_z * links.strength.sign() > SUGGESTIVE)).sum(1) / weight.sum(1)
    share = share[tested & weight.any(1)].sort().values
    return float(share.quantile(0.5).maximum(share[:-2].mean().nan_to_num())) if len(share) else 0.0


class EdgePrior:
    """Matrices are sources by nodes. The first sources are the core genes, whose links are known."""

    def __init__(self, data: Experiments, allowed: Tensor, links: Links | None) -> None:
        self.links = links or Links(*data.shift.new_zeros(2, 0, 0))
        size = len(self.links.z)
        self.allowed, self._tested, self._core, self._columns = (
            allowed,
            data.tested[:, None],
            slice(size),
            data.sources[:size],
        )
        known = self._block(allowed & self._tested)
        self._pairs = (known | known.T).nonzero(as_tuple=True)
        self._options = (allowed & self._tested).sum()
        self._factor = torch.zeros_like(self.links.z)  # log Bayes factors of the core's edges
        self._own, self._n_found = data.shift.new_zeros(allowed.shape), data.shift.new_zeros(())
        self._curve = data.shift.new_tensor(_CURVE)
        self.tau, self._beta, self._width, self._share = data.shift.new_tensor([0.5, 3.0, 0.7, 0.5])

    def _block(self, matrix: Tensor) -> Tensor:
        return matrix[self._core][:, self._columns]

    def _in_place(self, block: Tensor, others: Tensor) -> Tensor:
        others[self._core, self._columns] = block
        return others

    def linked(self) -> Tensor:
        """Mark the pairs that co-vary."""
        return self._in_place(self.links.z > SUGGESTIVE, torch.zeros_like(self.allowed))

    def _rates(self, *, hubs: bool = True) -> Tensor:
        """Give log-odds from a gamma-Poisson model of each source's number of targets, leaving each edge out."""
        overall = ((self._n_found + 1) / (self._options + self._own.shape[1])).clamp(max=0.5)
        others = self._own.sum(1, keepdim=True) - self._own
        own = (others + _HUB_SHRINKAGE) / (self.allowed.sum(1, keepdim=True) + _HUB_SHRINKAGE / overall)
        return own.where(self._tested & hubs, overall).clamp(max=0.5).logit().masked_fill_(~self.allowed, NEVER)

    def log_odds(self, *, hubs: bool = True) -> Tensor:
        """Give the prior log-odds of every edge. Without ``hubs``, all sources have one rate."""
        odds = self._rates(hubs=hubs)
        rate, lift = self._block(odds), self._curve[0] + self._curve[1] * self.links.z.square().log1p()
        reverse = (rate + self._factor).where(rate > NEVER, NEVER).T
        odds = self._in_place(rate + lift + softplus(reverse) - softplus(lift + reverse), odds)
        return odds.masked_fill_(~self.allowed, NEVER)

    def slabs(self) -> tuple[Tensor, Tensor]:
        """Give the mean of each weight's prior, and its width over ``tau``.

        A source that was not perturbed has only the weight that its link shows, so it cannot stand in for any other.
        """
        narrow = (self.links.z > SUGGESTIVE) & ~self._tested[self._core]
        centre = self._beta * self.links.strength * narrow
        width = (self._width * centre.abs() / self.tau).clamp(0.05, 1).where(narrow, 1)
        return self._in_place(centre, torch.zeros_like(self._own)), self._in_place(width, torch.ones_like(self._own))

    def refine(self, estimate: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """Swap the wide slab, under which these posteriors were found, for the mixture that also uses the links.

        Gives the change in the log-odds, and the weight's new posterior mean.
        """
        wide, spread = self._block(estimate), self._block(variance)
        centre = self._beta * self.links.strength
        narrow = (self._width * centre).square() + 1e-8
        pull, information = wide / spread, (1 / spread - 1 / self.tau**2).clamp(min=0)
        near = centre + narrow * (pull - information * centre) / (1 + information * narrow)
        ratio = (
            pull * near - (information * near**2 + (near - centre) ** 2 / narrow + (information * narrow).log1p()) / 2
        )
        share = self._share
        ratio = ratio - (pull * wide + (spread / self.tau**2).log()) / 2 + share.log()
        linked = (self.links.z > SUGGESTIVE) & self._tested[self._core]
        mixed = torch.logaddexp(ratio, (1 - share).log())
        mean = wide.lerp(near, (ratio - mixed).exp().where(linked, 0))
        return self._in_place(mixed.where(linked, 0), torch.zeros_like(estimate)), self._in_place(
            mean, estimate.clone()
        )

    def learn(self, factor: Tensor, probability: Tensor, estimate: Tensor, variance: Tensor, own_z: Tensor) -> None:
        """Take an EM step from each edge's log Bayes factor, probability and posterior under the wide slab.

        Only perturbed sources teach the prior, and a source's rate counts only what its own perturbation shows.
        """
        found = probability * self._tested
        self._factor, self._n_found = self._block(factor), found.sum()
        self._own = found * (own_z * estimate.sign() > SUGGESTIVE)
        sure = found * (2 - 2 * OUTLIER**2 * variance / (estimate**2 + 1e-12)).clamp(0, 1)
        if len(self.links.z):
            self._fit_curve()
            self._fit_slab(*map(self._block, (sure, estimate, variance)))
        self.tau = (((sure * (estimate**2 + variance)).sum() + 0.25) / (sure.sum() + 1)).sqrt()

    def _fit_curve(self) -> None:
        """Fit ``a`` and ``b`` by EM, with a logistic regression of whether a pair has an edge on its link."""
        rate, factor = self._block(self._rates()), self._factor * self._tested[self._core]
        before, after = (_either(part[self._pairs], part.T[self._pairs]) for part in (rate, rate + factor))
        feature = self.links.z[self._pairs].square().log1p()
        design, start = torch.stack([torch.ones_like(feature), feature]), rate.new_tensor(_CURVE)
        stiffness = 2 * rate.new_tensor(_CURVE_PRECISION)  # each pair is listed twice
        for _ in range(8):
            lift = self._curve @ design
            expected, found = (lift + before).sigmoid(), (lift + after).sigmoid()
            information = design * (expected * (1 - expected)) @ design.T + stiffness.diag()
            step = torch.linalg.solve(information, design @ (found - expected) - stiffness * (self._curve - start))
            self._curve = self._curve + step / step.abs().max().clamp(min=1)

    def _fit_slab(self, sure: Tensor, estimate: Tensor, variance: Tensor) -> None:
        """Give the narrow slab its posterior mean on a grid, from the edges that are clear."""
        at = ((sure > 0.01) & (self.links.z > SUGGESTIVE)).nonzero(as_tuple=True)
        strength, weight, noise = self.links.strength[at], estimate[at], variance[at]
        grid = torch.cartesian_prod(*map(noise.new_tensor, _SLABS))
        beta, width, share = grid.T[:, :, None]
        spread = (width * beta * strength) ** 2 + noise
        ratio = (weight**2 / self.tau**2 - (weight - beta * strength) ** 2 / spread + (self.tau**2 / spread).log()) / 2
        fit = torch.logaddexp(ratio + share.log(), (1 - share).log()) @ sure[at] - beta[:, 0].log()
        self._beta, self._width, self._share = fit.softmax(0) @ grid


def _either(one: Tensor, other: Tensor) -> Tensor:
    """Give the log-odds of at least one of two independent events."""
    return torch.stack([one, other, one + other]).logsumexp(0)
