"""The one network drawer: genes as labels, signs as colours and arrow heads."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causal_sc._inputs.slots import examples

from ._canvas import (
    DOWN,
    LOOP,
    NEUTRAL,
    SMALL,
    UP,
    canvas,
    count,
    describe,
    legend,
    points_from,
    require_positive,
    room,
    say,
)
from ._layout import place

if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Mapping

    from anndata import AnnData
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

EDGES_PER_GENE = 1.5  # beyond this, a drawing turns into a hairball
MAX_GENES = 150
DOUBTFUL = 0.9  # the probability under which an edge looks paler
PLAIN = "#F2F2F2"
# Legend text, then colour, arrow style and the legend's stand-in for the head.
KINDS = {
    "raises": (UP, "-|>,head_length=0.6,head_width=0.28", ">"),
    "lowers": (DOWN, "|-|,widthA=0,widthB=0.35", "|"),
    "curved response": (NEUTRAL, "->,head_length=0.5,head_width=0.3", "4"),
    "rise together, no direction": (UP, "-", ""),
    "opposed, no direction": (DOWN, "-", ""),
    "no direction or sign": (NEUTRAL, "-", ""),
}


def around(adata: AnnData, edges: pd.DataFrame, gene: str) -> pd.DataFrame:
    """Keep the edges of a gene, followed by those among its neighbours."""
    if gene not in adata.var_names and gene not in genes_of(edges):
        raise KeyError(f"No gene {gene!r} in adata.var_names; found {examples(adata.var_names)}.")
    own = (edges["source"] == gene) | (edges["target"] == gene)
    near = genes_of(edges[own])
    return pd.concat([edges[own], edges[~own & edges["source"].isin(near) & edges["target"].isin(near)]])


def genes_of(edges: pd.DataFrame) -> list[str]:
    """List the genes in the order in which the edges bring them in."""
    return list(pd.unique(edges[["source", "target"]].to_numpy().ravel()))


def first_edges(edges: pd.DataFrame, n_genes: int) -> pd.DataFrame:
    """Keep the edges among the ``n_genes`` genes that come first."""
    require_positive(n_genes=n_genes)
    genes = genes_of(edges)[: max(n_genes, 2)]
    return edges[edges["source"].isin(genes) & edges["target"].isin(genes)]


def draw_network(
    ax: Axes | None,
    edges: pd.DataFrame,
    *,
    n_genes: int,
    title: str,
    noun: str,
    groups: Mapping[str, tuple[str, Collection[str]]],
    lone: Iterable[str] = (),
) -> Axes:
    """Draw the first of the ``edges`` (source, target, weight, kind, loop), then ``lone`` genes if room is left.

    ``loop`` is the legend text of an edge to be marked, or empty. ``groups`` maps a legend text to a colour and the
    genes that take it. An edge is drawn as solidly as its ``probability``, if there is such a column.
    """
    from matplotlib.colors import to_hex, to_rgb
    from matplotlib.font_manager import FontProperties
    from matplotlib.lines import Line2D
    from matplotlib.patches import FancyArrowPatch, FancyBboxPatch, Patch
    from matplotlib.patheffects import Normal, Stroke
    from matplotlib.textpath import text_to_path

    if n_genes > MAX_GENES:
        raise ValueError(f"A network is legible up to n_genes={MAX_GENES}; found {n_genes}. Use the heat map.")
    shown = first_edges(edges, n_genes).head(max(round(EDGES_PER_GENE * n_genes), 20, (edges["loop"] != "").sum()))
    genes = pd.Index(list(dict.fromkeys([*genes_of(shown), *lone]))[: max(n_genes, 2)])
    letters = np.array([len(gene) for gene in genes])
    side = np.sqrt(0.045 * (letters + 12).sum())
    ax = canvas(ax, max(side * 1.2, 3) + 1.6, max(side * 0.95, 2.2) + 0.3)
    describe(ax, f"{title}: {count(len(shown), len(edges), noun)}")
    if genes.empty:
        say(ax, f"No {noun} was called.")
        return ax

    links = np.column_stack([genes.get_indexer(shown["source"]), genes.get_indexer(shown["target"])])
    space = np.array(room(ax))
    font = float(np.clip(np.sqrt(space.prod() / (6 * (letters + 4).sum())), 4, SMALL))
    widths = [text_to_path.get_text_width_height_descent(gene, FontProperties(size=font), False)[0] for gene in genes]
    sizes = np.column_stack([1.04 * np.array(widths), np.full(len(genes), font)]) + 0.6 * font
    xy = place(links, sizes, space) / space
    ax.set(xlim=(0, 1), ylim=(0, 1))
    ax.set_axis_off()

    entries: dict[str, Artist] = {
        kind: Line2D([], [], color=colour, marker=head, markersize=6, linestyle="-" if head else "--")
        for kind, (colour, _, head) in KINDS.items()
        if (shown["kind"] == kind).any()
    }
    entries |= {name: Line2D([], [], color=LOOP, linewidth=6) for name in shown["loop"].unique() if name}
    opacity = shown["probability"].clip(0.2, 1) if "probability" in shown else [None] * len(shown)
    if "probability" in shown and shown["probability"].min() < DOUBTFUL:
        entries["paler: less probable"] = Line2D([], [], color=NEUTRAL, alpha=0.4)
    fills: dict[str, str] = {}
    for name, (colour, members) in groups.items():
        if (inside := genes.isin(members)).any():
            tint = to_hex(0.6 + 0.4 * np.array(to_rgb(colour)))
            fills |= dict.fromkeys(genes[inside], tint)
            entries[name] = Patch(facecolor=tint, edgecolor=NEUTRAL, linewidth=0.5)
    legend(ax, entries)

    boxes = []
    for gene, (x, y), (width, height) in zip(genes, xy, sizes, strict=True):
        ax.text(x, y, gene, fontsize=font, ha="center", va="center_baseline", zorder=4, parse_math=False)
        box = FancyBboxPatch(
            (-width / 2, -height / 2), width, height, "round,pad=0,rounding_size=2.5", transform=points_from(ax, x, y),
            facecolor=fills.get(gene, PLAIN), edgecolor=NEUTRAL, linewidth=0.5, zorder=3, clip_on=False, label=gene,
        )  # fmt: skip
        boxes.append(box)
        ax.add_artist(box).set_in_layout(False)
    lines = font / SMALL * (0.6 + 1.4 * np.sqrt(shown["weight"].abs() / shown["weight"].abs().max()))
    both_ways = set(map(tuple, links[:, ::-1]))
    marks = zip(links, shown["kind"], shown["loop"] != "", lines, opacity, strict=True)
    for (a, b), kind, in_loop, line, alpha in marks:
        colour, style, head = KINDS[kind]
        bow = min(0.3, 18 / np.linalg.norm((xy[a] - xy[b]) * space)) * ((a, b) in both_ways)
        arrow = FancyArrowPatch(
            xy[a], xy[b], patchA=boxes[a], patchB=boxes[b], shrinkA=1, shrinkB=3.5, zorder=2 - in_loop,
            arrowstyle=style, connectionstyle=f"arc3,rad={bow}", mutation_scale=1.2 * font, clip_on=False,
            color=colour, alpha=alpha, linewidth=line, linestyle="-" if head else (0, (2.5, 1.5)),
            path_effects=[Stroke(linewidth=line + font / 2, foreground=LOOP), Normal()] if in_loop else [],
        )  # fmt: skip
        ax.add_artist(arrow).set_in_layout(False)
    return ax
