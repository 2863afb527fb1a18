"""The tables of a GEASS result in the form in which they are stored."""

from __future__ import annotations

import numpy as np
import pandas as pd

_PAIR = {"source": object, "source_kind": object, "target": object, "receiver": object}
_EFFECT = {"weight": float, "se": float, "qvalue": float}
_COLUMNS: dict[str, dict[str, type]] = {
    "associations": {**_PAIR, "range": float, **_EFFECT, "programme": int},
    "programmes": {
        "programme": int, "receiver": object, "senders": object, "range": float, **_EFFECT, "claim": object,
        "confirmed": bool,
    },
    "programme_genes": {"programme": int, "gene": object, "role": object, "weight": float},
    "distances": {**_PAIR, "start": float, "stop": float, "weight": float, "se": float},
    "senders": {"source": object, "target": object, "groupby": object, "sender": object, "receiver": object, **_EFFECT},
}  # fmt: skip
_OPTIONAL: dict[str, dict[str, type]] = {
    "regulators": {"gene": object},
    "drivers": {"gene": object, "fate": object, **_EFFECT, "significant": bool},
}


def storable(table: pd.DataFrame) -> pd.DataFrame:
    """Make text categorical, which h5ad and zarr keep under every release of pandas, even with no rows."""
    text = [name for name in table if table[name].dtype.kind not in "biuf"]
    coded = {
        name: pd.Categorical(
            np.asarray(table[name], object), pd.Index(pd.unique(np.asarray(table[name], object)), object)
        )
        for name in text
    }
    return table.assign(**coded).reset_index(drop=True)


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """Give a stored table with plain text."""
    return table.astype({name: object for name in table if table[name].dtype.kind not in "biuf"}).reset_index(drop=True)


def in_stored_form(name: str, table: pd.DataFrame) -> pd.DataFrame:
    """Put a table's own columns first, with their types. Further columns follow."""
    own = (_COLUMNS | _OPTIONAL)[name]
    return storable(table[[*own, *(column for column in table if column not in own)]].astype(own))


def empty_tables() -> dict[str, pd.DataFrame]:
    """Give the tables that every result has, without rows."""
    return {name: in_stored_form(name, pd.DataFrame(columns=list(own))) for name, own in _COLUMNS.items()}


def at_one_step(edges: pd.DataFrame) -> pd.DataFrame:
    """Complete the edges of format 1, which were tested in all cells and across single links."""
    se = (edges["weight"].abs() / edges["z"]).where(edges["z"] > 0)
    return edges.assign(
        receiver=pd.Categorical(["all"] * len(edges), pd.Index(["all"], object)), range=edges.get("lag", 1) * 1.0, se=se
    )
