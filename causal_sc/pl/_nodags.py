"""A NODAGS-Flow network."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse

from causal_sc import get
from causal_sc._results import stored

from ._canvas import ROLES, canvas, count, describe, finish, require_positive, say
from ._heatmap import clustered, draw_edge_matrix, draw_heatmap
from ._network import around, draw_network

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes

N_EACH = 4


def nodags(
    adata: AnnData,
    *,
    gene: str | None = None,
    n_genes: int = 30,
    n_loops: int = 5,
    key: str = "nodags",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw the called edges as a signed network, with the best feedback loops marked in yellow.

    Perturbed genes are coloured, and genes that were only read out are grey. A line's width follows the size of the
    effect, and it is paler the less probable its source. The title says how many edges were left out.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.nodags`.
    gene
        Draw only this gene, its regulators, its targets and the loops through it.
    n_genes
        The most genes to draw. Those of the marked loops come first, then those of the best edges.
    n_loops
        The most loops to mark, from the top of :func:`~causal_sc.get.loops`.
    key, ax, show
        See :mod:`causal_sc.pl`.
    """
    nodes = get.graph(adata, key).nodes
    edges = get.edges(adata, key)
    groups = {
        "perturbed with success": (
            ROLES["source"],
            [name for name, node in nodes.items() if node["perturbed"] and node["measured"]],
        ),
        "perturbed, not measured": (ROLES["sink"], [name for name, node in nodes.items() if not node["measured"]]),
    }
    # Every source gets its best edges in before a hub gets all of its own.
    turn = edges.groupby("source").cumcount()
    order = (turn // N_EACH).sort_values(kind="stable").index if gene is None else around(adata, edges, gene).index
    loops = [genes for genes in get.loops(adata, key)["genes"] if gene is None or gene in genes]
    marked = _that_fit(loops[: max(n_loops, 0)], n_genes)
    links = [link for genes in marked for link in zip(genes, [*genes[1:], genes[0]], strict=True)]
    in_loop = edges.index[pd.MultiIndex.from_frame(edges[["source", "target"]]).isin(links)]
    name = "feedback loop" if len(marked) == len(loops) else "best loop" if len(marked) == 1 else "best loops"
    edges = edges.assign(
        kind=np.where(edges["weight"] > 0, "raises", "lowers"), loop=np.where(edges.index.isin(in_loop), name, "")
    )
    drawn = draw_network(
        ax,
        edges.loc[in_loop.append(order).unique()],
        n_genes=n_genes,
        title=gene or "NODAGS-Flow",
        noun="edge",
        groups=groups if gene is None else groups | {gene: (ROLES["source and sink"], [gene])},
    )
    return finish(drawn, ax, show)


def _that_fit(loops: list[tuple[str, ...]], n_genes: int) -> list[tuple[str, ...]]:
    """Keep the first loops that can be drawn whole."""
    while len(set().union(*loops)) > n_genes:
        loops = loops[:-1]
    return loops


def nodags_heatmap(
    adata: AnnData, *, n_genes: int = 60, key: str = "nodags", ax: Axes | None = None, show: bool | None = None
) -> Axes:
    """Draw the called edges as a clustered heat map, in which row acts on column.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.nodags`.
    n_genes
        The most genes to draw; those of the best edges come first.
    key, ax, show
        See :mod:`causal_sc.pl`.
    """
    stored(adata, key, "nodags")
    edges = get.edges(adata, key).assign(directed=True)
    drawn = draw_edge_matrix(ax, edges, n_genes=n_genes, title="NODAGS-Flow", noun="edge", target="target")
    return finish(drawn, ax, show)


def nodags_shifts(
    adata: AnnData,
    *,
    n_perturbations: int = 40,
    n_genes: int = 60,
    key: str = "nodags",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw the observed shifts of :func:`~causal_sc.get.shifts` as a heat map, with both sides clustered.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.nodags`.
    n_perturbations, n_genes
        The most to draw; those of the best shifts come first. Every shift among them is drawn, significant or not.
    key, ax, show
        See :mod:`causal_sc.pl`.
    """
    require_positive(n_perturbations=n_perturbations, n_genes=n_genes)
    found = get.shifts(adata, key)
    rows, genes = found["perturbation"].unique()[:n_perturbations], found["gene"].unique()[:n_genes]
    if found.empty:
        say(drawn := canvas(ax), "No shift was found.")
        return finish(drawn, ax, show)
    result = stored(adata, key, "nodags")
    shifts = result["shifts"]
    table = pd.DataFrame(shifts["shift"], list(shifts["perturbations"]), list(result["genes"])).loc[rows, genes]
    matrix = sparse.csr_array(table.to_numpy())
    drawn = draw_heatmap(ax, table.iloc[clustered(matrix), clustered(matrix.T)], "shift")
    shown = int((found["perturbation"].isin(rows) & found["gene"].isin(genes)).sum())
    describe(drawn, f"Observed: {count(shown, len(found), 'significant shift')}", "gene", "perturbation")
    return finish(drawn, ax, show)
