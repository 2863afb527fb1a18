"""GEASS programmes as lists of genes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from causal_sc import get
from causal_sc._results import stored

from ._canvas import DOWN, FAINT, NEUTRAL, SMALL, UP, canvas, count, describe, finish, legend, require_positive, say

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes

GENES_PER_LINE = 4
LINE_INCHES = 0.17


def geass_programmes(
    adata: AnnData, *, n_genes: int = 8, key: str = "geass", ax: Axes | None = None, show: bool | None = None
) -> Axes:
    """List each confirmed programme's genes: the sources, in the neighbours or earlier, and the sinks.

    Only a programme whose pairs are edges gets an arrow. :func:`geass_cells` paints a programme on the tissue.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass`.
    n_genes
        The most genes on each side, strongest first.
    key, ax, show
        See :mod:`causal_sc.pl`.
    """
    from matplotlib.patches import Patch

    require_positive(n_genes=n_genes)
    table, genes = get.programmes(adata, key), get.programmes(adata, key, genes=True)
    in_tissue = stored(adata, key)["graph"]["kind"] == "space"
    lines = -(-n_genes // GENES_PER_LINE) + 1.7
    drawn = canvas(ax, 9.5, 0.9 + LINE_INCHES * lines * max(len(table), 2))
    describe(drawn, f"GEASS: {count(len(table), len(table), 'programme')}")
    if table.empty:
        say(drawn, "No programme was confirmed.")
        return finish(drawn, ax, show)
    text = {"va": "center", "fontsize": SMALL, "parse_math": False}
    for place, row in enumerate(table.itertuples()):
        top = place * lines
        drawn.axhline(top - 0.7, color=FAINT, linewidth=0.6)
        senders = f", chiefly {row.senders}" if row.senders else ""
        receivers = "all cells" if row.receiver == "all" else row.receiver
        headings = (f"within {row.range:.3g}{senders}", f"in {receivers}")
        headings = headings if in_tissue else ("the level of", "predicts the change of")
        headings = (
            f"{row.programme}   {headings[0]}",
            f"{headings[1]}: held-out r = {row.weight:.2f}, q = {row.qvalue:.1g}",
        )
        for left, role, heading in zip((0, 0.53), ("source", "sink"), headings, strict=True):
            drawn.text(left, top, heading, color=NEUTRAL, fontweight="bold", **text)  # type: ignore[arg-type]
            own = genes[(genes["programme"] == row.programme) & (genes["role"] == role)][:n_genes]
            for at, gene in enumerate(own.itertuples()):
                x, y = left + 0.44 * (at % GENES_PER_LINE) / GENES_PER_LINE, top + 1 + at // GENES_PER_LINE
                drawn.text(x, y, gene.gene, color=UP if gene.weight >= 0 else DOWN, **text)  # type: ignore[arg-type]
        drawn.text(0.485, top + 1, "→" if row.claim == "edge" else "~", ha="center", va="center", fontsize=2 * SMALL)
    drawn.set(xlim=(0, 1), ylim=(len(table) * lines - 1, -1))
    drawn.set_axis_off()
    entries = {"rises with the score": UP, "falls": DOWN, "~  association": "none", "→  edges": "none"}
    legend(drawn, {name: Patch(facecolor=colour) for name, colour in entries.items()})
    return finish(drawn, ax, show)
