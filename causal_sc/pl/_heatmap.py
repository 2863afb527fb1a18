"""The one heat map, and the clustered matrix of edges that both tools draw with it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse

from ._canvas import FAINT, SIGNED, canvas, colour_bar, count, describe, legend, name_ticks, room, say
from ._network import first_edges

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import NDArray

MAX_PIXELS = 300  # along a side


def draw_heatmap(ax: Axes | None, table: pd.DataFrame, label: str, *, calls: bool = False) -> Axes:
    """Draw a signed table, with white at zero, and name its rows and columns. NaN gets a cross.

    In a table of ``calls``, even the weakest entry stands out from zero, and the few strongest do not set the scale.
    """
    from matplotlib import colormaps
    from matplotlib.colors import ListedColormap

    height, width = np.clip(0.16 * np.array(table.shape) + 0.6, 1.8, 7)
    ax = canvas(ax, width + 2, height + 1.3)
    values = table.to_numpy(np.float32)
    unknown = np.isnan(values)
    values = np.where(unknown, 0, values)
    sizes = np.abs(values[values != 0]) if values.any() else np.ones(1)
    limit = np.quantile(sizes, 0.95 if calls else 1)
    colours = colormaps[SIGNED]
    if calls:
        colours = ListedColormap(colours(np.r_[np.linspace(0, 0.36, 128), np.linspace(0.64, 1, 128)]))
    for axis, size in enumerate(table.shape):  # merge to the strongest value, or resampling would lose lone edges
        starts = np.linspace(0, size, min(size, MAX_PIXELS), endpoint=False).astype(int)
        high, low = np.maximum.reduceat(values, starts, axis), np.minimum.reduceat(values, starts, axis)
        values = np.where(high > -low, high, low)
    extent = (-0.5, table.shape[1] - 0.5, table.shape[0] - 0.5, -0.5)
    values = np.ma.masked_where(calls & (values == 0), values)
    image = ax.imshow(values, colours, vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest", extent=extent)
    if unknown.any():
        rows, columns = np.nonzero(unknown)
        ax.scatter(columns, rows, 12, FAINT, marker="x", linewidths=0.6)
    ax.spines[:].set(visible=True, linewidth=0.5)
    name_ticks(ax, "x", map(str, table.columns))
    name_ticks(ax, "y", map(str, table.index))
    colour_bar(ax, image, label, clipped=sizes.max() > limit)
    return ax


def draw_edge_matrix(ax: Axes | None, edges: pd.DataFrame, *, n_genes: int, title: str, noun: str, target: str) -> Axes:
    """Draw the first ``edges`` as sources by targets, each side clustered. Those not ``directed`` get a dot."""
    shown = first_edges(edges, n_genes)
    title = f"{title}: {count(len(shown), len(edges), noun)}"
    if shown.empty:
        ax = canvas(ax)
        say(ax, f"No {noun} was called.")
    else:
        (rows, sources), (columns, targets) = pd.factorize(shown["source"]), pd.factorize(shown["target"])
        matrix = sparse.csr_array((shown["weight"].to_numpy(), (rows, columns)))
        down, across = clustered(matrix), clustered(matrix.T)
        table = pd.DataFrame(matrix[down][:, across].toarray(), sources[down], targets[across])
        ax = draw_heatmap(ax, table, "effect", calls=True)
        pitch = (np.array(room(ax)) / table.shape[::-1]).min()
        if (unsure := ~shown["directed"].to_numpy()).any() and pitch > 2:
            x, y = np.argsort(across)[columns[unsure]], np.argsort(down)[rows[unsure]]
            dots = ax.scatter(x, y, min(pitch / 2.5, 5) ** 2, "white", edgecolors="black", linewidths=0.4)
            legend(ax, {"no direction": dots})
    describe(ax, title, target, "source")
    return ax


def clustered(matrix: sparse.sparray) -> NDArray[np.intp]:
    """Order rows so that those with like entries are neighbours."""
    from scipy.cluster import hierarchy
    from scipy.spatial.distance import squareform

    if matrix.shape[0] < 3:
        return np.arange(matrix.shape[0])
    overlap = (abs(matrix) @ abs(matrix).T + matrix @ matrix.T / 2).toarray()
    norm = np.sqrt(np.maximum(overlap.diagonal(), 1e-30))
    distance = squareform(np.maximum(1 - overlap / norm / norm[:, None], 0), checks=False)
    return hierarchy.leaves_list(hierarchy.linkage(distance, "average"))
