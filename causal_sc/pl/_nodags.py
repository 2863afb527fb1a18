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
    key: str = "nodags",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw the called edges as a signed network, with those of feedback loops marked in yellow.

    A line's width follows the size of the effect. The title says how many edges were left out.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.nodags`.
    gene
        Draw only this gene, its regulators and its targets.
    n_genes
        The most genes to draw. The best loops take up to half of them, and the best edges the rest.
    key, ax, show
        See :mod:`causal_sc.pl`.
    """
    stored(adata, key, "nodags")
    edges = get.edges(adata, key)
    edges = edges.assign(kind=np.where(edges["weight"] > 0, "raises", "lowers"), loop=np.array(_in_loop(edges), bool))
    drawn = draw_network(
        ax,
        edges if gene is None else around(adata, edges, gene),
        n_genes=n_genes,
        title=gene or "NODAGS-Flow",
        noun="edge",
        groups={} if gene is None else {gene: (ROLES["source and sink"], [gene])},
    )
    return finish(drawn, ax, show)


def _in_loop(edges: pd.DataFrame) -> list[bool]:
    import networkx as nx

    links = list(zip(edges["source"], edges["target"], strict=True))
    part = {gene: k for k, genes in enumerate(nx.strongly_connected_components(nx.DiGraph(links))) for gene in genes}
    return [part[source] == part[target] for source, target in links]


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
