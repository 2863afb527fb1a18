"""Genes that were renamed after the fit. ``uns`` holds names, and a column of ``var`` ties them to today's."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causal_sc._inputs.slots import column, examples, in_memory

if TYPE_CHECKING:
    from collections.abc import Mapping

    from anndata import AnnData
    from numpy.typing import NDArray

_GENE_LISTS = ("genes", "modelled")
_GENE_COLUMNS = ("source", "target", "gene")


def name_column(adata: AnnData, key: str) -> dict[str, NDArray[np.object_]]:
    """Give the column of ``var`` that records today's names."""
    return {f"{key}_fitted_as": np.array(adata.var_names, dtype=object)}


def under_current_names(adata: AnnData, key: str, result: Mapping[str, Any]) -> Mapping[str, Any]:
    """Rename the genes in a result's tables. Without the column, refuse if any that it calls were renamed."""
    if f"{key}_fitted_as" not in list(adata.var.columns):
        _require_same_names(adata, key, result)
        return result
    then, now = np.asarray(column(adata, "var", f"{key}_fitted_as", "key"), object), np.asarray(adata.var_names, object)
    if not (changed := then != now).any():
        return result
    if not adata.var_names.is_unique:
        raise ValueError("Genes were renamed after the fit, and names now repeat. Run adata.var_names_make_unique().")
    names = dict(zip(then[changed], now[changed], strict=True))

    def renamed(values: Any) -> NDArray[np.object_]:
        codes, levels = pd.factorize(np.asarray(values, object))
        return np.array([names.get(level, level) for level in levels], object)[codes]

    def in_table(table: pd.DataFrame) -> pd.DataFrame:
        new = table.assign(**{name: renamed(table[name]) for name in _GENE_COLUMNS if name in table})
        if "source_kind" in table:
            new["source"] = np.where(table["source_kind"] == "gene", new["source"], table["source"].astype(object))
        return new

    return {
        name: in_table(part) if isinstance(part, pd.DataFrame) else renamed(part) if name in _GENE_LISTS else part
        for name, part in result.items()
    }


def _require_same_names(adata: AnnData, key: str, result: Mapping[str, Any]) -> None:
    """Tell renamed genes from dropped ones: ``varp`` still holds the edges of the first kind."""
    if "edges" not in result:
        return
    called = result["edges"][result["edges"]["called"]].drop_duplicates(["source", "target"])
    named = called["source"].isin(adata.var_names) & called["target"].isin(adata.var_names)
    if named.all():
        return
    if key in adata.varp:
        lost = in_memory(adata.varp[key]).count_nonzero() > named.sum()
    else:
        lost = "genes" in result and not adata.var_names.isin(np.asarray(result["genes"], object)).any()
    if lost:
        raise ValueError(
            f"Genes were renamed after the fit: the result has {examples(called['source'][~named].unique(), 3)}, "
            f"and var_names has {examples(adata.var_names, 3)}. Restore the old var_names, or run the tool again."
        )
