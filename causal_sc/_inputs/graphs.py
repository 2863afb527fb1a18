"""One validated cell graph from whatever Squidpy, scVelo, CellRank or the user stored."""

from __future__ import annotations

import logging
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from .slots import as_text, column, examples, in_memory

if TYPE_CHECKING:
    from collections.abc import Mapping

    from anndata import AnnData
    from numpy.typing import NDArray

logger = logging.getLogger("causal_sc")

KINDS = ("auto", "space", "time")
COSINE_SCALE = 10  # scVelo's transition weights are exp(10 cos)
SLIDE_COLUMN = re.compile(r"(tissue[ _.]?)?(slide|slice|section|library|sample)s?([ _.]?(id|key|name))?", re.IGNORECASE)


@dataclass(frozen=True)
class CellGraph:
    """Non-negative weights without a diagonal. Unless ``kind`` is ``"space"``, row is now and column is later."""

    kind: str
    weights: sparse.csr_array
    report: dict[str, Any]


def read_graph(
    adata: AnnData,
    key: str,
    *,
    kind: str = "auto",
    sample_key: str | None,
    cells: NDArray[Any],
    categories: Mapping[str, NDArray[np.intp]] | None = None,
) -> CellGraph:
    """Read the graph among the kept ``cells``.

    A spatial graph loses the edges that cross ``sample_key``. Without one, it loses those that cross any of
    ``categories`` (the covariates' codes for the kept cells) that is evidently a set of slides.
    """
    if kind not in KINDS:
        raise ValueError(f"graph_kind must be one of {KINDS}; found {kind!r}.")
    if not isinstance(key, str):
        raise TypeError(f"graph is the name of a matrix in adata.obsp; found {type(key).__name__}. Store it there.")
    samples = None if sample_key is None else as_text(column(adata, "obs", sample_key, "sample_key").iloc[cells]).codes
    weights, kind = _interpret(adata, key, kind)
    if len(positions := np.arange(adata.n_obs)[cells]) < adata.n_obs:
        weights = weights[positions][:, positions]

    n_edges, slides = weights.nnz, {}
    if kind == "space" and n_edges:
        if sample_key is not None and samples is not None:
            slides = {sample_key: samples}
        else:
            slides = {k: v for k, v in (categories or {}).items() if _are_slides(adata, k, v, weights, positions)}
    for codes in slides.values():
        weights.data[codes[_rows(weights)] != codes[weights.indices]] = 0
        weights.eliminate_zeros()
    if not weights.nnz:
        within = f" within {examples(slides)}" if slides else ""
        raise ValueError(f"graph {key!r} has no edges between the cells in use{within}. Build it again.")
    report = {
        "key": key,
        "kind": kind,
        "n_edges": int(weights.nnz),
        "n_crossing_edges": int(n_edges - weights.nnz),
        "n_cells_without_neighbours": int((np.diff(weights.indptr) == 0).sum()),
    }
    logger.info("Reading %(key)r as a %(kind)s graph with %(n_edges)d edges.", report)
    if report["n_crossing_edges"]:
        logger.warning("Dropped %d edges that join different %s.", report["n_crossing_edges"], examples(slides))
    return CellGraph(kind, weights, report)


def _rows(graph: sparse.csr_array) -> NDArray[np.intp]:
    return np.repeat(np.arange(graph.shape[0]), np.diff(graph.indptr))


def _fetch(adata: AnnData, key: str) -> sparse.csr_array:
    """Copy a stored graph, without its diagonal."""
    stored = adata.obsp[key] if key in adata.obsp else adata.uns.get(key)
    if getattr(stored, "ndim", 0) != 2:
        found = [*adata.obsp, *(name for name, value in adata.uns.items() if sparse.issparse(value))]
        raise KeyError(
            f"graph: no matrix {key!r} in adata.obsp or adata.uns; found {examples(found, 20)}. Build one with "
            "Squidpy (gr.spatial_neighbors_knn), scVelo (tl.velocity_graph) or causal_sc.pp.time_graph."
        )
    if stored.shape != (adata.n_obs, adata.n_obs):
        raise _stale(key, f"its shape is {stored.shape}, and adata has {adata.n_obs} cells")
    graph = sparse.csr_array(in_memory(stored), dtype=np.float32, copy=True)
    graph.sum_duplicates()
    if not np.isfinite(graph.data).all():
        raise ValueError(f"graph {key!r} holds NaN or infinite weights. Build it again, or set them to 0.")
    graph.data[_rows(graph) == graph.indices] = 0
    graph.eliminate_zeros()
    return graph


def _interpret(adata: AnnData, key: str, kind: str) -> tuple[sparse.csr_array, str]:
    from scipy.sparse.csgraph import connected_components

    graph = _fetch(adata, key)
    has_negative = f"{key}_neg" in adata.obsp or f"{key}_neg" in adata.uns
    if has_negative or key == "velocity_graph":
        if key not in adata.obsp:
            _require_fresh(adata, key, graph)
        if kind != "space":
            return _transitions(key, graph, _fetch(adata, f"{key}_neg") if has_negative else None), "flow"
    if (graph.data < 0).any():
        raise ValueError(f"graph {key!r} has negative weights. Pass connectivities or transition probabilities.")
    if key.endswith("distances"):
        graph.data[:] = 1  # as weights, distances would favour the farthest neighbour
    if kind != "space" and key.startswith(("T_fwd", "T_bwd")):
        return _with_pruned_neighbours(adata, graph.T.tocsr() if key.startswith("T_bwd") else graph), "flow"
    if connected_components(graph, connection="strong")[0] == adata.n_obs:
        return (graph + graph.T, "space") if kind == "space" else (graph, "time")
    if kind == "time" and not (graph != graph.T).nnz:
        raise ValueError(f"graph {key!r} is symmetric, so it has no direction in time. See causal_sc.pp.time_graph.")
    return graph, "time" if kind == "time" else "space"


def _transitions(key: str, forward: sparse.csr_array, backward: sparse.csr_array | None) -> sparse.csr_array:
    """Turn scVelo's cosines into weights. Without the negative ones, a step back is the reverse of a step forward."""
    if backward is None:
        backward = forward.T.multiply(forward != 0) - forward.T
    cosines = sparse.csr_array(forward + backward)
    if np.abs(cosines.data).max(initial=0) > 1.001:
        raise ValueError(f"graph {key!r} is named as scVelo's, but its values are not cosines. Give it another name.")
    cosines.sort_indices()
    cosines.data = np.exp(COSINE_SCALE * cosines.data)
    return cosines


def _with_pruned_neighbours(adata: AnnData, graph: sparse.csr_array) -> sparse.csr_array:
    """Put back, at next to no weight, the backward edges that CellRank deletes: flow is judged against them."""
    if "connectivities" not in adata.obsp:
        return graph
    near = _fetch(adata, "connectivities").sign()
    return graph.maximum(near * np.float32(1e-12)) if graph.multiply(near).count_nonzero() == graph.nnz else graph


def _stale(key: str, reason: str) -> ValueError:
    return ValueError(
        f"adata.uns[{key!r}] is stale: {reason}. A graph in uns does not follow when cells are subset or reordered. "
        "Compute it again (for scVelo: neighbours, then tl.velocity_graph)."
    )


def _require_fresh(adata: AnnData, key: str, forward: sparse.csr_array) -> None:
    """Compare scVelo's graph with something that does move with the cells."""
    witness = f"{key.removesuffix('_graph')}_self_transition"
    if witness in list(adata.obs.columns):
        best = forward.max(1).toarray().ravel()
        expected = np.clip(np.percentile(best, 98) - best, 0, 1)
        if (moved := np.abs(column(adata, "obs", witness, "graph").to_numpy(float) - expected) > 1e-5).any():
            raise _stale(key, f"it disagrees with adata.obs[{witness!r}] in {moved.sum():,} cells")
    elif "distances" in adata.obsp and forward.nnz:
        near = _fetch(adata, "distances")
        chance = forward.nnz / adata.n_obs**2
        if forward.multiply(near).count_nonzero() < min(3 * chance, 0.1) * near.nnz:
            raise _stale(key, "its edges are unrelated to the neighbours in adata.obsp['distances']")


def _are_slides(
    adata: AnnData, name: str, codes: NDArray[np.intp], graph: sparse.csr_array, cells: NDArray[np.intp]
) -> bool:
    """Tell slides laid over each other from cell types that mingle.

    Either the column's name says so, or the geometry does: cells of one slide cannot overlap, so the very
    shortest edges all join different slides. Among cell types they are no more mixed than other edges.
    """
    if SLIDE_COLUMN.fullmatch(name):
        return True
    if "spatial" not in adata.obsm:
        return False
    step = graph.nnz // 200_000 + 1
    start, end = _rows(graph)[::step], graph.indices[::step]
    xy = np.asarray(in_memory(adata.obsm["spatial"]), float)[cells]
    length, same = np.square(xy[start] - xy[end]).sum(1), codes[start] == codes[end]
    shortest = length <= np.quantile(length, 0.02)
    expected = shortest.sum() * same.mean()
    return bool(expected >= 30 and same[shortest].sum() < 0.15 * expected)
