"""The per-cell part of a GEASS result: for each followed pair, every cell's exposure and response.

Each value belongs to one cell, and each pair's curve is stored, so a subset of the cells gives the same numbers.
"""

from __future__ import annotations

import zlib
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causal_sc._geass.settings import n_followed
from causal_sc._stats.curves import bump
from causal_sc._stats.graphs import row_mean

if TYPE_CHECKING:
    from collections.abc import Mapping

    from numpy.typing import NDArray


def with_curves(pairs: pd.DataFrame, exposure: NDArray[np.float32], response: NDArray[np.float32]) -> pd.DataFrame:
    """Add each pair's standardised curve, ``intercept + slope x + bend bump(x)``: a line unless it is ``curved``."""
    terms = np.zeros((len(pairs), 3), np.float32)
    terms[:, 1] = np.where(pairs["weight"] < 0, -1, 1)
    for at in np.flatnonzero(pairs["curved"]):
        x, y = (values[np.isfinite(exposure[:, at]), at] for values in (exposure, response))
        design = np.column_stack([np.ones_like(x), x, bump(x)])
        fitted = np.linalg.lstsq(design, y - y.mean())[0]
        terms[at] = fitted / max((design @ fitted).std(), 1e-6)
    return pairs.assign(intercept=terms[:, 0], slope=terms[:, 1], bend=terms[:, 2]).reset_index(drop=True)


def fingerprint(*arrays: NDArray[Any]) -> int:
    """Give a number that tells one fit's cells from another's after they are joined."""
    return sum(zlib.crc32(array[:1000].tobytes()) for array in arrays) % 2**31


def from_genes(
    edges: pd.DataFrame,
    genes: NDArray[Any],
    level: NDArray[Any],
    response: NDArray[Any],
    graph: Any,
    kind: str,
    receivers: Mapping[str, NDArray[np.bool_]] | None = None,
) -> tuple[pd.DataFrame, NDArray[np.float32], NDArray[np.float32]]:
    """Follow called pairs from the levels and responses of their ``genes``, on a graph of the cells that act on each.

    This serves results along time, and those of format 1. ``receivers`` marks the cells of each lineage.
    """
    index, mean = pd.Index(np.asarray(genes, object)), row_mean(graph)
    pairs = edges[edges["called"] & edges["source"].isin(index) & edges["target"].isin(index)]
    pairs = pairs[: n_followed(len(level))]
    x, y = np.zeros((2, len(level), len(pairs)), np.float32)
    for at, pair in enumerate(pairs.itertuples()):
        source, target = index.get_indexer([pair.source, pair.target])
        sent, observed = level[:, source], response[:, target]
        for _ in range(pair.lag - 1 if kind == "track" else 0):
            sent = mean @ sent
        # The exposure loses what the sink lost: its confounders or, along a flow, the sink's own decay.
        line = _standardize(mean @ (response[:, source] if kind == "space" else sent))
        if kind == "flow":
            own = _standardize(mean @ level[:, target])
            line, observed = (_standardize(v - own * (own @ v) / len(own)) for v in (line, observed))
        x[:, at], y[:, at] = line, observed
        if pair.curved:  # the bend lies on the scale that the cell sees, so the curve gets its trend back
            x[:, at] = seen = _standardize(mean @ sent)
            slope = np.linalg.lstsq(np.column_stack([line, _standardize(bump(seen))]), observed)[0][0]
            y[:, at] += slope * (seen / max(float(line @ seen) / len(line), 0.3) - line)
        if receivers and pair.receiver in receivers:
            x[~receivers[pair.receiver], at] = y[~receivers[pair.receiver], at] = np.nan
    columns = ["source", "target", "receiver", "range", "weight", "curved", "directed", "qvalue", "module"]
    table = pairs[columns].assign(source_kind="gene", claim="edge", reason="edge")
    return with_curves(table, x, y), x, y


def _standardize(x: NDArray[Any]) -> NDArray[np.float32]:
    return (x - x.mean()) / max(x.std(), 1e-6)
