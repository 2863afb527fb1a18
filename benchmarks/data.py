"""Read the public data from the folder that the user names."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import anndata as ad
import numpy as np
from anndata import AnnData
from numpy.typing import NDArray
from scipy import sparse


def read(folder: Path, pattern: str) -> list[AnnData]:
    """Read the h5ad files whose names match, in the order of their names."""
    paths = sorted(folder.glob(f"{pattern}.h5ad"))
    if not paths:
        raise FileNotFoundError(f"{folder} has no {pattern}.h5ad. docs/benchmarks.md describes the files.")
    return [ad.read_h5ad(path) for path in paths]


def dense(x: Any) -> NDArray:
    return x.toarray() if sparse.issparse(x) else np.asarray(x)


def add_velocity_graph(adata: AnnData) -> None:
    """Normalise the counts and their layers, and add scVelo's velocity graph."""
    import scanpy as sc
    import scvelo as scv

    scv.settings.verbosity = 0
    scv.pp.normalize_per_cell(adata, enforce=True)
    sc.pp.log1p(adata)
    sc.pp.pca(adata, n_comps=30)
    sc.pp.neighbors(adata, 30, transformer="sklearn")
    scv.pp.moments(adata, n_pcs=None, n_neighbors=None)
    scv.tl.velocity(adata, mode="deterministic")
    scv.tl.velocity_graph(adata, n_jobs=1, show_progress_bar=False)
