"""The edge table of either tool."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from causal_sc._results import stored
from causal_sc._results.tables import readable

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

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
    It is the same for a screen, whose columns are explained under :ref:`screen-edges`.
    """
    result = stored(adata, key)
    table = result["edges"].astype({"source": object, "target": object})
    if result["method"] == "nodags":
        table = _with_alternatives(table, result["alternatives"])
    table = of_present_genes(adata, table, result.get("unmeasured_targets", ()))
    table = table if uncalled else table[table["called"]].drop(columns="called")
    return with_detectable(readable(table), result, "edge")


def _with_alternatives(table: pd.DataFrame, alternatives: pd.DataFrame) -> pd.DataFrame:
    joined = readable(alternatives).groupby(["source", "target"])["gene"].agg("|".join).to_dict()
    pairs = zip(table["source"], table["target"], strict=True)
    return table.assign(alternatives=np.array([joined.get(pair, "") for pair in pairs], object))


def of_present_genes(adata: AnnData, table: pd.DataFrame, unmeasured: Iterable[str] = ()) -> pd.DataFrame:
    """Drop the rows of genes that are no longer in ``adata``. The ``unmeasured`` never were."""
    names = [*adata.var_names, *unmeasured]
    is_type = table["source_kind"] != "gene" if "source_kind" in table else False
    return table[(is_type | table["source"].isin(names)) & table["target"].isin(names)]


def with_detectable(table: pd.DataFrame, result: Mapping[str, Any], claim: str) -> pd.DataFrame:
    """Note in ``attrs`` the smallest effect that would have been found, where the result holds one."""
    if "detectable" in result:
        table.attrs["detectable"] = float(result["detectable"][claim])
    return table
