"""Counts and lists as the summaries word them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

N_SHOWN = 3


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


def pair_list(table: pd.DataFrame, noun: str) -> str:
    """Count and show pairs. Two readings of one pair, or its rows in several receivers, count once."""
    directed = table["directed"] if "directed" in table else [noun == "edge"] * len(table)
    pairs: dict[Any, str] = {}
    for source, target, has_arrow in zip(table["source"], table["target"], directed, strict=True):
        pairs.setdefault(
            (source, target) if has_arrow else frozenset((source, target)),
            f"{source} {'->' if has_arrow else '--'} {target}",
        )
    shown = [*list(pairs.values())[:N_SHOWN], "and more"][: min(len(pairs), N_SHOWN + 1)]
    text = count(len(pairs), noun) + f": {', '.join(shown)}" * bool(pairs)
    return text + (
        f" (weights from about {table.attrs['detectable']:.2f} would have been found)"
        if not pairs and table.attrs
        else ""
    )
