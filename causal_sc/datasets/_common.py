"""What the simulators of cells on a graph share."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial import KDTree

if TYPE_CHECKING:
    from numpy.typing import NDArray


def require_at_least(minimum: int, **sizes: int) -> None:
    """Refuse any of the named sizes that is below ``minimum``."""
    for name, size in sizes.items():
        if size < minimum:
            raise ValueError(f"{name} must be at least {minimum}; got {size}.")


def draw_genes(rng: np.random.Generator, n_genes: int, n_planted: int) -> NDArray[np.int64]:
    """Pick the positions of the planted genes, so that gene order gives nothing away."""
    if n_planted > n_genes:
        raise ValueError(f"The planted effects need {n_planted} genes, but n_genes={n_genes}. Raise it or plant fewer.")
    return rng.permutation(n_genes)[:n_planted]


def numbered(prefix: str, n: int) -> pd.Index:
    """Name ``n`` things ``prefix0``, ``prefix1`` and so on."""
    return prefix + pd.RangeIndex(n).astype(str)


def edge_matrix(sources: NDArray, targets: NDArray, values: NDArray, n_genes: int) -> sparse.csr_matrix:
    """Enter edges in a genes-by-genes matrix whose row acts on its column."""
    return sparse.csr_matrix((values, (sources, targets)), shape=(n_genes, n_genes))


def standardised(x: NDArray) -> NDArray:
    """Give each column mean 0 and variance 1."""
    return (x - x.mean(axis=0)) / x.std(axis=0)


def nearest(points: NDArray, k: int) -> NDArray[np.intp]:
    """List each point's ``k`` nearest other points, in ascending order of position."""
    return np.sort(KDTree(points).query(points, k + 1)[1][:, 1:], axis=1)


def neighbour_graph(neighbours: NDArray, weights: NDArray | float = 1.0) -> sparse.csr_matrix:
    """Turn a cells-by-k table of neighbours into a cells-by-cells matrix."""
    n, k = neighbours.shape
    values = np.broadcast_to(weights, (n, k)).astype(np.float32).ravel()
    return sparse.csr_matrix((values, neighbours.ravel(), np.arange(n + 1) * k), shape=(n, n), copy=True)
