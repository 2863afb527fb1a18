"""Along a flow: which gene leads which, reduced to the pairs that are nearest in time."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csgraph
from torch import Tensor

from causal_sc._stats import tail

from .algebra import unit

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .field import Field
    from .pairs import Pairs

MIN_AGREEMENT = 0.6
CERTAIN = 0.01  # family-wise error rate of the pairs that may stand in for others
MAX_LAG = 6


def nearest_in_time(field: Field, pairs: Pairs) -> Pairs:
    """Orient ``pairs``, which list the drifting gene first, and drop those that others imply."""
    agreement = _agreement(field)
    pairs = _oriented(pairs, agreement.cpu().numpy()[pairs.source, pairs.sink])
    pairs = pairs[np.sort(pairs.couples()[0])]
    if not len(pairs.z):
        return pairs
    pairs = pairs[~_skips_a_step(field, agreement.abs(), pairs)]
    pairs = pairs[~_same_wave(pairs, len(agreement))]
    pairs = pairs[np.argsort(-np.abs(pairs.weight), kind="stable")]
    return replace(pairs, lag=_lags(field, pairs))


def _certain(pairs: Pairs, n_genes: int) -> NDArray[np.bool_]:
    return tail(pairs.z, 1) * n_genes**2 < CERTAIN


def _agreement(field: Field) -> Tensor:
    """Correlate the genes across the edges, where each cell's own noise drops out."""
    across = field.here.T @ field.neighbours.near(field.here) / field.n
    spread = across.diagonal().clamp_min(field.n**-0.5).sqrt()
    return (across + across.T) / 2 / torch.outer(spread, spread)


def _oriented(pairs: Pairs, together: NDArray[np.float32]) -> Pairs:
    """Keep the reading of each lead and lag that the genes' agreement supports.

    "a raises b" and "b lowers a" trace the same loop. They differ in whether the two genes go ``together`` or
    oppose each other, so a pair that does neither has no direction.
    """
    support = together * np.sign(pairs.weight)
    turned = replace(pairs, source=pairs.sink, sink=pairs.source, directed=support >= MIN_AGREEMENT)
    return turned[support > -MIN_AGREEMENT]


def _lags(field: Field, pairs: Pairs) -> NDArray[np.intp]:
    """Give the number of steps along the flow at which each source best matches its sink."""
    genes, index = field.tensor(np.stack([pairs.source, pairs.sink])).unique(return_inverse=True)
    here = earlier = field.here[:, genes]
    match = []
    for _ in range(MAX_LAG):
        earlier = field.neighbours.mean(earlier)
        match.append((unit(earlier).T @ here)[index[0], index[1]].abs())
    return torch.stack(match).argmax(0).cpu().numpy() + 1


def _skips_a_step(field: Field, closeness: Tensor, pairs: Pairs) -> NDArray[np.bool_]:
    """Mark the pairs that have a gene between them, tied to both by certain pairs.

    Genes on one trajectory are functions of each other, so regression cannot single out a parent. What can be
    told is their order, and the pairs of nearest genes say it most briefly.
    """
    source, sink, certain = map(field.tensor, (pairs.source, pairs.sink, _certain(pairs, len(closeness))))
    tie = torch.zeros_like(closeness)
    tie[source[certain], sink[certain]] = closeness[source[certain], sink[certain]]
    tie = torch.maximum(tie, tie.T)
    detour = [torch.minimum(tie[a], tie[b]).amax(1) for a, b in torch.stack([source, sink]).split(4096, 1)]
    return (torch.cat(detour) > closeness[source, sink]).cpu().numpy()


def _same_wave(pairs: Pairs, n_genes: int) -> NDArray[np.bool_]:
    """Mark the pairs with no direction whose genes a chain of certain, directed pairs already joins.

    An early gene fades while a late one rises. That is the wave moving on, and no news.
    """
    chain = pairs[pairs.directed & _certain(pairs, n_genes)]
    links = sparse.csr_array((np.ones(len(chain.z)), (chain.source, chain.sink)), (n_genes, n_genes))
    wave = csgraph.connected_components(links, directed=False)[1]
    return ~pairs.directed & (wave[pairs.source] == wave[pairs.sink])
