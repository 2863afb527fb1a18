"""From scores to called pairs: shortlist, explain away, orient, and control the error rate."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csgraph

from . import direction
from .error_rates import step_up, tail
from .prune import same_wave, skips_a_step, surviving_share

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .field import Field
    from .heldout import Membership
    from .scan import PairScores

MAX_PAIRS = 200_000
RUNNERS_UP = 100
MODULE_SHARE = 0.7  # a module vouches for pairs that are weak, not for those that rivals explain


@dataclass(frozen=True)
class Pairs:
    """Candidate pairs, one entry each. A pair that is not ``directed`` stands once, in its stronger reading.

    ``p_member`` is the held-out p-value of the two genes sharing a network axis, and 1 if they share none.
    """

    source: NDArray[np.intp]
    sink: NDArray[np.intp]
    z: NDArray[np.float32]
    bend: NDArray[np.float32]
    weight: NDArray[np.float32]
    lag: NDArray[np.intp]
    directed: NDArray[np.bool_]
    p_member: NDArray[np.float64]

    def __getitem__(self, index: NDArray[Any]) -> Pairs:
        return Pairs(*(getattr(self, column.name)[index] for column in fields(self)))

    def scaled(self, share: NDArray[np.float32]) -> Pairs:
        """Keep this share of the evidence."""
        p_member = np.where(share >= MODULE_SHARE, self.p_member, 1)
        return replace(self, z=self.z * share, bend=self.bend * share, p_member=p_member)


def _n_partners(field: Field) -> int:
    """Count the tests that one gene takes part in."""
    return (field.here.shape[1] - 1) * field.n_lags * (1 if field.kind == "flow" else 2)


def shortlist(field: Field, scores: PairScores, members: Membership | None, fdr: float) -> Pairs:
    """List the pairs that could be called, and some runners-up, strongest first."""
    p = len(scores.z)
    top = scores.z.flatten().topk(min(p * (p - 1), MAX_PAIRS))
    hopeful = step_up(tail(top.values.cpu().numpy(), scores.n_curves), p * (p - 1) * field.n_lags) <= fdr
    codes = top.indices[: hopeful.sum() + RUNNERS_UP].cpu().numpy()
    member_codes, member_p = codes[:0], np.ones(0)
    if members is not None:
        source, sink, member_p = members.pairs(fdr)
        member_codes = source * p + sink
        if field.kind != "track":  # an axis does not say which side is the cause
            member_codes, member_p = np.concatenate([member_codes, sink * p + source]), np.tile(member_p, 2)
    codes = np.union1d(codes[codes % (p + 1) != 0], member_codes)
    p_member = np.ones(len(codes))
    p_member[np.searchsorted(codes, member_codes)] = member_p
    at = torch.as_tensor(codes, device=field.device)
    z, bend, weight, lag = (m.flatten()[at].cpu().numpy() for m in (scores.z, scores.bend, scores.weight, scores.lag))
    pairs = Pairs(codes // p, codes % p, z, bend, weight, lag, np.ones(len(z), bool), p_member)
    return pairs[np.argsort(-z, kind="stable")]


def resolve(field: Field, scores: PairScores, pairs: Pairs, *, discount: bool) -> Pairs:
    """Orient the pairs, and leave each the evidence that other pairs do not explain."""
    if field.kind == "flow":
        return _nearest_in_time(field, pairs)
    share = surviving_share(field, pairs.source, pairs.sink, pairs.lag, discount=discount)
    if field.kind == "space":
        first, couple = _couples(pairs)
        lean = direction.in_space(field, scores.bend, pairs.source[first], pairs.sink[first])[couple]
        agrees = np.where(pairs.source == pairs.source[first][couple], lean > 0, lean < 0)
        chosen, worst = first.copy(), np.ones(len(first), np.float32)
        chosen[couple[agrees]] = np.flatnonzero(agrees)
        np.minimum.at(worst, couple, share)  # with no direction, both readings must survive their rivals
        pairs, share = replace(pairs[chosen], directed=agrees[chosen]), np.where(agrees[chosen], share[chosen], worst)
    pairs = pairs.scaled(share)
    return pairs[np.argsort(-pairs.z, kind="stable")]


def _couples(pairs: Pairs) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Give the first entry for each two genes, and each entry's place among those."""
    code = np.minimum(pairs.source, pairs.sink) * 2**32 + np.maximum(pairs.source, pairs.sink)
    return np.unique(code, return_index=True, return_inverse=True)[1:]


def _nearest_in_time(field: Field, pairs: Pairs) -> Pairs:
    agreement = direction.agreement(field)
    pairs = direction.along_flow(pairs, agreement.cpu().numpy()[pairs.source, pairs.sink])
    pairs = pairs[np.sort(_couples(pairs)[0])]
    if not len(pairs.z):
        return pairs
    n_tests = len(agreement) * _n_partners(field)
    certain = tail(pairs.z, 1) * n_tests < 0.01
    source, sink, sure = (torch.as_tensor(v, device=field.device) for v in (pairs.source, pairs.sink, certain))
    pairs = pairs[~skips_a_step(agreement.abs(), source, sink, sure).cpu().numpy()]
    pairs = pairs[~same_wave(pairs, tail(pairs.z, 1) * n_tests < 0.01, len(agreement))]
    return replace(pairs, lag=direction.flow_lags(field, pairs))


def q_values(field: Field, pairs: Pairs, n_curves: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Give each pair's q-value on its own, and as part of a module.

    On its own, a pair must pass among all pairs, and both its genes among all genes. A gene's p-value is that
    of its best pair, times the pairs it was tried in. Genes come in pairs, so their step-up is the one that
    holds under any dependence (Benjamini-Yekutieli).
    """
    p, n_genes = tail(pairs.z, n_curves), field.here.shape[1]
    best = np.ones(n_genes)
    for genes in (pairs.source, pairs.sink):
        np.minimum.at(best, genes, p * _n_partners(field))
    by_gene = step_up(best, n_genes * (1 / np.arange(1, n_genes + 1)).sum())
    by_pair = step_up(p, n_genes * _n_partners(field) / 2)
    alone = np.maximum.reduce([by_pair, by_gene[pairs.source], by_gene[pairs.sink]])

    in_module, together = pairs.p_member < 1, np.ones(len(p))
    line = np.sqrt(np.maximum(pairs.z**2 - pairs.bend**2, 0))[in_module]
    together[in_module] = np.maximum(step_up(tail(line, 1), in_module.sum()), pairs.p_member[in_module])
    return alone, together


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


def modules_of(pairs: Pairs, n_genes: int) -> NDArray[np.intp]:
    """Number each gene's module, the strongest first, and give -1 to a gene in no pair.

    A module is a connected group of pairs, cut along its communities where it is a tangle of several.
    """
    strength = sparse.csr_array((np.square(pairs.z, dtype=float), (pairs.source, pairs.sink)), (n_genes, n_genes))
    label = csgraph.connected_components(strength, directed=False)[1]
    if (tangled := np.flatnonzero(np.bincount(label)[label] > 40)).size:
        import networkx as nx

        network = nx.from_scipy_sparse_array((strength + strength.T)[tangled][:, tangled])
        for number, community in enumerate(nx.community.louvain_communities(network, seed=0), n_genes):
            label[tangled[list(community)]] = number
    total = np.bincount(label, strength.sum(0) + strength.sum(1))
    return np.where(total[label] > 0, np.argsort(np.argsort(-total, kind="stable"))[label], -1)
