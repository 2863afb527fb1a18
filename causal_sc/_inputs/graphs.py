"""One validated cell graph from whatever Squidpy, scVelo, CellRank or the user stored."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from .proximity import is_spatial
from .slides import coordinates, find_slides, within_slides
from .slots import column, examples, in_memory
from .transitions import is_cellrank, is_reversible, is_stochastic, read_transitions, runs_backward

if TYPE_CHECKING:
    from collections.abc import Mapping

    from anndata import AnnData
    from numpy.typing import NDArray

logger = logging.getLogger("causal_sc")

KINDS = ("auto", "space", "time")
COSINE_SCALE = 10  # scVelo's transition weights are exp(10 cos)


@dataclass(frozen=True)
class CellGraph:
    """Non-negative weights without a diagonal. Unless ``kind`` is ``"space"``, row is now and column is later.

    ``slides`` numbers each cell's slide from 0, if the graph is spatial and ``report["slide_keys"]`` names any.
    """

    kind: str
    weights: sparse.csr_array
    report: dict[str, Any]
    slides: NDArray[np.intp] | None = None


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

    A spatial graph loses the edges that cross ``sample_key``, and those that cross any other column of ``obs`` that
    is evidently a set of slides. ``categories`` are the covariates' codes for the kept cells.
    """
    if kind not in KINDS:
        raise ValueError(f"graph_kind must be one of {KINDS}; found {kind!r}.")
    if not isinstance(key, str):
        raise TypeError(f"graph is the name of a matrix in adata.obsp; found {type(key).__name__}. Store it there.")
    if sample_key is not None:
        column(adata, "obs", sample_key, "sample_key")
    ask = kind == "auto"
    weights, kind = _interpret(adata, key, kind)
    if len(positions := np.arange(adata.n_obs)[cells]) < adata.n_obs:
        weights = weights[positions][:, positions]

    n_crossing, slides, codes = 0, list[str](), None
    if kind == "space" and weights.nnz:
        slides, codes = find_slides(adata, weights, positions, sample_key, categories or {}, ask=ask)
    if codes is not None:
        weights, n_crossing = within_slides(weights, codes, coordinates(adata, positions))
    if not weights.nnz:
        within = f" within {examples(slides)}" if slides else ""
        raise ValueError(f"graph {key!r} has no edges between the cells in use{within}. Build it again.")
    report = {
        "key": key,
        "kind": kind,
        "slide_keys": np.array(slides, dtype=object),
        "n_edges": int(weights.nnz),
        "n_crossing_edges": n_crossing,
        "n_cells_without_neighbours": int((np.diff(weights.indptr) == 0).sum()),
    }
    logger.info("Reading %(key)r as a %(kind)s graph with %(n_edges)d edges.", report)
    if report["n_crossing_edges"]:
        logger.warning("Dropped %d edges that join different %s.", report["n_crossing_edges"], examples(slides))
    return CellGraph(kind, weights, report, codes)


def _rows(graph: sparse.csr_array) -> NDArray[np.intp]:
    return np.repeat(np.arange(graph.shape[0]), np.diff(graph.indptr))


def _fetch(adata: AnnData, key: str) -> sparse.csr_array:
    """Copy a stored graph, without its diagonal."""
    return _without_diagonal(_stored(adata, key))


def _without_diagonal(graph: sparse.csr_array) -> sparse.csr_array:
    graph.data[_rows(graph) == graph.indices] = 0
    graph.eliminate_zeros()
    return graph


def _stored(adata: AnnData, key: str) -> sparse.csr_array:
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
    if np.isinf(graph.data).any():
        raise ValueError(
            f"graph {key!r} holds {np.isinf(graph.data).sum():,} infinite weights. Squidpy's transform='spectral' "
            "gives them where a cell is no other cell's neighbour: build the graph without transform. Inverse "
            "distances give them where two cells coincide."
        )
    if np.isnan(graph.data).any():
        raise ValueError(f"graph {key!r} holds NaN weights. Build it again, or set them to 0.")
    graph.eliminate_zeros()
    return graph


def _interpret(adata: AnnData, key: str, kind: str) -> tuple[sparse.csr_array, str]:
    from scipy.sparse.csgraph import connected_components

    graph = _stored(adata, key)
    stochastic = is_stochastic(graph)
    graph = _without_diagonal(graph)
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
    if kind != "space" and is_cellrank(adata, key):
        return _directed(adata, key, graph)
    if connected_components(graph, connection="strong")[0] == adata.n_obs:
        if kind == "space":
            return graph + graph.T, "space"
        return _directed(adata, key, graph) if stochastic else (graph, "time")
    if kind == "space":
        return graph, "space"
    if kind == "time":
        if not (graph != graph.T).nnz:
            raise ValueError(f"graph {key!r} is symmetric, so it has no direction in time. See pp.time_graph.")
        return _directed(adata, key, graph) if stochastic else (graph, "time")
    spatial = is_spatial(adata, key, graph)
    if stochastic and not spatial and not is_reversible(graph):
        directed = _directed(adata, key, graph)
        if spatial is None and directed[1] == "flow" and directed[0].nnz == graph.nnz:
            raise ValueError(
                f"graph {key!r} may be transition probabilities or normalised weights of spatial neighbours. "
                "Pass graph_kind='time' if its rows lead to later cells, or graph_kind='space'."
            )
        return directed
    if spatial is False:
        raise ValueError(
            f"graph {key!r} joins cells of similar expression, or at least not neighbours in the tissue. It has no "
            "direction in time, and likeness would pass for influence. Use a graph from Squidpy, scVelo, CellRank or "
            "causal_sc.pp.time_graph. If it does join neighbours in the tissue, pass graph_kind='space'."
        )
    return graph, "space"


def _directed(adata: AnnData, key: str, graph: sparse.csr_array) -> tuple[sparse.csr_array, str]:
    if is_reversible(graph):
        raise ValueError(
            f"graph {key!r} is a symmetric graph with normalised rows, as from CellRank's ConnectivityKernel, so it "
            "has no direction in time. Use a velocity, pseudotime or real-time kernel."
        )
    weights, kind = read_transitions(graph)
    return weights.T.tocsr() if runs_backward(adata, key) else weights, kind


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
