"""The fates that the user names: terminal cell types, or CellRank's probabilities."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .candidates import listed
from .cell_types import POOLED
from .slots import column, examples, in_memory

if TYPE_CHECKING:
    from collections.abc import Iterable

    from anndata import AnnData
    from numpy.typing import NDArray

    from .cell_types import CellTypes

MAX_FATES = 30


def terminal_cells(fates: str | Iterable[str], types: CellTypes) -> tuple[list[str], NDArray[np.bool_]]:
    """Give the fates' names, and mark the cells of each. Letter case matters only where it tells two types apart."""
    if not types.names:
        raise ValueError("fates names terminal cell types, so pass cell_type_key too. Or name a table in adata.obsm.")
    found = []
    for name in listed(fates):
        meant = [name] if name in types.names else [own for own in types.names if own.casefold() == name.casefold()]
        if len(meant) != 1:
            raise KeyError(f"fates: {name!r} is not one cell type, and not in obsm; found {examples(types.names, 30)}.")
        found.append(meant[0])
    names = _checked(list(dict.fromkeys(found)))
    return names, types.codes[:, None] == [types.names.index(name) for name in names]


def given_probabilities(adata: AnnData, key: str, cells: NDArray[np.intp]) -> tuple[list[str], NDArray[np.float32]]:
    """Read a table of cells by fates. A saved CellRank result has lost its names, which ``obs`` still holds."""
    stored: Any = adata.obsm[key]
    stored = stored.to_memory() if hasattr(stored, "to_memory") else in_memory(stored)
    table = pd.DataFrame(stored if isinstance(stored, pd.DataFrame) else np.asarray(stored))
    names, states = getattr(stored, "names", table.columns), f"term_states_{key.rpartition('_')[2]}"
    if isinstance(names, pd.RangeIndex) and states in list(adata.obs.columns):
        kinds = column(adata, "obs", states, "fates").astype("category").cat.categories
        names = kinds if len(kinds) == len(names) else names
    values = table.apply(pd.to_numeric, errors="coerce").to_numpy(np.float32, na_value=np.nan)[cells]
    if not np.isfinite(values).all(1).any() or (values < -1e-3).any() or (values.sum(1) > 1.01).any():
        raise ValueError(f"fates: adata.obsm[{key!r}] must hold probabilities, which add up to at most 1 in a cell.")
    return _checked([str(name) for name in names]), np.where(np.isfinite(values).all(1, keepdims=True), values, np.nan)


def _checked(names: list[str]) -> list[str]:
    if not 2 <= len(names) <= MAX_FATES:
        raise ValueError(
            f"fates must name 2 to {MAX_FATES} fates, since a driver favours one over the others; "
            f"found {examples(names)}."
        )
    if POOLED in names or len(set(names)) < len(names):
        raise ValueError(f"fates must have different names, and none may be {POOLED!r}; found {examples(names, 30)}.")
    return names
