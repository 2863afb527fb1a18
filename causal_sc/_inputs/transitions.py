"""Transition matrices, such as CellRank's, as graphs that run forward in time."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from .slots import in_memory

if TYPE_CHECKING:
    from anndata import AnnData

BACKWARD = re.compile(r"(?<![a-z])(bwd|backwards?)(?![a-z])", re.IGNORECASE)
PRUNED = np.float32(1e-12)
N_EDGES = 500


def is_cellrank(adata: AnnData, key: str) -> bool:
    """Say whether CellRank wrote ``key``, by its name or by the record beside it."""
    record = adata.uns.get(f"{key}_params")
    return key.startswith(("T_fwd", "T_bwd")) or (isinstance(record, Mapping) and {"init", "params"} <= set(record))


def is_stochastic(stored: sparse.csr_array) -> bool:
    """Say whether each row that has any weights holds probabilities, and most are uneven: not a plain mean."""
    sums = stored.sum(1, dtype=np.float64)
    if not (sums.any() and np.allclose(sums[sums > 0], 1, atol=1e-3)):
        return False
    return bool(np.mean(stored.max(1).toarray().ravel() * np.diff(stored.indptr) > 1.001 * sums) > 0.5)


def is_reversible(graph: sparse.csr_array) -> bool:
    """Apply Kolmogorov's criterion to triangles. A row-normalised symmetric graph meets it, and has no direction."""
    back = graph.T.tocsr()
    if not graph.nnz or ((graph != 0) != (back != 0)).nnz:
        return False
    chosen = np.arange(0, graph.nnz, graph.nnz // N_EDGES + 1)
    i, j = np.searchsorted(graph.indptr, chosen, "right") - 1, graph.indices[chosen]
    one_way, other_way = graph[i].multiply(back[j]).sum(1) * back[i, j], back[i].multiply(graph[j]).sum(1) * graph[i, j]
    return bool(one_way.any() and np.allclose(one_way, other_way, rtol=1e-3, atol=0))


def runs_backward(adata: AnnData, key: str) -> bool:
    """Say whether the matrix leads from a cell to its past."""
    record = adata.uns.get(f"{key}_params")
    init = record.get("init") if isinstance(record, Mapping) else None
    # A combination of kernels is recorded as forward whichever way it runs, so the name counts too.
    return bool(BACKWARD.search(key) or (isinstance(init, Mapping) and in_memory(init.get("backward"))))


def read_transitions(graph: sparse.csr_array) -> tuple[sparse.csr_array, str]:
    """Read transitions as steps between time points (``"time"``) or as a tilted neighbour graph (``"flow"``)."""
    # Transport between time points never returns. Moves within one are added only to keep the chain alive.
    part = connected_components(graph, connection="strong")[1]
    edges = graph.tocoo()
    onward = part[edges.row] != part[edges.col]
    steps = sparse.csr_array((edges.data[onward], (edges.row[onward], edges.col[onward])), graph.shape)
    sizes = np.bincount(part)
    # In a pruned neighbour graph most cells can return, and only those at the borders of such sets move on for good.
    leaves = np.bincount(part, np.diff(steps.indptr) > 0) / sizes
    if steps.nnz and (leaves[sizes > 1] % 1 == 0).all() and (steps.sum(0) + steps.sum(1) > 0).mean() > 0.5:
        return steps, "time"
    return _with_pruned_neighbours(graph), "flow"


def _with_pruned_neighbours(graph: sparse.csr_array) -> sparse.csr_array:
    """Put back, at next to no weight, the steps into the past that a kernel deleted: flow is judged against them.

    The neighbour graph was symmetric, so they are the reverses of the one-way edges, which then form no cycle.
    A k-nearest graph has such edges too, but the same number of neighbours for every cell.
    """
    linked = sparse.csr_array(graph != 0, dtype=np.float32)
    one_way = sparse.csr_array(linked > linked.T, dtype=np.float32)
    if any(np.bincount(linked.sum(axis).astype(np.intp)).max() > 0.9 * graph.shape[0] for axis in (0, 1)):
        return graph
    cycles = np.bincount(connected_components(one_way, connection="strong")[1])
    return graph if cycles[cycles > 1].sum() > graph.shape[0] / 2 else sparse.csr_array(graph + one_way.T * PRUNED)
