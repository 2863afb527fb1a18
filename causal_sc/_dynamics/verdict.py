"""The verdict: which pairs are called, and which genes are sources and sinks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from causal_sc._stats.modules import modules_of

from . import calls
from .pairs import Pairs

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from causal_sc._geass.settings import Settings

    from .field import Field
    from .heldout import Membership
    from .scan import PairScores


@dataclass(frozen=True)
class Selection:
    """The verdict on pairs and on genes."""

    pairs: Pairs
    qvalue: NDArray[np.float64]
    called: NDArray[np.bool_]
    by_module: NDArray[np.bool_]
    source: NDArray[np.bool_]
    sink: NDArray[np.bool_]
    score: NDArray[np.float32]
    module: NDArray[np.intp]


def select(
    field: Field,
    scores: PairScores,
    members: Membership | None,
    gates: tuple[NDArray[np.float32], NDArray[np.bool_]],
    settings: Settings,
) -> Selection:
    """Call pairs at the error rate, and take the genes from them."""
    fdr, n_genes = settings.fdr or 0.0, len(scores.z)
    candidates = calls.shortlist(field, scores, members, fdr, single=settings.moments)
    pairs = calls.resolve(field, candidates, fdr, discount=settings.discount)
    alone, together = calls.q_values(field, pairs, scores.n_curves)
    qvalue = np.minimum(alone, together) if settings.moments else together
    called = qvalue <= fdr if settings.fdr is not None else np.zeros(len(qvalue), bool)

    if settings.fdr is None:
        score, as_source = gates
        chosen = score > special.ndtr(1)  # a gate whose centre is past one half
    else:
        score, as_source = calls.gene_scores(field, scores, candidates, pairs)
        chosen = np.isin(np.arange(n_genes), [pairs.source[called], pairs.sink[called]])
    if settings.n_genes is not None:
        chosen = np.isin(np.arange(n_genes), np.lexsort([-score, ~chosen])[: settings.n_genes])
        called &= chosen[pairs.source] & chosen[pairs.sink]

    module = modules_of(pairs.source[called], pairs.sink[called], pairs.z[called], n_genes)
    source, sink = np.zeros((2, n_genes), bool)
    source[pairs.source[called]] = source[pairs.sink[called & ~pairs.directed]] = True
    sink[pairs.sink[called]] = sink[pairs.source[called & ~pairs.directed]] = True
    unpaired = chosen & (module < 0)
    source, sink = source | unpaired & as_source, sink | unpaired & ~as_source
    by_module = called & (alone > fdr) if settings.moments else called
    return Selection(pairs, qvalue, called, by_module, source, sink, score, module)
