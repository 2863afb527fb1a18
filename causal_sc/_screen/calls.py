"""From the fit's log-odds and the perturbations' shifts to q-values, a ranking and the table of edges."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from causal_sc._stats.testing import chi_sf, fdr_bh

from .guides import ONE_SIDED, by_part, of_one_guide, support
from .prior import SUGGESTIVE

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .design import Screen
    from .moments import Moments
    from .network import Network
    from .shifts import Shifts

LISTED = 0.1  # the probability from which an edge is in the table, or an alternative to one
_WORST = 4  # no called edge is in error with more than this many times the false discovery rate


@dataclass(frozen=True)
class Findings:
    """What the fit says of each edge, as sources by nodes, in standard units."""

    weight: NDArray
    se: NDArray
    odds: NDArray  # log-odds that the edge exists
    chosen: NDArray
    z: NDArray  # from the perturbation of the source alone; positive where it agrees with the weight
    pvalue: NDArray  # at the chosen edges: from the perturbations, over the test's share of the error rate
    rival: NDArray
    rivalry: NDArray
    tested: NDArray  # sources
    leader: NDArray  # sources
    group: NDArray  # sources: the perturbation that defines the weights


def findings(network: Network) -> Findings:
    """Bring a linear fit to the host."""
    fit, targets = network.fit, network.targets
    defining = network.data.group[targets.defining.float().argmax(0)]
    weight, estimate, variance, odds, chosen, z, attention, rival, rivalry, tested, leader, group = (
        part.cpu().numpy()
        for part in (
            network.weight, fit.estimate, fit.variance, fit.odds, fit.chosen, network.z, network.attention, fit.rival,
            fit.rivalry, network.data.tested, targets.leader, defining,
        )
    )  # fmt: skip
    # Taking the slab out of the posterior leaves the least-squares z value.
    plain = estimate[chosen] / np.sqrt(variance[chosen] * np.maximum(1 - variance[chosen] / network.slab**2, 1e-6))
    pvalue = np.full(odds.shape, np.inf)
    pvalue[chosen] = chi_sf(plain) * attention.sum(dtype=float) / np.maximum(attention[chosen], 1e-30)
    z = z * np.sign(estimate)
    return Findings(weight, np.sqrt(variance), odds, chosen, z, pvalue, rival, rivalry, tested, leader, group)


def ranking(found: Findings) -> NDArray:
    """Give non-negative scores. Huge odds are compressed, so that they all fit in float32."""
    odds = np.minimum(found.odds, 4) + np.log1p(np.maximum(found.odds - 4, 0))
    return np.logaddexp(np.float32(0), odds, dtype=np.float32) * (odds > -50)


def edge_table(found: Findings, screen: Screen, moments: Moments, shifts: Shifts) -> tuple[pd.DataFrame, pd.DataFrame]:
    """List the likely edges, best first, and the sources that could stand in for theirs. Ends are nodes.

    A chosen edge gets a q-value if its source's own perturbation moved the target, by more than one guide. It is the
    larger of two. One is the posterior error rate. The other adjusts the p-value of the weight over every pair that
    could have been chosen, with weights from the links (Genovese, Roeder and Wasserman 2006).
    """
    source, target = at = np.nonzero(found.chosen | (found.odds > special.logit(LISTED)))
    group, measured = found.group[source], np.flatnonzero(found.tested[source] & (target < screen.n_genes))
    table = pd.DataFrame({"source": screen.sources[source], "target": target, "weight": found.weight[at]})
    table = table.assign(se=found.se[at], z=found.z[at], shift=np.nan, guides=np.nan, replicates=np.nan)
    table.loc[measured, "shift"] = shifts.estimate[group[measured], target[measured]]
    lone = np.zeros(len(table), bool)
    for name, parts in {"guides": moments.by_guide, "replicates": moments.by_replicate}.items():
        if parts is not None:
            each = by_part(parts, moments, shifts, group[measured], target[measured])
            table.loc[measured, name] = support(*each, len(measured))
            lone[measured] |= of_one_guide(*each, len(measured)) & (name == "guides")
    moved = found.tested[source] & (found.z[at] > ONE_SIDED)
    table["evidence"] = np.select([moved & lone, moved], ["one guide", "perturbation"], "co-variation")

    # A rival that was itself perturbed, and moved the target, takes no credibility from the finding but shares it.
    rival, probability = found.rival[at], special.expit(found.odds[at].astype(float))
    rivalry = found.rivalry[at] * found.chosen[at]
    shared = rivalry * (found.tested[rival] & (np.abs(found.z[rival, target]) > SUGGESTIVE))
    usable = found.chosen[at] & moved & ~lone
    error = np.maximum(special.expit(-found.odds[at].astype(float)) - shared, 0)[usable]
    order, posterior = np.argsort(error, kind="stable"), np.empty(len(error))
    posterior[order] = np.cumsum(error[order]) / np.arange(1, len(error) + 1)
    table["qvalue"] = 1.0
    table.loc[usable, "qvalue"] = np.max([posterior, error / _WORST, fdr_bh(found.pvalue[at][usable], 1)], 0)

    twins = _twins(found, source, target, screen.sources)
    table["probability"] = probability / (1 + np.bincount(twins[0], minlength=len(table)))
    close = np.flatnonzero(rivalry > LISTED)
    edge, other = np.r_[twins[0], close], np.r_[twins[1], rival[close]]
    alternatives = pd.DataFrame(
        {"source": screen.sources[source[edge]], "target": target[edge], "gene": screen.sources[other]}
    )
    return table.iloc[np.argsort(-found.odds[at], kind="stable")], alternatives.drop_duplicates()


def _twins(found: Findings, source: NDArray, target: NDArray, nodes: NDArray) -> tuple[NDArray, NDArray]:
    """List each edge with each source that its own stands for, unless that one is its target."""
    followers = np.flatnonzero(found.leader != np.arange(len(found.leader)))
    edge, which = np.nonzero((source[:, None] == found.leader[followers]) & (target[:, None] != nodes[followers]))
    return edge, followers[which]
