"""What the link between two genes says of an edge between them.

A weight is drawn from ``N(0, tau^2)``. The link ``c`` measures the weights of both directions, with gains ``k``::

    c = beta (k_ij w_ij + k_ji w_ji) + error

The gains are right to a relative error ``rho``. Only a ``share`` of edges leaves such a trace, and a share ``epsilon``
of pairs is linked for other reasons. All four are learned, so links count for as much as they prove to be worth. The
reverse edge is summed out with what the shifts alone say of it, as in expectation propagation (Minka 2001).
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .noise import OUTLIER

if TYPE_CHECKING:
    from .covariation import Links

_GRID = [1.25**k for k in range(-8, 9)], [0.1, 0.2, 0.4, 0.7], [0.05, 0.2, 0.5, 0.8, 0.95, 0.99]  # beta, rho, share


@dataclass(frozen=True)
class Evidence:
    """What the shifts alone say of each weight: the log-likelihood ``pull w - information w^2 / 2``."""

    pull: Tensor
    information: Tensor

    def under(self, centre: Tensor | float, variance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Give the log Bayes factor of a Gaussian prior against zero, and the posterior's mean and variance."""
        ratio = 1 + self.information * variance
        mean = (centre + variance * self.pull) / ratio
        factor = (self.pull * mean + centre * (self.pull - self.information * centre) / ratio - ratio.log()) / 2
        return factor, mean, variance / ratio

    def lerp(self, other: Evidence, step: float) -> Evidence:
        """Move a ``step`` towards the other."""
        return Evidence(self.pull.lerp(other.pull, step), self.information.lerp(other.information, step))


@dataclass(frozen=True)
class Mixture:
    """The prior of each weight in the core, given its link. The first three are components by core by core."""

    log_shares: Tensor
    centres: Tensor
    variances: Tensor
    lift: Tensor  # the log Bayes factor of the link for the edge
    stray: Tensor  # the probability, without the edge, that the link has other causes than the reverse edge

    def moments(self) -> tuple[Tensor, Tensor]:
        """Give the mean and the variance."""
        shares = self.log_shares.exp()
        mean = (shares * self.centres).sum(0)
        return mean, (shares * (self.variances + (self.centres - mean) ** 2)).sum(0)

    def posterior(self, shifts: Evidence) -> tuple[Tensor, Tensor]:
        """Give the log Bayes factor of the shifts, and the posterior mean."""
        factors, means, _ = shifts.under(self.centres, self.variances)
        factor = (factors := factors + self.log_shares).logsumexp(0)
        return factor, ((factors - factor).exp() * means).sum(0)


@dataclass(frozen=True)
class Traces:
    """The four parameters."""

    beta: Tensor
    rho: Tensor
    share: Tensor
    epsilon: Tensor

    def mixture(self, links: Links, shifts: Evidence, odds: Tensor, tau: Tensor) -> Mixture:
        """Condition on the links. ``odds`` are the edges' log-odds before any data."""
        link, gain, noise, wide = links.strength, self.beta * links.gain, links.se**2, tau**2
        factor, mean, variance = shifts.under(0, wide)
        reverse = (odds + factor).sigmoid() * self.share, gain * mean, gain**2 * (variance + (self.rho * mean) ** 2)
        back, echo, spread = (part.T.contiguous() for part in reverse)
        clear, usual = links.z > OUTLIER, 1 - self.epsilon
        stray = (link.square() * clear).sum() / clear.sum().clamp(min=1) + OUTLIER**2 * noise
        # But for this edge, the link is noise, or comes of the reverse edge, or of something else.
        causes = torch.stack([(1 - back) * usual, back * usual + 1e-30, self.epsilon.expand_as(link)]).log()
        gaps = torch.stack([link, link - echo, link])
        errors = torch.stack([noise.expand_as(link), noise + spread, stray.expand_as(link)])
        without = causes + _log_normal(gaps, errors)
        absent, errors = without.logsumexp(0), errors + (self.rho * gaps) ** 2
        total = errors + gain**2 * wide
        traced = causes + _log_normal(gaps, total) + self.share.log() - absent
        shares, centres, variances = (
            torch.cat([part, traceless.expand_as(part[:1])])
            for part, traceless in [
                (traced, (1 - self.share).log()), (gain * wide * gaps / total, 0 * wide), (wide * errors / total, wide),
            ]
        )  # fmt: skip
        lift = shares.logsumexp(0)
        return Mixture(shares - lift, centres, variances, lift, (without[2] - absent).exp())

    def fitted(self, links: Links, sure: Tensor, estimate: Tensor, variance: Tensor) -> Traces:
        """Give ``beta``, ``rho`` and ``share`` their posterior means on a grid, from the edges that are ``sure``."""
        at = (sure > 0.01).nonzero(as_tuple=True)
        link, weight, noise = links.strength[at], estimate[at], links.se**2
        grid = torch.cartesian_prod(*map(noise.new_tensor, _GRID))
        beta, rho, share = grid.T[:, :, None]
        gain = beta * links.gain[at]
        traced = _log_normal(link - gain * weight, noise + gain**2 * (variance[at] + (rho * weight) ** 2))
        stray = _log_normal(link, noise + link.square().mean()) + self.epsilon.log()
        other = torch.logaddexp(_log_normal(link, noise), stray)
        fit = torch.logaddexp(traced + share.log(), other + (1 - share).log()) @ sure[at] - beta[:, 0].log() ** 2 / 2
        beta, rho, share = fit.softmax(0) @ grid
        return replace(self, beta=beta, rho=rho, share=share)


def _log_normal(gap: Tensor, variance: Tensor) -> Tensor:
    """Give the log-density of a normal, but for a constant."""
    return -(gap.square() / variance + variance.log()) / 2
