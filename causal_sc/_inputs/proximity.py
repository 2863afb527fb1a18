"""Whether a graph joins cells that are close in the tissue, or merely alike."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial.distance import cdist

from .slides import coordinates
from .slots import in_memory

if TYPE_CHECKING:
    from anndata import AnnData
    from numpy.typing import NDArray
    from scipy import sparse

POSITIONS = re.compile(r"spatial|coord|centroid|xy|position|location", re.IGNORECASE)
N_EDGES, N_OTHERS, N_STEPS = 300, 20_000, 16


def is_spatial(adata: AnnData, key: str, graph: sparse.csr_array) -> bool | None:
    """Judge by the cells' positions or, failing those, by what is recorded. Give None if nothing tells."""
    built_on = _scanpy_representation(adata, key)
    if POSITIONS.search(key) or POSITIONS.search(built_on or ""):
        return True
    if (xy := coordinates(adata, np.arange(adata.n_obs))) is not None and built_on is None:
        return _spreads(graph, xy) or _joins_nearest(graph, xy)
    if built_on is not None:
        return xy is not None and _joins_nearest(graph, xy)
    embeddings = [name for name in adata.obsm if name.startswith("X_") and not POSITIONS.search(name)]
    stored = (in_memory(adata.obsm[name]) for name in embeddings)
    alike = (_joins_nearest(graph, points) for points in stored if isinstance(points, np.ndarray))
    return False if key in ("connectivities", "distances") or any(alike) else None


def _scanpy_representation(adata: AnnData, key: str) -> str | None:
    """Give what ``scanpy.pp.neighbors`` built the graph on, or None if it left no record of it."""
    for record in adata.uns.values():
        if isinstance(record, Mapping) and isinstance(params := record.get("params"), Mapping):
            written = [str(in_memory(record.get(f"{part}_key"))) for part in ("connectivities", "distances")]
            if key in written and "coord_type" not in params:  # Squidpy's record is alike, but for this
                return str(in_memory(params.get("use_rep", "X_pca")))
    return None


def _spreads(graph: sparse.csr_array, points: NDArray[np.float64]) -> bool:
    """Say whether a random walk keeps moving away, as it does in space however many slides are overlaid.

    It gets about four times as far in sixteen steps as in one. Among cells that are alike, one step is as far as any.
    """
    rng, degree = np.random.default_rng(0), np.diff(graph.indptr)
    start = at = rng.choice(np.flatnonzero(degree), N_EDGES)
    reach = []
    for _ in range(N_STEPS):
        edge = np.minimum(graph.indptr[at] + (rng.random(len(at)) * degree[at]).astype(np.intp), graph.nnz - 1)
        at = np.where(degree[at] > 0, graph.indices[edge], at)
        reach.append(np.median(np.linalg.norm(points[at] - points[start], axis=1)))
    return bool(reach[-1] > 2 * reach[0])


def _joins_nearest(graph: sparse.csr_array, points: NDArray[np.float64]) -> bool:
    """Say whether a typical edge passes over few cells: at most five times as many as a cell has neighbours."""
    n, chosen = len(points), np.arange(0, graph.nnz, graph.nnz // N_EDGES + 1)
    start, end = np.searchsorted(graph.indptr, chosen, "right") - 1, graph.indices[chosen]
    points = points.reshape(n, -1)
    length = np.linalg.norm(points[start] - points[end], axis=1, keepdims=True)
    closer = (cdist(points[start], points[:: n // N_OTHERS + 1]) < length).mean(1)
    return bool(np.median(closer) <= min(5 * graph.nnz / n**2, 0.25))
