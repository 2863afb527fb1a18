"""A GEASS pair or module along time."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causal_sc._inputs.slots import column
from causal_sc._results import slot, stored
from causal_sc.get._geass_pairs import strength_of
from causal_sc.get._responses import Responses
from causal_sc.pp._time_graph import _times

from ._canvas import (
    FAINT,
    ROLES,
    SMALL,
    canvas,
    describe,
    finish,
    legend,
    strip,
)
from ._geass_pairs import chosen, nothing
from ._heatmap import draw_heatmap
from ._network import genes_of

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes
    from numpy.typing import NDArray

MAX_TIME_BINS = 25
MAX_TIME_GENES = 40


def geass_time(
    adata: AnnData,
    time_key: str,
    source: str | None = None,
    target: str | None = None,
    *,
    module: int | None = None,
    key: str = "geass",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Follow a pair or a module along pseudotime or real time.

    The genes' levels are drawn as two curves or, for more genes, as a heat map of the first 40 in the order of
    their peaks. Above them stands the :func:`~causal_sc.get.strength`. To draw one lineage, pass only its cells.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass`.
    time_key
        The ``obs`` column of times, as for :func:`~causal_sc.pp.time_graph`.
    source, target, module
        Which called pairs to draw; all by default. Without any, the selected genes are drawn.
    key, ax, show
        See :mod:`causal_sc.pl`.
    """
    times, time, bins = in_bins(adata, time_key)
    responses = Responses(adata, key)
    pairs, title = chosen(responses, source, target, module)
    strength = strength_of(responses, pairs, 0)
    kept = pd.Index(np.asarray(stored(adata, key)["genes"], object))
    genes = (pd.Index(genes_of(pairs)) if len(pairs) else kept).intersection(kept, sort=False)
    genes = genes.intersection(adata.var_names, sort=False)[:MAX_TIME_GENES]
    if genes.empty:
        return nothing(ax, show)
    levels = np.asarray(slot(adata, "obsm", f"{key}_level"))[:, kept.get_indexer(genes)]
    curves = pd.DataFrame(levels, columns=genes, copy=False).groupby(bins).mean()
    centres, strength = pd.DataFrame({"time": time, "strength": strength}).groupby(bins).mean().to_numpy().T

    if len(genes) == 2:
        drawn, x = canvas(ax, 5.5), centres
        colours = zip(genes, (ROLES["source"], ROLES["sink"]), ("-", "--"), strict=True)
        legend(drawn, {gene: drawn.plot(x, curves[gene], style, color=c, lw=2)[0] for gene, c, style in colours})
        describe(drawn, x=time_key, y="level (s.d.)")
    else:
        drawn = draw_heatmap(ax, curves[curves.idxmax().sort_values(kind="stable").index].T, "level (s.d.)")
        x = np.arange(len(centres))
        describe(drawn, x=time_key)
    ticks, labels = time_ticks(times, time, centres[0], centres[-1])
    drawn.set_xticks(np.interp(ticks, centres, x), labels, rotation=0, fontsize=SMALL, parse_math=False)
    if pairs.empty:
        describe(drawn, "Selected genes", drawn.get_xlabel(), drawn.get_ylabel())
        return finish(drawn, ax, show)
    above = strip(drawn, 36)
    above.fill_between(x, strength, color=FAINT, linewidth=0)
    describe(above, title, y="strength")
    return finish(drawn, ax, show)


def in_bins(adata: AnnData, time_key: str) -> tuple[pd.Series, NDArray, NDArray]:
    """Give the user's times, those as numbers, and each cell's bin of time."""
    times = column(adata, "obs", time_key, "time_key")
    if not np.isfinite(time := _times(times, time_key)).any():
        raise ValueError(f"time_key: no cell has a time in adata.obs[{time_key!r}].")
    bins = pd.cut(np.where(np.isfinite(time), time, np.nan), np.clip(len(time) // 30, 2, MAX_TIME_BINS), labels=False)
    return times, time, bins


def time_ticks(times: pd.Series, time: NDArray, first: float, last: float) -> tuple[NDArray, list[str]]:
    """Mark round numbers or, for stages and dates, a few of the user's own values."""
    from matplotlib.ticker import MaxNLocator

    if pd.api.types.is_numeric_dtype(times):
        ticks = np.asarray(MaxNLocator(6).tick_values(first, last))
        ticks = ticks[(ticks >= first) & (ticks <= last)]
        return ticks, [f"{tick:g}" for tick in ticks]
    values, cells = np.unique(time, return_index=True)
    cells = cells[np.isfinite(values)]
    cells = cells[:: len(cells) // 7 + 1]
    return time[cells], list(times.iloc[cells].astype(str))
