"""Where a GEASS pair or module acts, cell by cell: in space, on an embedding or in time."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causal_sc import get
from causal_sc._inputs.slots import as_text, column, examples, in_memory
from causal_sc._results import stored
from causal_sc.pp._time_graph import _times

from ._canvas import (
    FAINT,
    ROLES,
    SIGNED,
    SMALL,
    canvas,
    colour_bar,
    describe,
    finish,
    legend,
    require_positive,
    room,
    strip,
)
from ._geass_pairs import chosen, nothing
from ._heatmap import draw_heatmap
from ._network import genes_of

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes
    from numpy.typing import NDArray

MAX_DOTS = 30_000
MAX_TIME_BINS = 25
MAX_TIME_GENES = 40


def geass_cells(
    adata: AnnData,
    source: str | None = None,
    target: str | None = None,
    *,
    module: int | None = None,
    basis: str | None = None,
    sample_key: str | None = None,
    n_neighbors: int = 50,
    key: str = "geass",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw the :func:`~causal_sc.get.strength` of a pair or a module on the tissue or an embedding.

    Red cells behave as the pair says. The colours span at least six standard errors, which keeps noise between
    cells pale; small patches can still arise by chance. Slides stand side by side, on one scale. More than 30,000
    cells are first pooled into small squares, which then count as the cells.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass`.
    source, target, module
        Which called pairs to draw; all by default.
    basis
        The coordinates in ``obsm``, with or without ``X_``. By default ``"spatial"``, or else ``"umap"``.
    sample_key
        The ``obs`` column of slides. On ``"spatial"`` it defaults to the fit's ``sample_key``, or else to a
        covariate that no edge crosses.
    n_neighbors
        Each cell shows the mean of this many nearest cells, since one cell's strength is mostly noise.
    key, ax, show
        See :mod:`causal_sc.pl`.
    """
    require_positive(n_neighbors=n_neighbors)
    wanted = ["spatial", "X_spatial", "X_umap"] if basis is None else [basis, f"X_{basis}"]
    if (slot := next((name for name in wanted if name in adata.obsm), None)) is None:
        raise KeyError(f"basis: none of {examples(wanted)} is in adata.obsm; found {examples(adata.obsm, 20)}.")
    strength = get.strength(adata, source, target, module=module, key=key).to_numpy()
    pairs, title = chosen(adata, key, source, target, module)
    if pairs.empty:
        return nothing(ax, show)
    if sample_key is None and "spatial" in slot:
        sample_key = _slide_key(adata, key)
    xy = np.asarray(in_memory(adata.obsm[slot]))[:, :2].astype(float)
    placed = np.isfinite(xy).all(1)
    slides = pd.Categorical.from_codes(np.zeros(placed.sum(), np.int8), [""])
    if sample_key is not None:
        slides = as_text(column(adata, "obs", sample_key, "sample_key")[placed])
    xy, headings = _side_by_side(xy[placed], slides.codes, 1.4 if ax is None else np.divide(*room(ax)))

    span = np.maximum(np.ptp(xy, axis=0), np.ptp(xy, axis=0).max() / 100 or 1)
    width, height = np.maximum(span / span.max() * min(3.2 + 0.6 * len(headings), 8), 1.5)
    drawn = canvas(ax, width + 1.2, height + 0.6)
    x, y, values, noise = _smoothed(xy, slides.codes, strength[placed], span, n_neighbors)
    limit = max(np.quantile(np.abs(values), 0.99), 6 * noise) or 1.0
    area = span.prod() * (room(drawn) / span).min() ** 2
    size = np.clip(area / len(xy) if len(xy) <= MAX_DOTS else 3 * area / MAX_DOTS, 1, 60)
    drawn.scatter(x, y, (np.sqrt(size) + 1) ** 2, FAINT, linewidths=0, rasterized=True)  # outlines white cells
    colours = drawn.scatter(x, y, size, values, cmap=SIGNED, vmin=-limit, vmax=limit, lw=0, rasterized=True)
    for name, place in zip(slides.categories, headings, strict=True):
        drawn.annotate(name, place, (0, 4), textcoords="offset points", ha="center", size=SMALL, parse_math=False)
    drawn.set_aspect("equal", adjustable="datalim")
    drawn.set_axis_off()
    drawn.margins(0.02, 0.06)
    colour_bar(drawn, colours, "strength", clipped=np.abs(values).max() > limit)
    describe(drawn, title)
    return finish(drawn, ax, show)


def _slide_key(adata: AnnData, key: str) -> str | None:
    """Find the column of slides, which would otherwise be drawn on top of each other."""
    params = stored(adata, key)["params"]
    if "sample_key" in params:
        return params["sample_key"]
    graph, uncrossed = in_memory(adata.obsp[f"{key}_graph"]).tocoo(), {}
    for name in pd.Index(params["covariates"]).intersection(list(adata.obs.columns)):
        codes, levels = pd.factorize(column(adata, "obs", name, "covariates"))
        if len(levels) > 1 and (codes[graph.row] == codes[graph.col]).all():
            uncrossed[name] = len(levels)
    return max(uncrossed, key=uncrossed.__getitem__, default=None)


def _smoothed(
    xy: NDArray, slide: NDArray, strength: NDArray, span: NDArray, n_neighbors: int
) -> tuple[NDArray, NDArray, NDArray, float]:
    """Give each dot's x, y and mean strength nearby on its slide, and the standard error of such a mean."""
    from scipy.spatial import KDTree

    dots, weight = pd.DataFrame(np.column_stack([xy, slide * span.sum(), strength])), np.ones(len(xy))
    if len(dots) > MAX_DOTS:
        squares = (xy // np.sqrt(span.prod() / MAX_DOTS)).astype(np.int64)
        pooled = dots.groupby([slide, squares[:, 0], squares[:, 1]])
        dots, weight = pooled.mean(), pooled.size().to_numpy()
    places, own = dots.to_numpy()[:, :3], dots.to_numpy()[:, 3]  # slides lie far apart on the third axis
    near = KDTree(places).query(places, range(1, min(n_neighbors, len(dots)) + 1))[1]
    error = strength.std() / np.sqrt(near.shape[1] * weight.mean())
    return places[:, 0], places[:, 1], np.average(own[near], 1, weight[near]), error


def _side_by_side(xy: NDArray[np.float64], slide: NDArray[np.integer], aspect: float) -> tuple[NDArray, NDArray]:
    """Set the slides on the grid that best fills this ``aspect``. Also give the place of each one's heading."""
    grouped = pd.DataFrame(xy).groupby(slide)
    low, high = grouped.min().to_numpy(), grouped.max().to_numpy()
    extent = (high - low).max(0)
    pitch = extent + np.array([0.08, 0.2]) * (extent.max() or 1)
    n_columns = min(range(1, len(low) + 1), key=lambda n: max(n * pitch[0] / aspect, -(-len(low) // n) * pitch[1]))
    row, place = np.divmod(np.arange(len(low)), n_columns)
    headings = np.column_stack([place, -row]) * pitch
    return xy + (headings - np.column_stack([(low + high)[:, 0] / 2, high[:, 1]]))[slide], headings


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
        Which called pairs to draw; all by default.
    key, ax, show
        See :mod:`causal_sc.pl`.
    """
    times = column(adata, "obs", time_key, "time_key")
    if not np.isfinite(time := _times(times, time_key)).any():
        raise ValueError(f"time_key: no cell has a time in adata.obs[{time_key!r}].")
    strength = get.strength(adata, source, target, module=module, key=key).to_numpy()
    pairs, title = chosen(adata, key, source, target, module)
    if pairs.empty:
        return nothing(ax, show)
    kept = pd.Index(np.asarray(stored(adata, key)["genes"], object))
    genes = pd.Index(genes_of(pairs)).intersection(kept, sort=False)[:MAX_TIME_GENES]
    levels = np.asarray(in_memory(adata.obsm[f"{key}_level"]))[:, kept.get_indexer(genes)]
    bins = pd.cut(np.where(np.isfinite(time), time, np.nan), np.clip(len(time) // 30, 2, MAX_TIME_BINS), labels=False)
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
    ticks, labels = _time_ticks(times, time, centres[0], centres[-1])
    drawn.set_xticks(np.interp(ticks, centres, x), labels, rotation=0, fontsize=SMALL, parse_math=False)
    above = strip(drawn, 36)
    above.fill_between(x, strength, color=FAINT, linewidth=0)
    describe(above, title, y="strength")
    return finish(drawn, ax, show)


def _time_ticks(times: pd.Series, time: NDArray, first: float, last: float) -> tuple[NDArray, list[str]]:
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
