"""Where a GEASS pair, module or programme acts, cell by cell: in space or on an embedding."""

from __future__ import annotations

from functools import reduce
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causal_sc import get
from causal_sc._inputs.slots import as_text, column, examples, in_memory
from causal_sc._results import slot, stored
from causal_sc.get._geass_pairs import strength_of
from causal_sc.get._responses import Responses

from ._canvas import (
    FAINT,
    SIGNED,
    SMALL,
    canvas,
    colour_bar,
    describe,
    finish,
    require_positive,
    room,
)
from ._geass_pairs import chosen, nothing

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes
    from numpy.typing import NDArray

MAX_DOTS = 30_000


def geass_cells(
    adata: AnnData,
    source: str | None = None,
    target: str | None = None,
    *,
    module: int | None = None,
    receiver: str | None = None,
    programme: int | None = None,
    basis: str | None = None,
    sample_key: str | None = None,
    n_neighbors: int | None = None,
    key: str = "geass",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw the :func:`~causal_sc.get.strength` of a pair or a module, or a programme's score, on the tissue.

    Only the receivers are painted; other cells are grey. Red cells behave as the pair says, or express the programme's
    sinks. The colours span at least six standard errors, which keeps noise between
    cells pale; small patches can still arise by chance. Slides stand side by side, on one scale. More than 30,000
    cells are first pooled into small squares, which then count as the cells.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass`.
    source, target, module, receiver
        Which pairs to draw, as for :func:`~causal_sc.get.strength`; all called pairs by default.
    programme
        Draw this programme instead.
    basis
        The coordinates in ``obsm``, with or without ``X_``. By default ``"spatial"``, or else ``"umap"``.
    sample_key
        The ``obs`` column of slides. On ``"spatial"`` it defaults to the fit's ``sample_key``, or else to a
        covariate that no edge crosses.
    n_neighbors
        Each cell shows the mean of this many nearest receivers, since one cell's value is mostly noise. By default 50
        for pairs and 8 for a programme.
    key, ax, show
        See :mod:`causal_sc.pl`.
    """
    n_neighbors = (50 if programme is None else 8) if n_neighbors is None else n_neighbors
    require_positive(n_neighbors=n_neighbors)
    wanted = ["spatial", "X_spatial", "X_umap"] if basis is None else [basis, f"X_{basis}"]
    if (name := next((one for one in wanted if one in adata.obsm), None)) is None:
        raise KeyError(f"basis: none of {examples(wanted)} is in adata.obsm; found {examples(adata.obsm, 20)}.")
    if programme is not None and (source, target, module, receiver) != (None,) * 4:
        raise ValueError("Pass either programme, or source, target, module and receiver.")
    painted, title = (
        _of_pairs(adata, key, source, target, module, receiver)
        if programme is None
        else _of_programme(adata, key, programme)
    )
    if not np.isfinite(painted).any():
        return nothing(ax, show)
    keys = [sample_key] if sample_key is not None else _slide_keys(adata, key) if "spatial" in name else []
    xy = np.asarray(in_memory(adata.obsm[name]))[:, :2].astype(float)
    placed = np.isfinite(xy).all(1)
    slides = pd.Categorical.from_codes(np.zeros(placed.sum(), np.int8), [""])
    if keys:
        labels = [np.asarray(as_text(column(adata, "obs", one, "sample_key")[placed]), object) for one in keys]
        slides = pd.Categorical(reduce(lambda a, b: a + " " + b, labels))
    xy, headings = _side_by_side(xy[placed], slides.codes, 1.4 if ax is None else np.divide(*room(ax)))

    span = np.maximum(np.ptp(xy, axis=0), np.ptp(xy, axis=0).max() / 100 or 1)
    width, height = np.maximum(span / span.max() * min(3.2 + 0.6 * len(headings), 8), 1.5)
    drawn = canvas(ax, width + 1.2, height + 0.6)
    shown = np.isfinite(painted := painted[placed])
    x, y, values, noise = _smoothed(xy[shown], slides.codes[shown], painted[shown], span, n_neighbors)
    limit = max(np.quantile(np.abs(values), 0.99), 6 * noise * (programme is None)) or 1.0
    area = span.prod() * (room(drawn) / span).min() ** 2
    size = np.clip(area / len(xy) if len(xy) <= MAX_DOTS else 3 * area / MAX_DOTS, 1, 60)
    if not shown.all():
        others = xy[~shown][:: (~shown).sum() // MAX_DOTS + 1]
        drawn.scatter(others[:, 0], others[:, 1], size / 3, FAINT, linewidths=0, rasterized=True)
        size = size * min(shown.mean() ** -0.5, 3)
    drawn.scatter(x, y, (np.sqrt(size) + 1) ** 2, FAINT, linewidths=0, rasterized=True)  # outlines white cells
    colours = drawn.scatter(x, y, size, values, cmap=SIGNED, vmin=-limit, vmax=limit, lw=0, rasterized=True)
    for slide, place in zip(slides.categories, headings, strict=True):
        drawn.annotate(slide, place, (0, 4), textcoords="offset points", ha="center", size=SMALL, parse_math=False)
    drawn.set_aspect("equal", adjustable="datalim")
    drawn.set_axis_off()
    drawn.margins(0.02, 0.06)
    colour_bar(
        drawn, colours, "strength" if programme is None else "score (s.d.)", clipped=np.abs(values).max() > limit
    )
    describe(drawn, title)
    return finish(drawn, ax, show)


def _of_pairs(
    adata: AnnData, key: str, source: str | None, target: str | None, module: int | None, receiver: str | None
) -> tuple[NDArray[np.float32], str]:
    responses = Responses(adata, key)
    pairs, title = chosen(responses, source, target, module, receiver)
    return strength_of(responses, pairs, np.nan), title


def _of_programme(adata: AnnData, key: str, programme: int) -> tuple[NDArray[np.float32], str]:
    table = get.programmes(adata, key).set_index("programme")
    if programme not in table.index:
        raise KeyError(f"No programme {programme!r} was confirmed; found {examples(table.index, 10)}.")
    sinks, receiver = table.loc[programme, ["sinks", "receiver"]]
    title = f"Programme {programme}: {', '.join(sinks.split(', ')[:3])}" + f" in {receiver}" * (receiver != "all")
    return np.asarray(slot(adata, "obsm", f"{key}_programmes"))[:, programme], title


def _slide_keys(adata: AnnData, key: str) -> list[str]:
    """Find the columns of slides, which would otherwise be drawn on top of each other."""
    result = stored(adata, key)
    params = result["params"]
    if len(found := result["graph"].get("slide_keys", ())):
        return list(found)
    if "sample_key" in params:
        return [params["sample_key"]]
    if f"{key}_graph" not in adata.obsp:
        return []
    graph, uncrossed = in_memory(adata.obsp[f"{key}_graph"]).tocoo(), {}
    for name in pd.Index(params["covariates"]).intersection(list(adata.obs.columns)):
        codes, levels = pd.factorize(column(adata, "obs", name, "covariates"))
        if len(levels) > 1 and (codes[graph.row] == codes[graph.col]).all():
            uncrossed[name] = len(levels)
    return sorted(uncrossed, key=uncrossed.__getitem__)[-1:]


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
