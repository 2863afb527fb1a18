"""Cell types: one label a cell, or the proportions of types in each spot."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse

from .slots import as_text, column, examples, in_memory

if TYPE_CHECKING:
    from anndata import AnnData
    from numpy.typing import NDArray

MAX_TYPES = 300
POOLED = "all"


@dataclass(frozen=True)
class CellTypes:
    """``mixture`` is cells by ``names``, and its rows add up to 1. ``codes`` is each cell's largest type."""

    names: list[str]
    codes: NDArray[np.intp]
    mixture: NDArray[np.float32]


def read_cell_types(adata: AnnData, key: str | None, cells: NDArray[np.intp]) -> CellTypes:
    """Read a column of ``obs`` or else a table in ``obsm``. Cells without a label form a type of their own."""
    if key is None:
        return CellTypes([], np.zeros(len(cells), np.intp), np.zeros((len(cells), 0), np.float32))
    if key in adata.obsm and key not in list(adata.obs.columns):
        names, mixture = _proportions(adata, key, cells)
    else:
        labels = as_text(column(adata, "obs", key, "cell_type_key").iloc[cells]).remove_unused_categories()
        _require_few(key, names := labels.categories.tolist())
        mixture = np.eye(len(names), dtype=np.float32)[labels.codes]
    if POOLED in names:
        raise ValueError(f"cell_type_key: {POOLED!r} stands for all types in the tables. Rename that type in {key!r}.")
    return CellTypes(names, mixture.argmax(1), mixture)


def _require_few(key: str, names: list[str]) -> None:
    if len(names) > MAX_TYPES:
        raise ValueError(
            f"cell_type_key: {key!r} has {len(names):,} types, such as {examples(names, 3)}; the limit is {MAX_TYPES}. "
            "Use a coarser annotation."
        )


def _proportions(adata: AnnData, key: str, cells: NDArray[np.intp]) -> tuple[list[str], NDArray[np.float32]]:
    """Scale abundances, percentages or proportions to add up to 1."""
    stored = adata.obsm[key]
    stored = stored.to_memory() if hasattr(stored, "to_memory") else in_memory(stored)
    table = pd.DataFrame(stored.toarray() if sparse.issparse(stored) else stored).iloc[cells]
    _require_few(key, names := [str(name) for name in table.columns])
    values = table.apply(pd.to_numeric, errors="coerce").to_numpy(np.float32, na_value=np.nan)
    # Deconvolution by least squares leaves small negative shares. Embeddings have large ones.
    if (wrong := ~np.isfinite(values) | (values < -0.01 * np.nansum(np.abs(values), 1, keepdims=True))).any():
        raise ValueError(
            f"cell_type_key: adata.obsm[{key!r}] must hold the amount of each type, but is negative, missing or no "
            f"number in {wrong.any(1).sum():,} rows of {examples(np.array(names)[wrong.any(0)])}. Mend or drop them."
        )
    values = np.maximum(values, 0)
    return names, values / np.maximum(values.sum(1, keepdims=True), np.finfo(np.float32).tiny)
