"""Joining tables of tests."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from collections.abc import Sequence


def stacked(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Stack tables in the columns of the first. Empty ones are passed over, or they would change the columns' types."""
    return pd.concat([table[tables[0].columns] for table in tables if len(table)] or tables[:1], ignore_index=True)
