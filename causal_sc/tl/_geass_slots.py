"""A GEASS result, from tissue or along time, laid out as AnnData slots."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from causal_sc._results import Slots, header, name_column
from causal_sc._results.responses import fingerprint
from causal_sc._results.tables import empty_tables, storable

if TYPE_CHECKING:
    from anndata import AnnData
    from numpy.typing import NDArray

    from ._geass_inputs import Inputs

MAX_UNCALLED = 200
MAX_SCORES = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Findings:
    """A result among the modelled genes, and the ``cells`` that were fitted, in any order.

    ``genes`` has a column for each of ``var``. ``level`` has one for each of ``selected``, and ``exposure`` and
    ``response`` for each row of ``followed``. ``record`` holds further entries of ``uns``, and
    ``per_cell`` of ``obsm``.
    """

    cells: NDArray[np.intp]
    genes: pd.DataFrame
    edges: pd.DataFrame
    score: sparse.coo_array
    followed: pd.DataFrame
    exposure: NDArray[np.float32]
    response: NDArray[np.float32]
    selected: NDArray[np.intp]
    level: NDArray[np.float32]
    embedding: NDArray[np.float32]
    programme_scores: NDArray[np.float32]
    contact: sparse.coo_array
    trained: Any
    record: dict[str, Any] = field(default_factory=dict)
    per_cell: dict[str, NDArray[np.float32]] = field(default_factory=dict)


def best_scores(
    score: NDArray[np.float32], rows: NDArray[np.intp], columns: NDArray[np.intp], size: int
) -> sparse.coo_array:
    """Keep the largest entries of a block of scores, at their ``rows`` and ``columns`` among the modelled genes."""
    cut = np.partition(score, -MAX_SCORES, None)[-MAX_SCORES] if score.size > MAX_SCORES else 0
    i, j = np.nonzero(score > cut)
    return sparse.coo_array((score[i, j], (rows[i], columns[j])), (size, size))


def slots_of(adata: AnnData, inputs: Inputs, found: Findings, key: str) -> Slots:
    """Spread a result over all of the cells and genes, those that were left out included."""
    (n_cells, n_genes), expression = adata.shape, inputs.expression
    cells, genes, names = expression.cells[found.cells], expression.genes, pd.Index(expression.names)
    edges = pd.concat([found.edges[found.edges["called"]], found.edges[~found.edges["called"]][:MAX_UNCALLED]])
    called = edges[edges["called"]].drop_duplicates(["source", "target"])
    ends = tuple(genes[names.get_indexer(called[end])] for end in ("source", "target"))
    scores = sparse.csr_matrix(
        (found.score.data, tuple(genes[at] for at in found.score.coords)), (n_genes,) * 2, np.float32
    )
    # A called pair ranks above every uncalled one.
    lift = sparse.csr_matrix((called["z"] + scores.max(), ends), scores.shape, np.float32)
    mark = fingerprint(found.cells, found.response, found.programme_scores, found.score.data)
    record = {
        **header("geass"),
        **empty_tables(),
        "params": {**inputs.params, "covariates": np.array(inputs.covariates.names, dtype=object)},
        "expression": dict(expression.report),
        "graph": dict(inputs.graph.report),
        "edges": storable(edges),
        "followed": storable(found.followed),
        "genes": expression.names[found.selected],
        "modelled": expression.names,
        "fit": mark,
    }
    for name, value in found.record.items():
        record[name] = {**record[name], **value} if name in {"expression", "graph"} else value
    if (trained := found.trained) is not None:
        traces = {name: getattr(trained, name).cpu().numpy() for name in ("information", "n_open")}
        record["network"] = {"penalty": trained.penalty, "converged": trained.converged, **traces}
    fills = {"module": -1, "programme": -1, "role": ""}
    by_gene = {
        name: spread(values.to_numpy(), genes, n_genes, fills.get(name, 0)) for name, values in found.genes.items()
    }
    by_gene["role"] = pd.Categorical(by_gene["role"], pd.Index(["", "source", "sink"], object))
    return {
        "var": {**{f"{key}_{name}": values for name, values in by_gene.items()}, **name_column(adata, key)},
        "varp": {
            key: sparse.csr_matrix((called["weight"], ends), scores.shape, np.float32),
            f"{key}_score": scores.maximum(lift),
        },
        "obs": {f"{key}_fit": np.full(n_cells, mark, np.int32)},
        "obsm": {
            f"X_{key}": spread(found.embedding, cells, n_cells, 0),
            f"{key}_level": spread(found.level, cells, n_cells, 0),
            f"{key}_programmes": spread(found.programme_scores, cells, n_cells, np.nan),
            f"{key}_exposure": spread(found.exposure, cells, n_cells, np.nan),
            f"{key}_response": spread(found.response, cells, n_cells, np.nan),
            **{
                f"{key}_{name}": spread(found.per_cell.get(name, found.level[:, :0]), cells, n_cells, np.nan)
                for name in ("activity", "fates")
            },
        },
        "obsp": {
            f"{key}_graph": sparse.csr_matrix(
                (found.contact.data, tuple(cells[at] for at in found.contact.coords)), (n_cells,) * 2, np.float32
            )
        },
        "uns": {key: record},
    }


def spread(values: NDArray[Any], positions: NDArray[np.intp], size: int, fill: Any) -> NDArray[Any]:
    """Put rows at their positions among ``size``."""
    whole = np.full((size, *values.shape[1:]), fill, values.dtype)
    whole[positions] = values
    return whole
