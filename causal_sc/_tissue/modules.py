"""Edges from a programme that passed the test of an edge on held-out cells, where single pairs are too weak.

Each gene is tested against the sum of the other side. A source and a sink that both pass form an edge, if their own
pair shows at least a trace.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from causal_sc._stats.regression import standardize
from causal_sc._stats.robust import cross_variance
from causal_sc._stats.testing import chi_sf, critical_z, under_dependence

from . import direction
from .edges import CONTENDER, tested
from .exposure import Given
from .moments import spectrum, z_of
from .pairs import Pairs, evaluate
from .programmes import Context, exposed

if TYPE_CHECKING:
    from collections.abc import Iterator

    from numpy.typing import NDArray

    from causal_sc._stats.candidates import Candidates

    from .cells import Cells
    from .exposure import Exposure
    from .programmes import Programmes

N_ROUNDS = 3
MAX_SIDE = 24
MIN_SIDE = 3  # with fewer genes on a side, the sum is little more than a gene, whose pairs were tested already
MEMBER_LEVEL = 0.05  # family-wise, for entering a sum
TRACE_Z = 1.0
TYPICAL_Z = 1.5  # of the median pair


def module_edges(exposures: list[Exposure], found: Programmes, candidates: Candidates) -> Iterator[pd.DataFrame]:
    """Yield each such programme's pairs. Their q-value is the worst of the programme's and their two genes'."""
    n_genes = len(candidates.sources) + len(candidates.targets)
    taken: set[int] = set()
    # Where the cell's own states stay in, a module read backwards takes in every gene that resembles its sources.
    for row in found.table.sort_values("given", key=lambda given: given != Given.STATES, kind="stable").itertuples():
        number, held_out = row.Index, row.edge_pvalue * n_genes
        own = found.members[found.members["programme"] == number]
        # What one strong pair showed on held-out cells vouches for no larger group.
        if held_out > CONTENDER or np.bincount(own["is_sink"]).min() < MIN_SIDE or taken & set(own["gene"]):
            continue
        given = Given.STATES_AROUND if row.given == Given.STATES_AROUND else Given.STATES
        context, cells = Context(exposures[row.scale], row.receiver, given), exposures[0].cells
        (sources, g), (sinks, f) = sides = _members(context, candidates, found.sinks[:, [number]])
        if min(len(sources), len(sinks)) < MIN_SIDE:
            continue
        taken.update([*sources, *sinks])
        as_source = torch.cat([cells.columns(sources), g.expand(-1, len(sinks))], 1)
        as_sink = torch.cat([f.expand(-1, len(sources)), cells.columns(sinks)], 1)
        evidence = evaluate(*context[:2], Pairs.of_scores(cells, as_source, as_sink), states=(given,))
        by_gene = chi_sf(evidence.z) * under_dependence(n_genes)
        qvalue = np.maximum(np.maximum.outer(*np.split(by_gene, [len(sources)])), held_out).ravel()
        ends = [genes.ravel() for genes in np.meshgrid(*(side[0] for side in sides), indexing="ij")]
        lean = direction.lean(*context[:2], Pairs.of_scores(cells, g, f), Pairs.of_scores(cells, f, g))[0]
        source, target = ends[::-1] if lean < 0 else ends
        table = pd.DataFrame({"source": source, "target": target, "receiver": row.receiver, "scale": row.scale})
        sign = np.multiply.outer(*np.split(np.sign(evidence.weight), [len(sources)])).ravel()
        table = table.assign(qvalue=qvalue, directed=bool(lean), sign=sign)
        table = tested(exposures, table[candidates.permits(source, target) & (qvalue <= CONTENDER)]).merge(table)
        # Unrelated pairs would also pass as a sum, so most pairs must show, and each gene with most of its partners.
        z = table.pop("sign") * table["weight"] / table["se"]
        typical = np.minimum(*(z.groupby(table[end]).transform("median") for end in ("source", "target")))
        if z.median() > TYPICAL_Z:
            yield table[(z > TRACE_Z) & (typical > TRACE_Z)]


def _members(
    context: Context, candidates: Candidates, f: Tensor
) -> tuple[tuple[NDArray[np.intp], Tensor], tuple[NDArray[np.intp], Tensor]]:
    """Choose sources and sinks in turn from all genes, on all cells. Give each side's genes and their signed sum."""
    exposure, receiver, given = context
    cells, rows = exposure.cells, exposure.cells.rows_of(receiver)
    threshold = float(critical_z(MEMBER_LEVEL / (len(candidates.sources) + len(candidates.targets))))

    def response(y: Tensor) -> Tensor:
        return exposure.adjust_all(y[rows], receiver, given)

    def z(x: Tensor, y: Tensor) -> NDArray[np.float32]:
        variance = cross_variance(spectrum(cells, x, receiver), spectrum(cells, y, receiver))
        return z_of(x.T @ y, variance).flatten().cpu().numpy()

    sinks = np.zeros(0, np.intp)
    for _ in range(N_ROUNDS):
        y = response(f)
        by_source = [
            z(exposed(context, cells.columns(run).contiguous()), y) for run in cells.blocks(candidates.sources)
        ]
        sources, g = _strongest(cells, candidates.sources, np.concatenate(by_source), sinks, threshold)
        if len(sources) < MIN_SIDE and len(sinks):
            break
        x = exposed(context, g)
        by_sink = [z(x, response(cells.columns(run))) for run in cells.blocks(candidates.targets)]
        before, (sinks, f) = sinks, _strongest(cells, candidates.targets, np.concatenate(by_sink), sources, threshold)
        if set(before) == set(sinks):
            break
    return (sources, g), (sinks, f)


def _strongest(
    cells: Cells, genes: NDArray[np.intp], z: NDArray[np.float32], taken: NDArray[np.intp], threshold: float
) -> tuple[NDArray[np.intp], Tensor]:
    size = np.abs(z) * ~np.isin(genes, taken)
    best = np.argsort(-size, kind="stable")[: min((size > threshold).sum(), MAX_SIDE)]
    # Equal weights, so that one strong pair does not make a programme of its partners' lookalikes.
    return genes[best], standardize(
        standardize(cells.columns(genes[best]), 1e-9) @ cells.tensor(np.sign(z[best, None]))
    )
