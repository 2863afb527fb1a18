"""``tl.geass`` along a velocity or time graph."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from causal_sc._dynamics.clock import read_clock
from causal_sc._dynamics.fates import Fates, absorption
from causal_sc._dynamics.fit import Fit, fit
from causal_sc._dynamics.profiles import levels_and_responses, weighted_sums
from causal_sc._dynamics.rates import Data
from causal_sc._geass.settings import POOLED, n_followed
from causal_sc._inputs import cell_types
from causal_sc._inputs.candidates import read_knowledge
from causal_sc._inputs.fates import given_probabilities, terminal_cells
from causal_sc._inputs.splicing import read_splicing
from causal_sc._results.responses import from_genes
from causal_sc._results.tables import in_stored_form
from causal_sc._stats.tables import stacked
from causal_sc.pp._time_graph import pseudotime_of

from ._geass_selection import listed_members, select, shared_programme
from ._geass_slots import Findings, best_scores, slots_of

if TYPE_CHECKING:
    from collections.abc import Iterable

    import torch
    from anndata import AnnData
    from numpy.typing import NDArray

    from causal_sc._geass.settings import Settings
    from causal_sc._results import Slots

    from ._geass_inputs import Inputs

DECIDED = 0.99  # the probability from which a cell has reached its fate
EDGE_COLUMNS = [
    "source", "target", "weight", "qvalue", "evidence", "directed", "curved", "lag", "z", "module", "receiver", "range",
    "se", "support", "called",
]  # fmt: skip


def run(
    adata: AnnData,
    inputs: Inputs,
    known: tuple[Any, Any, Any],
    named_fates: str | Iterable[str] | None,
    settings: Settings,
    rng: np.random.Generator,
    device: torch.device,
    key: str,
) -> Slots:
    """Fit with the sources, targets and prior that are ``known``, and lay the result out."""
    expression, graph, n_genes = inputs.expression, inputs.graph, len(inputs.expression.names)
    knowledge, data = read_knowledge(expression.names, [], *known), _data(adata, inputs, settings, device)
    fate_names, fates = _fates(adata, inputs, named_fates)
    lineages = np.zeros((len(expression.cells), 0), bool) if fates is None else fates.lineages()
    result = fit(data, knowledge.candidates, fates, lineages, settings, rng)
    level = settings.fdr or 1.0
    table, members = _confirmed(result, level)
    kept = members[members["programme"] < (n_confirmed := int(table["confirmed"].sum()))]
    score = best_scores(result.score, result.candidates.sources, result.candidates.targets, n_genes)
    genes, edges = select(result.edges, kept, result.programmes.gate, score.tocsr(), settings, by_programme=True)

    def named(table: pd.DataFrame) -> pd.DataFrame:
        text = {name: expression.names[table[name]] for name in ("source", "target", "gene") if name in table}
        lineage = np.array([*fate_names, cell_types.POOLED], object)
        return table.assign(**text, **{name: lineage[table[name]] for name in ("receiver", "fate") if name in table})

    edges = edges.assign(evidence="pair", directed=True, range=edges["lag"] * 1.0)
    edges["se"] = edges["weight"].abs() / edges["z"].where(edges["z"] > 0)
    selected = np.flatnonzero(genes["source"] | genes["sink"])
    selected = selected[np.argsort(-genes["score"].to_numpy()[selected], kind="stable")]
    selected = selected[: n_followed(len(expression.cells))]
    levels, responses, causes = levels_and_responses(data, selected)
    receivers = dict(zip(fate_names, lineages.T, strict=True))
    followed, exposure, response = from_genes(
        named(edges), expression.names[selected], levels, responses, causes, "track", receivers
    )
    regulators, sums = _sums(data, inputs, edges[edges["called"]], kept, n_confirmed)
    record = {
        "associations": in_stored_form("associations", named(_associations(result, edges, kept, n_genes))),
        "programmes": in_stored_form("programmes", named(table)),
        "programme_genes": in_stored_form("programme_genes", named(listed_members(members))),
        "regulators": in_stored_form("regulators", named(pd.DataFrame({"gene": regulators}))),
        "expression": {
            "n_factors": result.n_states, "n_cells_tested": result.n_tested + data.n_starts,
            "n_absent_genes": knowledge.n_absent,
            "n_moving_genes": result.n_moving, "n_sources": len(result.candidates.sources),
            "n_sources_over_limit": len(knowledge.candidates.sources) - len(result.candidates.sources),
        },
        "graph": {"kind": "track" if data.source == "track" else "flow", "n_lags": result.n_lags, "rates": data.source},
        "units": "steps",
        "narrowed": any(part is not None for part in known),
        "detectable": result.detectable,
    }  # fmt: skip
    per_cell = {"activity": sums[:, 2 * n_confirmed :], "fates": lineages.astype(np.float32)}
    if fates is not None and result.drivers is not None:
        drivers = named(result.drivers).assign(significant=result.drivers["qvalue"] <= level)
        record |= {"drivers": in_stored_form("drivers", drivers), "fates": np.array(fate_names, object)}
        per_cell["fates"] = fates.probability
    found = Findings(
        cells=np.arange(len(expression.cells)), genes=genes, edges=named(edges)[EDGE_COLUMNS], score=score,
        followed=followed, exposure=exposure, response=response, selected=selected, level=levels,
        embedding=sums[:, : 2 * n_confirmed], programme_scores=sums[:, :n_confirmed],
        contact=(causes if data.source == "track" else graph.weights.T).tocoo(), trained=result.programmes.trained,
        record=record, per_cell=per_cell,
    )  # fmt: skip
    return slots_of(adata, inputs, found, key)


def _data(adata: AnnData, inputs: Inputs, settings: Settings, device: torch.device) -> Data:
    expression, graph, design = inputs.expression, inputs.graph, inputs.covariates.design
    if settings.adjust and expression.depth is not None:
        design = np.column_stack([design, np.log(expression.depth).astype(np.float32)])
    time = pseudotime_of(adata, inputs.params["graph"])
    clock = read_clock(graph.weights, graph.kind, None if time is None else time[expression.cells])
    return Data(expression.matrix, read_splicing(adata, expression), design, clock, device)


def _fates(adata: AnnData, inputs: Inputs, fates: str | Iterable[str] | None) -> tuple[list[str], Fates | None]:
    if fates is None:
        return [], None
    if isinstance(fates, str) and fates in adata.obsm:
        names, probability = given_probabilities(adata, fates, inputs.expression.cells)
        return names, Fates(probability, probability.max(1) < DECIDED, inputs.cell_types.codes)
    names, terminal = terminal_cells(fates, inputs.cell_types)
    probability = absorption(inputs.graph.weights, terminal)
    return names, Fates(probability, np.isfinite(probability[:, 0]) & (terminal.sum(1) == 0), inputs.cell_types.codes)


def _confirmed(result: Fit, level: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Put first the programmes that pass with a gene on each side, and leave out their genes that do not pass."""
    table, members = result.programmes.table, result.programmes.members
    passed = members[members["qvalue"] <= level]
    sides = passed.groupby("programme")["is_sink"].nunique().reindex(table.index, fill_value=0)
    table = table.assign(confirmed=(table["qvalue"] <= level) & (sides == 2))
    members = members[(members["qvalue"] <= level) | ~table["confirmed"].to_numpy()[members["programme"]]]
    table = table.sort_values("confirmed", ascending=False, kind="stable")
    members = members.assign(programme=np.argsort(table.index)[members["programme"]])
    table = table.assign(programme=range(len(table)), receiver=POOLED, senders="", range=1.0, claim="association")
    return table, members.sort_values("programme", kind="stable")


def _associations(result: Fit, edges: pd.DataFrame, members: pd.DataFrame, n_genes: int) -> pd.DataFrame:
    """List the pairs in which one gene leads the other. An edge is such a pair too."""
    table = result.associations.assign(receiver=POOLED, range=1.0)
    table = stacked([table, edges[edges["called"]]])
    table = table.sort_values(["qvalue", "z"], ascending=[True, False], kind="stable")
    table = table.drop_duplicates(["source", "target"]).drop(columns="z")
    return table.assign(source_kind="gene", programme=shared_programme(table, members, n_genes))


def _sums(
    data: Data, inputs: Inputs, edges: pd.DataFrame, members: pd.DataFrame, n_programmes: int
) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """Give the regulators, most targets first. Sum each programme's sinks and sources, and each one's targets."""
    edges, n_cells, n_genes = edges.drop_duplicates(["source", "target"]), *data.matrix.shape
    regulators = edges["source"].value_counts().index[: n_followed(n_cells)]
    edges = edges[edges["source"].isin(regulators)]
    column = [members["programme"] + n_programmes * ~members["is_sink"]]
    column.append(2 * n_programmes + regulators.get_indexer(edges["source"]))
    places = np.concatenate([members["gene"], edges["target"]]), np.concatenate(column)
    weights = np.concatenate([members["weight"], edges["weight"]])
    matrix = sparse.csr_array((weights, places), (n_genes, 2 * n_programmes + len(regulators)))
    return regulators.to_numpy(np.intp), weighted_sums(data, inputs.expression.variance, matrix)
