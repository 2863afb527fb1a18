"""A NODAGS-Flow network."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causal_sc import get
from causal_sc._results import stored

from ._canvas import ROLES, finish
from ._heatmap import draw_edge_matrix
from ._network import around, draw_network

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes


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

    A line's width follows the size of the effect. The title says how many edges were left out.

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
    stored(adata, key, "nodags")
    edges = get.edges(adata, key)
    order = edges.index if gene is None else around(adata, edges, gene).index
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
        groups={} if gene is None else {gene: (ROLES["source and sink"], [gene])},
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
