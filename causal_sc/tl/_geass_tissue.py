"""``tl.geass`` in tissue."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch

from causal_sc._geass.settings import POOLED, n_followed
from causal_sc._inputs.candidates import Knowledge, read_knowledge
from causal_sc._results.tables import in_stored_form, storable
from causal_sc._stats.regression import standardize_
from causal_sc._tissue.fit import Fit, fit
from causal_sc._tissue.scan import KEYS

from ._geass_names import Tissue
from ._geass_receptors import with_receptors
from ._geass_selection import listed_members, select, shared_programme
from ._geass_slots import Findings, best_scores, slots_of

if TYPE_CHECKING:
    from anndata import AnnData

    from causal_sc._geass.settings import Settings
    from causal_sc._results import Slots

    from ._geass_inputs import Inputs

SENDER_SHARE = 0.2  # of the variance of a programme's source score, from which a type is named as its sender
PROGRAMME_COLUMNS = ["programme", "receiver", "senders", "scale", "weight", "se", "qvalue", "as_edge", "confirmed"]
EDGE_COLUMNS = [
    "source", "target", "weight", "qvalue", "evidence", "directed", "curved", "z", "module", "receiver", "range", "se",
    "called",
]  # fmt: skip


def run(
    adata: AnnData,
    inputs: Inputs,
    known: tuple[Any, Any, Any],
    settings: Settings,
    rng: np.random.Generator,
    device: torch.device,
    key: str,
) -> Slots:
    """Fit with the sources, targets and prior that are ``known``, and lay the result out."""
    # The fit's own arrays are freed before the result is spread over all cells.
    return slots_of(adata, inputs, _findings(adata, inputs, known, settings, rng, device), key)


def _findings(
    adata: AnnData,
    inputs: Inputs,
    known: tuple[Any, Any, Any],
    settings: Settings,
    rng: np.random.Generator,
    device: torch.device,
) -> Findings:
    tissue, knowledge = Tissue(adata, inputs), read_knowledge(inputs.expression.names, inputs.cell_types.names, *known)
    result = fit(tissue.slides, knowledge.candidates, knowledge.target_sets, tissue.senders, settings, rng, device)
    cells, candidates, programmes = result.cells, knowledge.candidates, result.programmes
    confirmed = int((programmes.table["qvalue"] <= (settings.fdr or 1)).sum())  # they come first
    members = programmes.members[programmes.members["programme"] < confirmed]
    score = best_scores(result.score, candidates.sources, candidates.targets, tissue.n_genes)
    untested = settings.fdr is None or not settings.moments
    genes, edges = select(result.edges, members, programmes.gate, score.tocsr(), settings, by_programme=untested)

    followed = result.followed.pairs.merge(edges.drop(columns=["weight", "curved"]), on=KEYS, how="left")
    is_edge = (followed["reason"] == "edge") & followed["called"].eq(True)
    pairs, details = tissue.details(result.followed, result.exposures)
    pairs = pairs.assign(
        reason=pairs["reason"].mask((pairs["reason"] == "edge") & ~is_edge, "unselected"),
        module=followed["module"].where(is_edge, -1).astype(int), directed=is_edge & followed["directed"].eq(True),
    )  # fmt: skip

    def annotated(table: pd.DataFrame) -> pd.DataFrame:
        return tissue.named(with_receptors(table, knowledge, inputs), result.exposures)

    edges = annotated(edges.assign(evidence=np.where(edges["by_module"], "module", "pair")))
    associations = result.associations.assign(programme=shared_programme(result.associations, members, tissue.n_genes))
    record = {
        **details,
        **_programme_tables(result, tissue, inputs, confirmed, settings),
        **_counts(result, tissue, knowledge),
        "narrowed": any(part is not None for part in known),
        "associations": in_stored_form("associations", annotated(associations).drop(columns="z")),
    }
    if result.target_sets is not None:
        sets = annotated(result.target_sets)
        first = ["source", "n_targets", "receiver", "range", "weight", "se", "qvalue"]
        record["target_sets"] = storable(sets[[*first, *sets.columns.intersection(["receptors"])]])
    selected = np.flatnonzero(genes["source"] | genes["sink"])
    selected = selected[np.argsort(-genes["score"].to_numpy()[selected], kind="stable")][: n_followed(cells.n)]
    level = inputs.expression.matrix.subset(genes=selected).tensor(device)[cells.tensor(cells.index)]
    sinks = programmes.sinks[:, :confirmed].cpu().numpy()
    scores = np.full_like(sinks, np.nan)
    for number, receiver in enumerate(programmes.table["receiver"][:confirmed]):
        scores[cells.rows_of(receiver), number] = sinks[cells.rows_of(receiver), number]
    return Findings(
        cells=cells.index, genes=genes, edges=edges[[*EDGE_COLUMNS, *edges.columns.intersection(["receptors"])]],
        score=score, followed=pairs, exposure=result.followed.exposure, response=result.followed.response,
        selected=selected, level=standardize_(level, 1e-9).cpu().numpy(),
        embedding=torch.cat([programmes.sinks, programmes.sources], 1).cpu().numpy(), programme_scores=scores,
        contact=cells.kernels[0].neighbours.tocoo(), trained=programmes.trained, record=record,
    )  # fmt: skip


def _programme_tables(
    result: Fit, tissue: Tissue, inputs: Inputs, confirmed: int, settings: Settings
) -> dict[str, pd.DataFrame]:
    table, members, types = (
        result.programmes.table,
        result.programmes.members,
        np.array(inputs.cell_types.names, object),
    )
    shares = (result.cells.mixture.T @ result.programmes.sources.square()).cpu().numpy().T / result.cells.n
    senders = [", ".join(types[np.argsort(-share)[: max((share >= SENDER_SHARE).sum(), 1)]]) for share in shares]
    by_module = result.edges[result.edges["by_module"] & (result.edges["qvalue"] <= (settings.fdr or -1))]
    holds_edges = [
        np.isin(by_module[["source", "target"]], own["gene"]).all(1).any() for _, own in members.groupby("programme")
    ]
    table = table.assign(programme=table.index, senders=senders, confirmed=table.index < confirmed, as_edge=holds_edges)
    return {
        "programmes": in_stored_form("programmes", tissue.named(table[PROGRAMME_COLUMNS], result.exposures)),
        "programme_genes": in_stored_form("programme_genes", tissue.named(listed_members(members), result.exposures)),
    }


def _counts(result: Fit, tissue: Tissue, knowledge: Knowledge) -> dict[str, Any]:
    cells = result.cells
    receivers = tissue.named(pd.DataFrame({"receiver": cells.receivers[1:]}), result.exposures)["receiver"]
    return {
        "expression": {
            "n_factors": cells.states.shape[1],
            "n_cells_tested": result.n_tested,
            "n_cells_scored": cells.n,
            "n_absent_genes": knowledge.n_absent,
        },
        "graph": {
            "ranges": np.array([exposure.distance(POOLED) for exposure in result.exposures]),
            "n_neighbors": np.array([exposure.n_neighbours for exposure in result.exposures]),
            "n_slides": int(cells.sample.max()) + 1,
            "receivers": receivers.to_numpy(object),
        },
        "units": "coordinates" if cells.layout.links is None else "steps",
        "n_tests": result.family.corrections(),
        "detectable": result.detectable,
    }
