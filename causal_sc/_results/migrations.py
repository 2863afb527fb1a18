"""Older stored formats, read as the current one. Nothing in the AnnData is changed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from causal_sc._inputs.slots import in_memory

from .responses import from_genes
from .screens import screen_of_format_1
from .tables import at_one_step, empty_tables

if TYPE_CHECKING:
    from collections.abc import Mapping

    import pandas as pd
    from anndata import AnnData
    from numpy.typing import NDArray


def migrated(result: Mapping[str, Any]) -> Mapping[str, Any]:
    """Give a result of format 1 the tables and columns of format 2."""
    if result["format_version"] > 1 or "edges" not in result:
        return result
    if result["method"] == "nodags":
        return screen_of_format_1(result)
    return {**empty_tables(), **result, "edges": at_one_step(result["edges"]), "units": "steps"}


def responses_of_format_1(
    adata: AnnData, key: str, result: Mapping[str, Any]
) -> tuple[pd.DataFrame, NDArray[np.float32], NDArray[np.float32]]:
    """Follow the pairs of format 1, which stored genes and a graph, and so needs every cell of the fit."""
    report = result["expression"]
    if adata.n_obs != report["n_cells"] + report["n_empty_cells"] or f"{key}_graph" not in adata.obsp:
        raise ValueError(
            f"The result {key!r} was stored by release 0.1, whose per-cell values do not survive a subset or a concat "
            "of the cells. Call this on the whole AnnData, or run tl.geass again."
        )
    level, response = (np.asarray(in_memory(adata.obsm[f"{key}_{part}"])) for part in ("level", "response"))
    graph = in_memory(adata.obsp[f"{key}_graph"])
    return from_genes(result["edges"], result["genes"], level, response, graph, result["graph"]["kind"])
