"""What GEASS found along time besides pairs: regulons, their activity, and the drivers of each fate."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causal_sc._results import slot, stored
from causal_sc._results.tables import readable

from ._edges import edges
from ._responses import require_one_fit

if TYPE_CHECKING:
    from collections.abc import Mapping

    from anndata import AnnData

_NEEDS = {"regulators": "a velocity or time graph", "drivers": "a velocity or time graph, and fates="}


def _with(adata: AnnData, key: str, part: str) -> Mapping[str, Any]:
    if part not in (result := stored(adata, key, "geass")):
        raise KeyError(f"The result {key!r} has no {part}. Run tl.geass with {_NEEDS[part]}.")
    return result


def regulons(adata: AnnData, key: str = "geass", *, fate: str | None = None) -> pd.DataFrame:
    """List each regulator's targets, as the ``net`` that decoupler reads.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass`.
    key
        The result's name.
    fate
        Keep only the edges that were found in this fate's lineage. By default each pair's best row counts.

    Returns
    -------
    ``source``, ``target`` and the signed ``weight``, one row a pair, with the regulators of most targets first.
    """
    stored(adata, key, "geass")
    table = edges(adata, key) if fate is None else in_lineage(adata, key, fate)
    table = table.drop_duplicates(["source", "target"])[["source", "target", "weight"]]
    rank = table["source"].value_counts().index.get_indexer(table["source"])
    return table.iloc[np.argsort(rank, kind="stable")].reset_index(drop=True)


def in_lineage(adata: AnnData, key: str, fate: str) -> pd.DataFrame:
    """Give the edges of one fate's lineage."""
    if fate not in (names := list(_with(adata, key, "drivers")["fates"])):
        raise KeyError(f"fate must be one of {names}; found {fate!r}.")
    table = edges(adata, key)
    return table[table["receiver"] == fate]


def activity(adata: AnnData, key: str = "geass") -> pd.DataFrame:
    """Score each regulator's activity in each cell: the sum of its targets' levels, weighted by its edges.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass` along time.
    key
        The result's name.

    Returns
    -------
    Cells by regulators, in standard deviations, with the regulators of most targets first, up to 25 million values.
    """
    result = _with(adata, key, "regulators")
    require_one_fit(adata, key, result)
    names = pd.Index(np.asarray(result["regulators"]["gene"], object))
    table = pd.DataFrame(np.array(slot(adata, "obsm", f"{key}_activity")), adata.obs_names, names)
    return table.loc[:, names.isin(adata.var_names)]


def fates(adata: AnnData, key: str = "geass") -> pd.DataFrame:
    """Give each cell's probability of each fate, as the fit computed or read it.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass` with ``fates``.
    key
        The result's name.

    Returns
    -------
    Cells by fates. A cell from which the graph leads to no fate has NaN.
    """
    result = _with(adata, key, "drivers")
    require_one_fit(adata, key, result)
    return pd.DataFrame(np.array(slot(adata, "obsm", f"{key}_fates")), adata.obs_names, list(result["fates"]))


def drivers(adata: AnnData, key: str = "geass") -> pd.DataFrame:
    """Rank the genes that go with each fate among the cells that have not reached one.

    A driver is a candidate, and no edge: an early marker of a fate looks the same as its cause.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass` with ``fates``.
    key
        The result's name.

    Returns
    -------
    One row for each of the ``sources`` and each fate: ``gene``, ``fate``, the correlation with the fate's probability
    as ``weight``, its ``se``, ``qvalue``, and whether that is ``significant`` at the fit's ``fdr``. A positive weight
    favours the fate, and the largest comes first.
    """
    table = _with(adata, key, "drivers")["drivers"]
    return readable(table[table["gene"].isin(adata.var_names)])
