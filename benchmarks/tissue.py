"""Plain geometry and normalisation of a slide, written apart from the package."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from anndata import AnnData
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial import KDTree

from .data import dense

OPTIONS: dict[str, Any] = {"cell_type_key": "cell_type", "sample_key": "slide"}


def groups(adata: AnnData, *keys: str) -> Iterable[NDArray]:
    return adata.obs.groupby(list(keys), observed=True).indices.values()


def neighbours(adata: AnnData, last: int, first: int = 1) -> NDArray:
    """List each cell's ``first`` to ``last`` nearest cells on its own slide."""
    index = np.zeros((adata.n_obs, last - first + 1), int)
    for cells in groups(adata, "slide"):
        xy = adata.obsm["spatial"][cells]
        index[cells] = cells[KDTree(xy).query(xy, range(first + 1, last + 2))[1]]
    return index


def mean_over(index: NDArray) -> sparse.csr_matrix:
    """Give the matrix that averages over the cells in each row of ``index``."""
    n, k = index.shape
    return sparse.csr_matrix((np.full(n * k, 1 / k), index.ravel(), np.arange(n + 1) * k), (n, n), copy=True)


def with_graph(adata: AnnData) -> AnnData:
    adata.obsp["spatial_connectivities"] = mean_over(neighbours(adata, 6)).sign()
    return adata


def residual_levels(adata: AnnData) -> NDArray:
    """Log-normalise, and remove the mean and a parabola in log depth within each slide and cell type."""
    counts = dense(adata.X).astype(float)
    depth = np.maximum(counts.sum(1), 1)
    x = np.log1p(counts * np.median(depth) / depth[:, None])
    for cells in groups(adata, "slide", "cell_type"):
        x[cells] = residuals(x[cells], np.vander(np.log(depth[cells]), 3))
    return x


def residuals(y: NDArray, design: NDArray) -> NDArray:
    return y - design @ np.linalg.lstsq(design, y)[0]
