"""Which few regulators each target has: a sum of single effects (Wang, Sarkar, Carbonetto and Stephens 2020).

Each effect is a probability over all terms, so regulators that the data cannot tell apart share it. The prior is
learned across the targets: a gene that regulates many is the likelier regulator of one more.
"""

from __future__ import annotations

import torch
from torch import Tensor

N_EFFECTS = 5
N_TERMS = 12  # among which one effect is shared
PRIOR_VARIANCE = 0.1  # of an effect, in units of the target's variance
HUB_POWER = 0.25
PRIOR_TARGETS = 1.0  # what a regulator's count of targets starts from


class Parents:
    """Targets by terms, where the terms are ``len(shapes)`` blocks of one column for each source.

    ``gram`` and ``cross`` are the terms' second moments with each other and with the targets. Each target's ``own``
    term, given by its moments with the others, is always in the model. ``shapes`` are the blocks' prior shares.
    ``log_odds`` is what other evidence adds to the log odds of a rising effect, and takes from those of a falling one.
    """

    def __init__(
        self, gram: Tensor, cross: Tensor, own: Tensor | None, allowed: Tensor, shapes: Tensor, log_odds: Tensor | None
    ) -> None:
        self._gram, self._own, self._allowed, self._shapes, self._log_odds = gram, own, allowed, shapes, log_odds
        self._size = (gram.diagonal() - (0 if own is None else own.square())).clamp_min(1e-4)
        self._cross, self._left = cross, cross.clone()
        nothing = cross.new_zeros((len(cross), min(N_TERMS, len(gram))))
        self._effects = [(nothing.long(), nothing)] * N_EFFECTS
        self._prior = allowed.to(cross) * len(allowed) / allowed.shape[1]
        self._variance = cross.new_ones((len(cross), 1))
        self.probability = torch.zeros_like(self._prior)

    def effect(self) -> Tensor:
        """Give the posterior mean of each term's coefficient."""
        terms, means = (torch.cat(parts, 1) for parts in zip(*self._effects, strict=True))
        return torch.zeros_like(self._cross).scatter_add_(1, terms, means)

    def ranking(self) -> Tensor:
        """Give each source's correlation with what the other terms leave of the target, favouring the hubs a little.

        Unlike the probabilities, it neither stops at 1 nor vanishes for a weak effect. Its sign is that of the trend.
        """
        alone = self._by_block((self._left + self.effect() * self._size) / self._size.sqrt())
        alone *= (self._shapes / self._shapes.max()).sqrt()[:, None]
        return alone.abs().amax(1).copysign(alone[:, 0]) * (self._prior / self._prior.max()) ** HUB_POWER

    def sweep(self, n_cells: Tensor) -> None:
        """Update each effect in turn, then the residual variance and the prior. ``n_cells`` is the effective number.

        With ``s = 1 / (1 + PRIOR_VARIANCE x'x n / variance)``, a term's log odds are its prior's plus
        ``log(s) / 2 + (1 - s) z^2 / 2``, and its posterior mean is ``(1 - s) x'r / x'x``.
        """
        precision = n_cells / self._variance
        shrink = 1 / (1 + PRIOR_VARIANCE * precision * self._size)
        chance = self._prior / len(self._prior) / N_EFFECTS
        prior = chance / (1 - chance.sum(1, keepdim=True)).clamp_min(1 / N_EFFECTS)
        start = (prior[:, None] * self._shapes[:, None]).flatten(1).log_().add_(shrink.log(), alpha=0.5)
        gain, absent = (1 - shrink) / self._size, torch.ones_like(self._prior)
        steepness = gain * precision / 2
        for at in range(N_EFFECTS):
            left = self._left.add_(self._explained(*self._effects[at]))
            # The log Bayes factor of Wakefield (2009), against no effect at all.
            odds = torch.addcmul(start, left.square(), steepness)
            if self._log_odds is not None:
                self._by_block(odds).add_((self._log_odds * self._by_block(left)[:, 0].sign())[:, None])
            odds, terms = odds.topk(self._effects[at][0].shape[1])
            share = torch.nn.functional.pad(odds, (0, 1)).softmax(1)[:, :-1]
            share *= share > 1e-12  # smaller numbers would underflow, which is slow
            absent *= 1 - torch.zeros_like(absent).scatter_add_(1, terms % absent.shape[1], share)
            self._effects[at] = terms, share * left.gather(1, terms) * gain.gather(1, terms)
            left -= self._explained(*self._effects[at])
        self._variance = (1 - (self.effect() * (self._cross + self._left)).sum(1, keepdim=True)).clamp_min(1e-3)
        self.probability = (1 - absent).clamp(0, 1) * self._allowed
        self._prior = (self.probability.sum(0) + PRIOR_TARGETS) * self._allowed

    def _explained(self, terms: Tensor, means: Tensor) -> Tensor:
        """Give the moments of one effect with every term."""
        moments = torch.nn.functional.embedding_bag(terms, self._gram, mode="sum", per_sample_weights=means)
        if self._own is None:
            return moments
        return moments.addcmul_(self._own, (self._own.gather(1, terms) * means).sum(1, keepdim=True), value=-1)

    def _by_block(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (len(self._shapes), -1))
