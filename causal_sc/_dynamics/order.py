"""Along a flow: which gene leads which, reduced to the pairs that are nearest in time."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csgraph
from torch import Tensor

from causal_sc._stats.regression import standardize
from causal_sc._stats.testing import chi_sf

from .pairs import place_in_group

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .field import Field
    from .pairs import Pairs

TOGETHER, OPPOSED = 0.3, -0.6  # genes oppose each other mildly just by being on at different times
PAIRS_PER_GENE = 3
MAX_LAG = 6


def nearest_in_time(field: Field, pairs: Pairs, level: float) -> Pairs:
    """Orient ``pairs``, which list the drifting gene first, and drop those that others imply.

    Only pairs that are certain, at the family-wise error rate ``level``, stand in for others.
    """
    agreement = _agreement(field)
    pairs = _oriented(pairs, agreement.cpu().numpy()[pairs.source, pairs.sink])
    pairs = pairs[np.sort(pairs.couples()[0])]
    if not len(pairs.z):
        return pairs
    certain = pairs[chi_sf(pairs.z, 1) * len(agreement) * (len(agreement) - 1) / 2 <= level]
    pairs = pairs[~_skips_a_step(field, agreement.abs(), pairs, certain) & ~_same_wave(pairs, certain, len(agreement))]
    pairs = _few_each(pairs, agreement.abs().cpu().numpy()[pairs.source, pairs.sink], certain.z.min(initial=np.inf))
    pairs = pairs[np.argsort(-np.abs(pairs.weight), kind="stable")]
    return replace(pairs, lag=_lags(field, pairs))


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
    directed = (together >= TOGETHER) | (together <= OPPOSED)
    turned = replace(pairs, source=pairs.sink, sink=pairs.source, directed=directed)
    return turned[~directed | (together * pairs.weight > 0)]


def _lags(field: Field, pairs: Pairs) -> NDArray[np.intp]:
    """Give the number of steps along the flow at which each source best matches its sink."""
    genes, index = field.tensor(np.stack([pairs.source, pairs.sink])).unique(return_inverse=True)
    # Smoothed first, or every further step would gain by averaging out noise.
    here = earlier = field.neighbours.near(field.here[:, genes])
    match = []
    for _ in range(MAX_LAG):
        earlier = field.neighbours.mean(earlier)
        match.append((standardize(earlier).T @ here)[index[0], index[1]].abs())
    return torch.stack(match).argmax(0).cpu().numpy() + 1


def _skips_a_step(field: Field, closeness: Tensor, pairs: Pairs, certain: Pairs) -> NDArray[np.bool_]:
    """Mark the pairs that have a gene between them, tied to both by certain pairs.

    Genes on one trajectory are functions of each other, so regression cannot single out a parent. What can be
    told is their order, and the pairs of nearest genes say it most briefly.
    """
    source, sink, start, end = map(field.tensor, (pairs.source, pairs.sink, certain.source, certain.sink))
    tie = torch.zeros_like(closeness)
    tie[start, end] = closeness[start, end]
    tie = torch.maximum(tie, tie.T)
    detour = [torch.minimum(tie[a], tie[b]).amax(1) for a, b in torch.stack([source, sink]).split(4096, 1)]
    return (torch.cat(detour) > closeness[source, sink]).cpu().numpy()


def _same_wave(pairs: Pairs, certain: Pairs, n_genes: int) -> NDArray[np.bool_]:
    """Mark the pairs with no direction whose genes a chain of certain, directed pairs already joins.

    An early gene fades while a late one rises. That is the wave moving on, and no news.
    """
    chain = certain[certain.directed]
    links = sparse.csr_array((np.ones(len(chain.z)), (chain.source, chain.sink)), (n_genes, n_genes))
    wave = csgraph.connected_components(links, directed=False)[1]
    return ~pairs.directed & (wave[pairs.source] == wave[pairs.sink])


def _few_each(pairs: Pairs, closeness: NDArray[np.float32], certain_z: float) -> Pairs:
    """Keep each gene's nearest pairs, the certain ones first. Two waves of genes would otherwise pair all with all."""
    pairs = pairs[np.lexsort([-closeness, pairs.z < certain_z])]
    place = place_in_group(np.column_stack([pairs.source, pairs.sink]).ravel())
    return pairs[place.reshape(-1, 2).min(1) < PAIRS_PER_GENE]
