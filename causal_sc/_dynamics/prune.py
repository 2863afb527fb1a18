"""Explaining away: how much of a pair's evidence is left once other explanations have had their say."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from causal_sc._stats.regression import inverse

from .pairs import place_in_group

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .field import Field
    from .pairs import Pairs

MAX_RIVALS = 24
MEDIATORS = 3
ECHO = 0.5  # a pair this much weaker than its source's best may be an echo of that one
SINKS_AT_ONCE = 256


@dataclass(frozen=True)
class _Regressions:
    """One regression for each of ``sinks``. A regressor is coded as ``lag * genes + gene``, and -1 pads.

    ``given`` are always in it. ``twins`` are the ``rivals``' genes in the cell itself, or have no columns.
    """

    sinks: NDArray[np.intp]
    rivals: NDArray[np.intp]
    twins: NDArray[np.intp]
    given: NDArray[np.intp]


def surviving_share(field: Field, pairs: Pairs, *, discount: bool) -> NDArray[np.float32]:
    """Give the share of each pair's z that is left in a joint regression. Pairs come strongest first.

    With a sink's sources regressed on together, a bystander that only resembles a true source, or acts through
    one, loses its evidence. The source's strongest sink enters too, in the same cell: when it rises, normalising
    by depth lowers every other gene. Past ``MAX_RIVALS`` for a sink, weaker pairs keep nothing.
    """
    p, share = field.here.shape[1], np.zeros(len(pairs.z), np.float32)
    sinks, row = np.unique(pairs.sink, return_inverse=True)
    place = place_in_group(row)
    _, best, of_source = np.unique(pairs.source, return_index=True, return_inverse=True)
    lead = pairs[best[of_source]]
    mediator = np.where(np.abs(pairs.weight) < ECHO * np.abs(lead.weight), lead.sink, -1)
    own_lags = np.arange(1, field.n_lags + 1)
    for first in range(0, len(sinks), SINKS_AT_ONCE):
        these = sinks[first : first + SINKS_AT_ONCE]
        own = np.flatnonzero((row >= first) & (row < first + SINKS_AT_ONCE) & (place < MAX_RIVALS))
        at = row[own] - first, place[own]
        rivals, mediators = np.full((2, len(these), at[1].max() + 1), -1)
        rivals[at], mediators[at] = (pairs.lag * p + pairs.source)[own], mediator[own]
        twins = rivals % p if discount else rivals[:, :0]
        given = np.hstack([own_lags * p + these[:, None], mediators[:, :MEDIATORS]])
        share[own] = _shares(field, _Regressions(these, rivals, twins, given)).cpu().numpy()[at]
    return share


def _shares(field: Field, model: _Regressions) -> Tensor:
    groups, n_rivals = np.hstack([model.rivals, model.twins, model.given]), model.rivals.shape[1]
    codes, index = np.unique(np.where(groups < 0, groups.max(), groups), return_inverse=True)
    lags, genes = np.divmod(codes, field.here.shape[1])
    x = torch.cat([_regressors(field, field.tensor(genes[lags == lag]), lag) for lag in np.unique(lags)], 1)
    n_curves, x = x.shape[2], x.flatten(1)
    columns = field.tensor(index.reshape(groups.shape)[..., None] * n_curves + np.arange(n_curves)).flatten(1)
    gram = (x.T @ x / field.n)[columns[..., None], columns[:, None]]
    sinks = field.tensor(model.sinks)
    whole, scanned = (
        (y.T @ x / field.n).gather(1, columns).view(*groups.shape, n_curves)
        for y in (field.adjusted(sinks), field.here[:, sinks])
    )
    active = field.tensor(np.hstack([model.rivals >= 0, np.zeros_like(model.twins, bool), model.given >= 0]))
    left = _eliminate(gram, whole, active, n_rivals, field.n**-0.5 if model.twins.size else None)
    # A noisy rival removes only part of what it explains. A ratio of squares, applied to z, counts the loss twice.
    return (left / scanned[:, :n_rivals].square().sum(2).clamp_min(1e-12)).clamp(0, 1)


def _regressors(field: Field, genes: Tensor, lag: int) -> Tensor:
    """Give cells by genes by curves. Lag 0 is the gene in the cell itself, as a straight line only."""
    if lag:
        return torch.stack(field.exposures(genes, lag), 2)
    return torch.nn.functional.pad(field.adjusted(genes)[..., None], (0, 1))


def _wald(gram: Tensor, cross: Tensor, active: Tensor) -> Tensor:
    """Give each active group's squared partial correlation given the others. ``cross`` is sinks, groups, curves."""
    sinks, groups, n_curves = cross.shape
    on = active.repeat_interleave(n_curves, 1).to(gram.dtype)
    precision = inverse(gram * on[:, None] * on[..., None])
    cross = cross.flatten(1) * on
    beta = (precision @ cross[..., None]).view(sinks, groups, n_curves, 1)
    blocks = precision.view(sinks, groups, n_curves, groups, n_curves).diagonal(dim1=1, dim2=3).permute(0, 3, 1, 2)
    unexplained = 1 - (beta.flatten(1) * cross).sum(1, keepdim=True)
    return (beta * (inverse(blocks, 0) @ beta)).sum((2, 3)) / unexplained.clamp_min(1e-3)


def _eliminate(gram: Tensor, cross: Tensor, active: Tensor, n_rivals: int, noise: float | None) -> Tensor:
    """Drop each sink's weakest rival in turn, and give what each explained when it went.

    With ``noise``, group ``n_rivals + k`` is rival k's gene in the cell itself. A gene that says as much now as
    it did before marks a shared state, so what it says now beyond ``noise`` is subtracted, as in mTE.
    """
    left = torch.zeros_like(cross[:, :n_rivals, 0])
    for _ in range(n_rivals):
        wald = _wald(gram, cross, active)
        explained, weakest = torch.where(active[:, :n_rivals], wald[:, :n_rivals], torch.inf).min(1, keepdim=True)
        if noise is not None:
            twin = torch.zeros_like(active).scatter_(1, weakest + n_rivals, True)
            joint = _wald(gram, cross, active | twin)
            now = (joint.gather(1, weakest + n_rivals).sqrt() - noise).clamp_min(0)
            explained = torch.minimum(explained, (joint.gather(1, weakest).sqrt() - now).clamp_min(0).square())
        left.scatter_add_(1, weakest, explained.nan_to_num(0, 0))
        active = active.scatter(1, weakest, False)
    return left
