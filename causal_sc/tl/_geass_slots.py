"""A GEASS fit laid out as AnnData slots."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from causal_sc._results import Slots, header

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from causal_sc._geass.fit import Fit
    from causal_sc._geass.graph import Links
    from causal_sc._geass.verdict import Selection
    from causal_sc._inputs.expression import Expression

MAX_UNCALLED = 200


def slots_of(
    fit: Fit,
    shape: tuple[int, int],
    expression: Expression,
    links: Links,
    graph_report: dict[str, Any],
    params: dict[str, Any],
    key: str,
) -> Slots:
    """Spread a fit over all of the cells and genes, those that were left out included."""
    n_cells, n_genes = shape
    chosen, profiles, cells, genes = fit.selection, fit.profiles, expression.cells, expression.genes
    edges, source, sink = _edge_table(chosen, expression.names, links.kind)
    called = edges["called"].to_numpy()
    weights = (edges["weight"].to_numpy(np.float32)[called], (genes[source[called]], genes[sink[called]]))
    causes = links.causes.tocoo()
    summary = {
        **header("geass"),
        "params": params,
        "expression": {**expression.report, "n_factors": fit.n_factors, "n_tiles": fit.n_tiles},
        "graph": {**graph_report, "kind": links.kind, "n_lags": links.n_lags},
        "edges": edges,
        "genes": expression.names[profiles.genes],
    }
    if (trained := fit.trained) is not None:
        summary["network"] = {
            "penalty": trained.penalty,
            "converged": trained.converged,
            "information": trained.information.cpu().numpy(),
            "n_open": trained.n_open.cpu().numpy(),
        }
    return {
        "var": {
            f"{key}_source": _spread(chosen.source, genes, n_genes),
            f"{key}_sink": _spread(chosen.sink, genes, n_genes),
            f"{key}_score": _spread(chosen.score, genes, n_genes),
            f"{key}_module": _spread(chosen.module, genes, n_genes, -1),
            f"{key}_gate": _spread(fit.gate, genes, n_genes),
        },
        "varp": {key: sparse.csr_matrix(weights, (n_genes, n_genes))},
        "obsm": {
            f"X_{key}": _spread(profiles.embedding, cells, n_cells),
            f"{key}_level": _spread(profiles.level, cells, n_cells),
            f"{key}_response": _spread(profiles.response, cells, n_cells),
        },
        "obsp": {
            f"{key}_graph": sparse.csr_matrix((causes.data, (cells[causes.row], cells[causes.col])), (n_cells,) * 2)
        },
        "uns": {key: summary},
    }


def _spread(values: NDArray[Any], positions: NDArray[np.intp], size: int, fill: int = 0) -> NDArray[Any]:
    if len(positions) == size:
        return values
    whole = np.full((size, *values.shape[1:]), fill, values.dtype)
    whole[positions] = values
    return whole


def _edge_table(
    chosen: Selection, names: NDArray[np.object_], kind: str
) -> tuple[pd.DataFrame, NDArray[np.intp], NDArray[np.intp]]:
    """List the called pairs, then the runners-up. A pair with no direction has a row for each."""
    rows = np.concatenate([np.flatnonzero(chosen.called), np.flatnonzero(~chosen.called)[:MAX_UNCALLED]])
    rows = np.repeat(rows, np.where(chosen.pairs.directed[rows], 1, 2))
    pairs, mirrored = chosen.pairs[rows], np.diff(rows, prepend=-1) == 0
    source, sink = np.where(mirrored, [pairs.sink, pairs.source], [pairs.source, pairs.sink])
    same_module = chosen.called[rows] & (chosen.module[source] == chosen.module[sink])
    table = pd.DataFrame({
        "source": pd.Categorical(names[source]),
        "target": pd.Categorical(names[sink]),
        # Along a flow, the other reading of "a raises b" is "b lowers a".
        "weight": np.where(mirrored & (kind == "flow"), -pairs.weight, pairs.weight),
        "qvalue": chosen.qvalue[rows],
        "evidence": pd.Categorical(np.where(chosen.by_module[rows], "module", "order" if kind == "flow" else "pair")),
        "directed": pairs.directed,
        "curved": 2 * pairs.bend**2 > pairs.z**2,
        "lag": pairs.lag,
        "z": pairs.z,
        "module": np.where(same_module, chosen.module[source], -1),
        "called": chosen.called[rows],
    })  # fmt: skip
    return table.drop(columns="lag" if kind == "space" else []), source, sink
