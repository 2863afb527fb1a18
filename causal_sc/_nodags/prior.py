"""The spike-and-slab prior on edge weights, learned from the screen itself."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

_SMALLEST, _RATIO, _COMPONENTS = 0.06, 1.6, 11  # the slab's bumps, in standard deviations of target per source
_WIDTH = 0.35  # of a bump, relative to its place
_HUB_SHRINKAGE = 1.5  # edges' worth of belief that a source has the usual number of targets


@dataclass(frozen=True)
class Belief:
    """The posterior of some edges."""

    odds: Tensor  # log-odds that the edge is real
    mean: Tensor
    variance: Tensor
    bumps: Tensor  # edges x bumps: the probability of each


class EdgePrior:
    """An edge is negligible (the spike) or real (the slab: a mixture of bumps of either sign).

    The slab's shape, and the share of each source's ``options`` that are real, are fitted by empirical Bayes.
    """

    def __init__(self, options: Tensor) -> None:
        places = _SMALLEST * _RATIO ** torch.arange(_COMPONENTS, device=options.device).to(options)
        self.places = torch.cat([places, -places])
        self.variances = (_WIDTH * self.places) ** 2
        self.shares = self.usual = torch.softmax(-0.5 * (self.places.abs() / 0.3).log() ** 2, 0)
        self.options, self.found = options, torch.zeros_like(options)

    def posterior(
        self, source: Tensor, estimate: Tensor, variance: Tensor, spike: Tensor | float, counted: Tensor | float = 0.0
    ) -> Belief:
        """Combine a Gaussian estimate of each weight with the prior, whose spike has the variance ``spike``.

        ``counted`` is what each edge itself added to its source's rate, which is no evidence for it.
        """
        overall = ((self.found.sum() + 0.05 * len(self.found) + 1) / (self.options.sum() + 2)).clamp(max=0.5)
        others = (self.found[source] - counted).clamp(min=0)
        rate = ((others + _HUB_SHRINKAGE) / (self.options[source] + _HUB_SHRINKAGE / overall)).clamp(max=0.9)

        total, gap, null = variance[:, None] + self.variances, estimate[:, None] - self.places, variance + spike
        slab = self.shares.log() - 0.5 * (gap**2 / total + total.log())
        odds = rate.logit() + slab.logsumexp(1) + 0.5 * (estimate**2 / null + null.log())

        real, give, null_give = odds.sigmoid(), self.variances / total, spike / null
        bumps, means, null_mean = real[:, None] * slab.softmax(1), self.places + give * gap, null_give * estimate
        mean = (bumps * means).sum(1) + (1 - real) * null_mean
        spread = (bumps * (give * variance[:, None] + (means - mean[:, None]) ** 2)).sum(1)
        return Belief(odds, mean, spread + (1 - real) * (null_give * variance + (null_mean - mean) ** 2), bumps)

    def learn(self, source: Tensor, belief: Belief) -> None:
        """Take one EM step on the slab's shape and on the sources' rates."""
        counts = belief.bumps.sum(0) + 10 * self.usual + 0.02
        self.shares = counts / counts.sum()
        self.found = torch.zeros_like(self.found).index_put_((source,), belief.bumps.sum(1), accumulate=True)
