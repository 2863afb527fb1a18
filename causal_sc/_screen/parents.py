"""One round of choosing every node's parents: weighted regressions of its shifts on the regulators' activities."""

from __future__ import annotations

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from causal_sc._runtime import precise

from .model import MAX_GAIN
from .search import select

MAX_CANDIDATES, SPARE_CANDIDATES = 64, 8
_BLOCK = 2**23  # values in the regressors of the nodes that are fitted together


@dataclass(frozen=True)
class Regressors:
    """Experiments by sources unless stated."""

    activity: Tensor
    passive: Tensor  # whether the source is not targeted
    level: Tensor  # experiments: the column of the intercept
    slab: Tensor  # the prior standard deviation of a weight


@dataclass(frozen=True)
class Responses:
    """The last axis is the nodes, and the first the experiments or the sources."""

    shift: Tensor
    noise: Tensor  # infinite where the node is targeted
    misfit: Tensor  # the variance that comes of slopes that vary
    activity: Tensor  # the node's own, if it is a source
    anchor: Tensor  # the prior precision of the intercept
    prior: Tensor  # log-odds of each edge
    centre: Tensor  # the prior mean of its weight
    width: Tensor  # and the standard deviation, over that of the common slab
    eligible: Tensor  # whether it may be chosen
    start: Tensor  # the present parents
    weights: Tensor  # and their weights
    reach: Tensor  # the node's total effect on each source
    moved: Tensor  # whether the source's own perturbation moved the node


@dataclass(frozen=True)
class Regressions:
    """Sources by nodes unless stated. An edge's figures are those that it has beside the node's other parents."""

    chosen: Tensor
    estimate: Tensor
    variance: Tensor
    odds: Tensor
    rival: Tensor  # the source that is likeliest to belong in the place of a chosen one
    rivalry: Tensor  # the probability that it does
    residual: Tensor  # experiments x nodes
    intercept: Tensor  # nodes
    misfit: Tensor  # experiments x nodes: as it was used


def regress(x: Regressors, y: Responses) -> Regressions:
    """Fit the nodes in blocks."""
    count = int(y.start.sum(0).max())
    size = min(count + SPARE_CANDIDATES, MAX_CANDIDATES, len(y.start))
    step = max(_BLOCK // (len(x.level) * size), 1)
    blocks = zip(*(getattr(y, field.name).split(step, -1) for field in fields(y)), strict=True)
    parts = [_Block(x, Responses(*block), max(count, 1)).fit(size) for block in blocks]
    return Regressions(*(torch.cat([getattr(part, field.name) for part in parts], -1) for field in fields(Regressions)))


class _Block:
    """Weights are in units of the slab here. A pool is nodes by candidates."""

    def __init__(self, x: Regressors, y: Responses, count: int) -> None:
        self.x, self.y, self.columns = x, y, (x.activity * x.slab).T.contiguous()
        self.parents = y.start.T.float().topk(count).indices
        # A slab other than the standard normal adds to the normal equations, and changes the odds by a constant.
        self.stiffness, self.pull = y.width**-2 - 1, y.centre / x.slab / y.width**2
        self.prior = y.prior - self.pull * y.centre / x.slab / 2 - y.width.log()
        self.misfit = y.misfit * self._share_from_outside()
        self.precision = 1 / (y.noise + self.misfit)
        self.weighted = self.precision * x.level[:, None]
        self.total = self.weighted.sum(0) + y.anchor
        sums = self.columns @ self.weighted
        self.information = (self.columns.square() @ self.precision - sums.square() / self.total).clamp(min=0) + 1
        self.information += self.stiffness

    def _without_feedback(self, pool: Tensor, where: Tensor) -> Tensor:
        """Give the candidates' activities, less the part of them that is the node's own shift coming back."""
        picked = self.columns[pool]
        if not self.y.activity.any():
            return picked
        reach = self.x.slab * (self.y.reach * where).T.gather(1, pool)
        back = reach[:, :, None] * self.y.activity.T[:, None] * self.x.passive.T.contiguous()[pool]
        return (picked - back).clamp_(picked.clamp(max=0), picked.clamp(min=0))

    def _share_from_outside(self) -> Tensor:
        """Give the share of the misfit that counts: a loop can amplify a shift, but cannot start one."""
        y = self.y
        weight = (y.weights * y.start).T.gather(1, self.parents).square()[:, None]
        gain = (y.weights * y.reach).sum(0).clamp(0, MAX_GAIN)
        outside = weight @ self._without_feedback(self.parents, y.start).square()
        whole = weight @ self.columns[self.parents].square()
        return ((outside[:, 0].T / (1 - gain) ** 2 + 1e-12) / (whole[:, 0].T + 1e-12)).clamp(max=1)

    def _centred(self, residual: Tensor) -> tuple[Tensor, Tensor]:
        intercept = (self.weighted * residual).sum(0) / self.total
        return residual - self.x.level[:, None] * intercept, intercept

    def _one_more(self, residual: Tensor) -> tuple[Tensor, Tensor]:
        """Give the weight and the log-odds of adding each source, with the other weights held."""
        score = self.columns @ (self.precision * self._centred(residual)[0]) + self.pull
        return score / self.information, self.prior + (score.square() / self.information - self.information.log()) / 2

    def _equations(self, pool: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        # A node's child follows it, and so predicts it. Unless its own perturbation acts back, that is no evidence.
        picked = self._without_feedback(pool, ~self.y.moved)
        scaled = picked * self.precision.T.contiguous()[:, None]
        sums = scaled @ self.x.level
        gram = scaled @ picked.mT - sums[:, :, None] * sums[:, None] / self.total[:, None, None]
        cross = scaled @ self._centred(self.y.shift)[0].T.contiguous()[:, :, None]
        gram += self.stiffness.T.gather(1, pool).diag_embed()
        return picked, precise(gram), precise(cross[:, :, 0] + self.pull.T.gather(1, pool))

    def _left(self, picked: Tensor, weight: Tensor) -> Tensor:
        return self.y.shift - (weight.to(picked)[:, None] @ picked)[:, 0].T

    def _candidates(self, size: int) -> Tensor:
        """Take the present parents, the best to go beside them, and the best to go in their place."""
        picked, gram, cross = self._equations(self.parents)
        held = self.y.start.T.gather(1, self.parents).to(gram)
        gram = gram * held[:, None] * held[:, :, None] + torch.ones_like(held).diag_embed()
        weight = torch.linalg.solve(gram, cross * held)
        beside = self._one_more(self._left(picked, weight))[1].masked_fill_(~self.y.eligible, -1e30)
        beside.masked_fill_(self.y.start, torch.inf)
        first = beside.topk(max(size - SPARE_CANDIDATES // 2, min(self.parents.shape[1], size)), 0).indices
        instead = self._one_more(self.y.shift)[1].masked_fill_(~self.y.eligible, -1e30)
        return instead.scatter_(0, first, torch.inf).T.topk(size).indices

    def fit(self, size: int) -> Regressions:
        """Search among ``size`` candidates a node."""
        y, pool = self.y, self._candidates(size)
        picked, gram, cross = self._equations(pool)
        prior = self.prior.masked_fill(~y.eligible, -1e12).T.gather(1, pool).to(gram)
        found = select(gram, cross, prior, y.start.T.gather(1, pool).to(gram.device))
        residual = self._left(picked, found.weight * found.chosen)
        estimate, odds = self._one_more(residual)
        rivalry, rival = found.stand_in.max(2)

        def over(values: Tensor, others: Tensor) -> Tensor:
            return others.scatter(0, pool.T, values.T.to(others))

        return Regressions(
            over(found.chosen, torch.zeros_like(y.start)),
            over(found.weight, estimate) * self.x.slab,
            over(found.variance, 1 / self.information) * self.x.slab**2,
            over(found.odds, odds.clamp(max=0)).where(y.eligible, odds.minimum(y.prior)),
            over(pool.gather(1, rival.to(pool.device)), torch.zeros_like(y.start, dtype=torch.int32)),
            over(rivalry, torch.zeros_like(odds)),
            *self._centred(residual),
            self.misfit,
        )
