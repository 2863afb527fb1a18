"""From scores to called pairs: shortlist, explain away, orient, and control the error rate."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch

from causal_sc._stats.testing import chi_sf, fdr_bh

from .order import nearest_in_time
from .pairs import Pairs
from .prune import surviving_share

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .field import Field
    from .heldout import Membership
    from .scan import PairScores

MAX_PAIRS = 200_000
RUNNERS_UP = 100
VISIBLE_Z = 1.0  # a module does not vouch for a pair that shows nothing at all
MEMBER_Z = 3.0  # nor for a gene whose pairs together have less than this left, once rivals have had their share
LONE_Z = 4.0  # or less than this, if it hangs on by one or two pairs


def _n_partners(field: Field) -> int:
    """Count the tests that one gene takes part in."""
    return (field.here.shape[1] - 1) * field.n_lags * (1 if field.kind == "flow" else 2)


def shortlist(field: Field, scores: PairScores, members: Membership | None, fdr: float, *, single: bool) -> Pairs:
    """List the pairs that could be called, and some runners-up, strongest first.

    ``single`` says whether a pair may be called on its own evidence.
    """
    p = len(scores.z)
    top = scores.z.flatten().topk(min(p * (p - 1), MAX_PAIRS))
    p_values, n_tests = chi_sf(top.values.cpu().numpy(), scores.n_curves), p * (p - 1) * field.n_lags
    # Along a trajectory nearly every two genes lead or lag a little, and a step-up would list them all.
    hopeful = (p_values * n_tests / 2 if field.kind == "flow" else fdr_bh(p_values, n_tests)) <= fdr
    codes = top.indices[: hopeful.sum() + RUNNERS_UP].cpu().numpy()
    member_codes, member_q = codes[:0], np.ones(0)
    if members is not None:
        best = torch.maximum(scores.z.amax(0), scores.z.amax(1)).cpu().numpy()
        known = chi_sf(best, scores.n_curves) * p * _n_partners(field) <= fdr if single else np.zeros(p, bool)
        source, sink, member_q = members.pairs(fdr, known)
        member_codes = source * p + sink
    codes = np.union1d(codes[codes % (p + 1) != 0], member_codes)
    q_module = np.ones(len(codes))
    np.minimum.at(q_module, np.searchsorted(codes, member_codes), member_q)
    at = field.tensor(codes)
    z, bend, weight, lag = (m.flatten()[at].cpu().numpy() for m in (scores.z, scores.bend, scores.weight, scores.lag))
    pairs = Pairs(codes // p, codes % p, z, bend, weight, lag.astype(np.intp), np.ones(len(z), bool), q_module)
    return pairs[np.argsort(-z, kind="stable")]


def resolve(field: Field, pairs: Pairs, fdr: float, *, discount: bool) -> Pairs:
    """Orient the pairs, and leave each the evidence that other pairs do not explain."""
    if field.kind == "flow":
        return nearest_in_time(field, pairs, fdr)
    pairs = pairs.scaled(surviving_share(field, pairs, discount=discount))
    return pairs[np.argsort(-pairs.z, kind="stable")]


def q_values(field: Field, pairs: Pairs, n_curves: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Give each pair's q-value on its own, and as part of a module.

    On its own, a pair must pass among all pairs, and both its genes among all genes. A gene's p-value is that
    of its best pair, times the pairs it was tried in. Genes come in pairs, so their step-up is the one that
    holds under any dependence (Benjamini-Yekutieli).
    """
    p, n_genes = chi_sf(pairs.z, n_curves), field.here.shape[1]
    best = np.ones(n_genes)
    for genes in (pairs.source, pairs.sink):
        np.minimum.at(best, genes, p * _n_partners(field))
    by_gene = fdr_bh(best, n_genes * (1 / np.arange(1, n_genes + 1)).sum())
    by_pair = fdr_bh(p, n_genes * _n_partners(field) / 2)
    alone = np.maximum.reduce([by_pair, by_gene[pairs.source], by_gene[pairs.sink]])
    line = pairs.z**2 - pairs.bend**2
    line *= (pairs.q_module < 1) & (line >= VISIBLE_Z**2)
    ends = np.concatenate([pairs.source, pairs.sink])
    left, count = (np.bincount(ends, np.tile(x, 2), n_genes) for x in (line, line > 0))
    member = left >= np.where(count > 2, MEMBER_Z, LONE_Z) ** 2
    vouched = (line > 0) & member[pairs.source] & member[pairs.sink]
    return alone, np.where(vouched, pairs.q_module, 1)


def gene_scores(
    field: Field, scores: PairScores, candidates: Pairs, pairs: Pairs
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Give each gene the z of its best pair, and whether it is the source there.

    ``pairs`` are the ``candidates`` once resolved, and stand in their place. Along a flow, z says mostly how
    many cells a gene is on in, so there the score is its level's best correlation with another gene's drift.
    """
    z = scores.z.cpu().numpy().copy()
    z[candidates.source, candidates.sink] = z[candidates.sink, candidates.source] = 0
    z[pairs.source, pairs.sink] = pairs.z
    score = np.maximum(z.max(1), z.max(0))
    if field.kind == "flow":
        score = scores.weight.abs().fill_diagonal_(0).amax(0).cpu().numpy()
    return score, z.max(1) >= z.max(0)
