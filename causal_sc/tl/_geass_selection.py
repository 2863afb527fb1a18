"""Which genes a GEASS result flags, and how its programmes are listed."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causal_sc._stats.modules import modules_of

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from scipy import sparse

    from causal_sc._geass.settings import Settings


def select(
    edges: pd.DataFrame,
    members: pd.DataFrame,
    gate: NDArray[np.float32],
    score: sparse.csr_array,
    settings: Settings,
    *,
    by_programme: bool,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Flag the genes of the edges and, ``by_programme``, the ``members`` too. Also mark the called edges.

    A flagged gene scores above all others, by the length of its z values: those of its edges, and any in ``members``.
    """
    n_genes, edges = len(gate), edges.assign(called=edges["qvalue"] <= (settings.fdr or -1))

    def marked(*genes: pd.Series | pd.DataFrame) -> NDArray[np.bool_]:
        return np.isin(np.arange(n_genes), np.concatenate([part.to_numpy(np.intp).ravel() for part in genes]))

    best, flagged = members.drop_duplicates("gene"), members[: len(members) * by_programme]
    genes = pd.DataFrame({"gate": gate, "programme": -1, "role": ""})
    genes.loc[best["gene"], "programme"] = best["programme"].to_numpy()
    genes.loc[best["gene"], "role"] = np.where(best["is_sink"], "sink", "source")
    by_side = np.stack([score.max(1).toarray().ravel(), score.max(0).toarray().ravel()]).astype(np.float32)
    called = edges[edges["called"]]
    evidence = np.zeros_like(by_side)
    for side, end in enumerate(("source", "target")):
        np.add.at(evidence[side], called[end].to_numpy(np.intp), called["z"].to_numpy(np.float32) ** 2)
    if "z" in flagged:
        at = flagged["is_sink"].to_numpy(np.intp), flagged["gene"].to_numpy(np.intp)
        np.add.at(evidence, at, flagged["z"].to_numpy(np.float32) ** 2)
    by_side = np.where(evidence > 0, np.sqrt(evidence) + by_side.max(), by_side)
    genes["score"] = genes["gate"] if settings.fdr is None else by_side.max(0)
    chosen = passed = marked(called[["source", "target"]], flagged["gene"])
    if settings.n_genes is not None:
        order = np.lexsort([-genes["score"], ~chosen])
        chosen = np.isin(np.arange(n_genes), order[: settings.n_genes])
        edges["called"] &= chosen[edges["source"]] & chosen[edges["target"]]
    called = edges[edges["called"]]
    module = modules_of(called["source"], called["target"], called["z"], n_genes)
    same = edges["called"] & (module[edges["source"]] == module[edges["target"]])
    source = chosen & marked(called["source"], flagged["gene"][~flagged["is_sink"]])
    sink = chosen & marked(called["target"], flagged["gene"][flagged["is_sink"]])
    alone, as_source = chosen & ~source & ~sink, by_side[0] >= by_side[1]
    genes = genes.assign(
        source=source | alone & as_source, sink=sink | alone & ~as_source,
        significant=chosen & passed & (settings.fdr is not None), module=module,
    )  # fmt: skip
    return genes, edges.assign(module=np.where(same, module[edges["source"]], -1))


def shared_programme(associations: pd.DataFrame, members: pd.DataFrame, n_genes: int) -> NDArray[np.intp]:
    """Give the best programme that holds both genes or, for a cell type, holds the target as a sink."""
    source, target = associations["source"].to_numpy(np.intp), associations["target"].to_numpy(np.intp)
    programme = np.full(len(source), -1)
    for number, own in reversed(list(members.groupby("programme"))):
        both = np.isin(source, own["gene"]) & np.isin(target, own["gene"])
        programme[both | (source >= n_genes) & np.isin(target, own["gene"][own["is_sink"]])] = number
    return programme


def listed_members(members: pd.DataFrame) -> pd.DataFrame:
    """Give each programme's sources and then its sinks, the strongest first."""
    members = members.assign(role=np.where(members["is_sink"], "sink", "source"), size=-members["weight"].abs())
    return members.sort_values(["programme", "is_sink", "size"])[["programme", "gene", "role", "weight"]]
