"""Explaining away: how much of a pair's evidence is left once the sink's other sources are known."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csgraph
from torch import Tensor

from .algebra import inverse, unit, without

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .calls import Pairs
    from .field import Field

MAX_RIVALS = 24
SINKS_AT_ONCE = 256


def _regressors(field: Field, genes: Tensor, lag: int) -> Tensor:
    """Give cells by genes by curves. Lag 0 is the gene in the cell itself, as a straight line only."""
    if lag:
        return torch.stack(field.exposures(genes, lag), 2)
    return torch.nn.functional.pad(unit(without(field.level[:, genes], field.nuisance))[..., None], (0, 2))


def _wald(gram: Tensor, cross: Tensor, active: Tensor) -> Tensor:
    """Give each active group's squared partial correlation given the others. ``cross`` is sinks, groups, curves."""
    sinks, groups, curves = cross.shape
    on = active.repeat_interleave(curves, 1).to(gram.dtype)
    precision = inverse(gram * on[:, None] * on[..., None])
    cross = cross.flatten(1) * on
    beta = (precision @ cross[..., None]).view(sinks, groups, curves, 1)
    blocks = precision.view(sinks, groups, curves, groups, curves).diagonal(dim1=1, dim2=3).permute(0, 3, 1, 2)
    unexplained = 1 - (beta.flatten(1) * cross).sum(1, keepdim=True)
    return (beta * (inverse(blocks, 0) @ beta)).sum((2, 3)) / unexplained.clamp_min(1e-3)


def _eliminate(gram: Tensor, cross: Tensor, active: Tensor, n_rivals: int, *, twins: bool) -> Tensor:
    """Drop each sink's weakest rival in turn, and give what each explained when it went.

    With ``twins``, group ``n_rivals + k`` is rival k's gene in the cell itself. A gene that says as much now
    as it did before marks a shared state, and keeps nothing: its mTE is not positive.
    """
    left = torch.zeros_like(cross[:, :n_rivals, 0])
    for _ in range(n_rivals):
        wald = _wald(gram, cross, active)
        explained, weakest = torch.where(active[:, :n_rivals], wald[:, :n_rivals], torch.inf).min(1, keepdim=True)
        if twins:
            twin = torch.zeros_like(active).scatter_(1, weakest + n_rivals, True)
            joint = _wald(gram, cross, active | twin)
            explained = explained * (joint.gather(1, weakest) > joint.gather(1, weakest + n_rivals))
        left.scatter_add_(1, weakest, explained.nan_to_num(0, 0))
        active = active.scatter(1, weakest, False)
    return left


def surviving_share(
    field: Field, source: NDArray[np.intp], sink: NDArray[np.intp], lag: NDArray[np.intp], *, discount: bool
) -> NDArray[np.float32]:
    """Give the share of each pair's z that its rivals leave. Pairs come strongest first.

    A sink's sources are regressed on together, so that a bystander which only resembles a true source, or acts
    through one, loses its evidence. Past ``MAX_RIVALS`` for a sink, weaker pairs keep nothing.
    """
    share = np.zeros(len(source), np.float32)
    sinks, row = np.unique(sink, return_inverse=True)
    order = np.argsort(row, kind="stable")
    place = np.empty_like(order)
    place[order] = np.arange(len(row)) - np.searchsorted(row[order], row[order])
    for first in range(0, len(sinks), SINKS_AT_ONCE):
        pairs = np.flatnonzero((row >= first) & (row < first + SINKS_AT_ONCE) & (place < MAX_RIVALS))
        at = row[pairs] - first, place[pairs]
        # A group is one gene at one lag, coded as lag * genes + gene; -1 pads.
        p, these = field.here.shape[1], sinks[first : first + SINKS_AT_ONCE]
        rivals = np.full((len(these), at[1].max() + 1), -1)
        rivals[at] = lag[pairs] * p + source[pairs]
        twins = discount and field.kind == "track"
        given = np.arange(1, field.n_lags * (field.kind == "track") + 1) * p + these[:, None]  # the sink's own past
        groups = np.hstack([rivals, rivals % p if twins else rivals[:, :0], given])
        active = groups >= 0
        active[:, rivals.shape[1] : groups.shape[1] - given.shape[1]] = False
        share[pairs] = _shares(field, these, groups, active, rivals.shape[1], twins=twins).cpu().numpy()[at]
    return share


def _shares(
    field: Field, sinks: NDArray[np.intp], groups: NDArray[np.intp], active: NDArray[np.bool_], n_rivals: int, *, twins: bool
) -> Tensor:
    def tensor(array: NDArray[np.generic]) -> Tensor:
        return torch.as_tensor(array, device=field.device)

    codes, index = np.unique(np.where(groups < 0, groups.max(), groups), return_inverse=True)
    lags, genes = np.divmod(codes, field.here.shape[1])
    x = torch.cat([_regressors(field, tensor(genes[lags == lag]), lag) for lag in np.unique(lags)], 1)
    curves, x = x.shape[2], x.flatten(1)
    columns = (tensor(index.reshape(groups.shape))[..., None] * curves + tensor(np.arange(curves))).flatten(1)
    gram = (x.T @ x / field.n)[columns[..., None], columns[:, None]]
    whole, scanned = (
        (y.T @ x / field.n).gather(1, columns).view(*groups.shape, curves)
        for y in (field.adjusted(tensor(sinks)), field.here[:, tensor(sinks)])
    )
    left = _eliminate(gram, whole, tensor(active), n_rivals, twins=twins)
    return (left / scanned[:, :n_rivals].square().sum(2).clamp_min(1e-12)).clamp(0, 1).sqrt()


def skips_a_step(closeness: Tensor, source: Tensor, sink: Tensor, certain: Tensor) -> Tensor:
    """Mark the pairs along a flow that have a gene between them, tied to both by ``certain`` pairs.

    Genes on one trajectory are functions of each other, so regression cannot single out a parent. What can be
    told is their order, and the pairs of nearest genes say it most briefly.
    """
    tie = torch.zeros_like(closeness)
    tie[source[certain], sink[certain]] = closeness[source[certain], sink[certain]]
    tie = torch.maximum(tie, tie.T)
    detour = [torch.minimum(tie[a], tie[b]).amax(1) for a, b in torch.stack([source, sink]).split(4096, 1)]
    return torch.cat(detour) > closeness[source, sink]


def same_wave(pairs: Pairs, certain: NDArray[np.bool_], n_genes: int) -> NDArray[np.bool_]:
    """Mark opposing pairs along a flow that a chain of ``certain`` rising pairs already puts in order.

    An early gene fades while a late one rises. That is the wave moving on, not the late gene repressing.
    """
    rising = pairs.directed & (pairs.weight > 0)
    chain = rising & certain
    links = sparse.csr_array((np.ones(chain.sum()), (pairs.source[chain], pairs.sink[chain])), (n_genes, n_genes))
    genes, ends = np.unique(np.stack([pairs.source, pairs.sink]), return_inverse=True)
    reached = np.isfinite(csgraph.shortest_path(links[genes][:, genes], "D", unweighted=True))
    return ~rising & (reached | reached.T)[ends[0], ends[1]]
