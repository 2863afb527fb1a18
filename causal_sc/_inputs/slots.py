"""Fetching from an AnnData, whether it is in memory or lazy, with errors that say what is there instead."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING, Any
from unicodedata import normalize

import pandas as pd

if TYPE_CHECKING:
    from collections.abc import Iterable

    from anndata import AnnData


def examples(values: Iterable[Any], count: int = 5) -> str:
    """Quote the first few values, for a message.

    >>> examples("abc", 2)
    "'a', 'b', ..."
    """
    shown = [repr(str(value)) for value in islice((value for value in values if value is not None), count + 1)]
    return ", ".join(shown[:count] + ["..."] * (len(shown) > count)) or "none"


def in_memory(value: Any) -> Any:
    """Compute a Dask array; anything else is given back as it is."""
    return value.compute() if hasattr(value, "to_delayed") else value


def require_anndata(data: Any) -> None:
    """Refuse anything but an AnnData, and say how to take one out of a SpatialData or MuData."""
    for attribute, kind in {"tables": "SpatialData", "mod": "MuData"}.items():
        if hasattr(getattr(data, attribute, None), "keys"):
            names = list(getattr(data, attribute).keys())
            usual = next((name for name in names if name.casefold() in {"rna", "gex", "table"}), None)
            raise TypeError(
                f"Expected an AnnData; found a {kind} that holds {examples(names, 20)}. Pass the one with the genes, "
                f"as in data.{attribute}[{usual or next(iter(names), 'table')!r}]. The result is written into it, and "
                "the obs columns that you name must be its own."
            )
    if not hasattr(data, "obs_names"):
        raise TypeError(f"Expected an AnnData; found {type(data).__name__}. Read a file with anndata.read_h5ad.")


def column(adata: AnnData, axis: str, name: str, argument: str) -> pd.Series:
    """Fetch the column of ``obs`` or ``var`` that the user named in ``argument``."""
    frame = getattr(adata, axis)
    if name not in list(frame.columns):
        raise KeyError(f"{argument}: no column {name!r} in adata.{axis}; found {examples(frame.columns, 20)}.")
    return frame[name] if isinstance(frame, pd.DataFrame) else frame[[name]].to_memory()[name]


def as_text(values: pd.Series) -> pd.Categorical:
    """Read a column as labels: stripped text in sorted order, with ``3.0`` as ``"3"`` and a gap as ``"nan"``."""
    codes, levels = pd.factorize(values)
    text = [str(int(v) if isinstance(v, float) and v.is_integer() else v).strip() for v in levels.tolist()]
    return pd.Categorical([normalize("NFC", level) for level in text] + ["nan"] * bool((codes < 0).any()))[codes]
