"""The edge table of either tool."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from causal_sc._results import stored
from causal_sc._results.tables import readable

if TYPE_CHECKING:
    from collections.abc import Mapping

    import pandas as pd
    from anndata import AnnData


def edges(adata: AnnData, key: str, *, uncalled: bool = False) -> pd.DataFrame:
    """List which gene acts on which, best first.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass` or :func:`~causal_sc.tl.nodags`.
    key
        The result's name: ``"geass"``, ``"nodags"`` or the ``key_added`` of the call.
    uncalled
        Also list the best edges that missed the cut, marked by a ``called`` column.

    Returns
    -------
    One row an edge, with ``source``, ``target``, the signed ``weight``, ``qvalue``, ``evidence`` and the
    tool's own columns. Edges of genes that are no longer in ``adata`` are left out. In tissue,
    ``attrs["detectable"]`` is about the smallest weight that would have been found in all cells together.
    """
    result = stored(adata, key)
    table = of_present_genes(adata, result["edges"].astype({"source": object, "target": object}))
    table = table if uncalled else table[table["called"]].drop(columns="called")
    return with_detectable(
        readable(table) if result["method"] == "geass" else table.reset_index(drop=True), result, "edge"
    )


def of_present_genes(adata: AnnData, table: pd.DataFrame) -> pd.DataFrame:
    """Drop the rows of genes that are no longer in ``adata``."""
    is_type = table["source_kind"] != "gene" if "source_kind" in table else False
    return table[(is_type | table["source"].isin(adata.var_names)) & table["target"].isin(adata.var_names)]


def with_detectable(table: pd.DataFrame, result: Mapping[str, Any], claim: str) -> pd.DataFrame:
    """Note in ``attrs`` the smallest effect that would have been found, where the result holds one."""
    if "detectable" in result:
        table.attrs["detectable"] = float(result["detectable"][claim])
    return table
