"""The edge table of either tool."""

from __future__ import annotations

from typing import TYPE_CHECKING

from causal_sc._results import stored

if TYPE_CHECKING:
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
    tool's own columns. Edges of genes that are no longer in ``adata`` are left out.
    """
    table = stored(adata, key)["edges"].astype({"source": object, "target": object})
    table = table[table["source"].isin(adata.var_names) & table["target"].isin(adata.var_names)]
    if not uncalled:
        table = table[table["called"]].drop(columns="called")
    return table.reset_index(drop=True)
