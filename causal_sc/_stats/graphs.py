"""Averages over a cell graph."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse


def row_mean(graph: Any) -> sparse.csr_array:
    """Scale each row of a graph to sum to one. Empty rows stay empty."""
    graph = sparse.csr_array(graph, dtype=np.float32, copy=True)
    graph.data /= np.repeat(graph.sum(1), np.diff(graph.indptr))
    return graph
