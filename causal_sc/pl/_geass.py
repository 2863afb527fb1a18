"""A GEASS result gene by gene: pairs, ranks and training."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causal_sc import get
from causal_sc._inputs.slots import examples
from causal_sc._results import slot, stored
from causal_sc.get._geass_regulators import in_lineage

from ._canvas import (
    FAINT,
    NEUTRAL,
    ROLES,
    canvas,
    count,
    describe,
    draw_training,
    finish,
    legend,
    name_ticks,
    require_positive,
    say,
)
from ._heatmap import draw_edge_matrix
from ._network import around, draw_network

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes

PADDING = "not significant"
COLOURS = {**ROLES, PADDING: NEUTRAL, "not selected": FAINT}
NO_NETWORK = "No network was trained in this fit."


def _genes(adata: AnnData, key: str) -> pd.DataFrame:
    """Give each gene's score, gate, module and role, best first."""
    result = stored(adata, key, "geass")
    parts = ("source", "sink", "score", "gate", "module")
    genes = pd.DataFrame({part: slot(adata, "var", f"{key}_{part}") for part in parts})
    genes["role"] = np.array(["not selected", *ROLES])[genes["source"] + 2 * genes["sink"]]
    genes["selected"] = genes["source"] | genes["sink"]
    if "n_genes" in result["params"]:
        passed = genes["module"] >= 0 if result["format_version"] == 1 else slot(adata, "var", f"{key}_significant")
        genes.loc[genes["selected"] & ~passed, "role"] = PADDING
    return genes.set_axis(adata.var_names).sort_values(["selected", "score"], ascending=False)


def _pairs(adata: AnnData, key: str, module: int | None, fate: str | None = None) -> pd.DataFrame:
    stored(adata, key, "geass")
    pairs = get.edges(adata, key) if fate is None else in_lineage(adata, key, fate)
    pairs = pairs.drop_duplicates(["source", "target"])  # a pair has a row for each receiver
    if module is not None and module not in (found := np.unique(slot(adata, "var", f"{key}_module"))):
        raise KeyError(f"No gene has {module=}; found {examples(found[found >= 0], 10)}.")
    return pairs if module is None else pairs[pairs["module"] == module]


def geass(
    adata: AnnData,
    *,
    gene: str | None = None,
    module: int | None = None,
    fate: str | None = None,
    n_genes: int = 30,
    key: str = "geass",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw the called pairs as a network, from source to sink.

    A line's width follows the size of the effect. A pair whose direction cannot be told is dashed and has no head.
    Genes that only fill ``n_genes`` stand alone, in grey. The title says how many pairs were left out.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass`.
    gene
        Draw only this gene's neighbourhood.
    module
        Draw only this module.
    fate
        Draw only the network of this fate's lineage.
    n_genes
        The most genes to draw; those of the best pairs come first.
    key, ax, show
        See :mod:`causal_sc.pl`.

    Examples
    --------
    >>> import causal_sc as csc
    >>> adata = csc.datasets.series(n_genes=20)
    >>> csc.tl.geass(adata, graph="time_graph")
    >>> ax = csc.pl.geass(adata, show=False)
    """
    pairs, genes = _pairs(adata, key, module, fate), _genes(adata, key)
    lone = genes[genes["selected"] & ~genes.index.isin(pairs["source"]) & ~genes.index.isin(pairs["target"])]
    lone = lone if module is None else lone[lone["module"] == module]
    pairs = pairs if gene is None else around(adata, pairs, gene)
    result = stored(adata, key)
    directed, rises = pairs["directed"], pairs["weight"] > 0
    # Along a flow, "a raises b" and "b lowers a" look alike, so a pair with no direction has no sign either.
    unsigned = pairs["curved"] | (result["graph"]["kind"] == "flow")
    kind = np.select(
        [directed & pairs["curved"], directed & rises, directed, unsigned, rises],
        ["curved response", "raises", "lowers", "no direction or sign", "rise together, no direction"],
        "opposed, no direction",
    )
    pairs = pairs.assign(kind=kind, loop="")[directed | (pairs["source"] < pairs["target"])]
    drawn = draw_network(
        ax,
        pairs,
        n_genes=n_genes,
        title=gene or fate or ("GEASS" if module is None else f"Module {module}"),
        noun="pair",
        groups={
            role: (colour, genes.index[genes["role"] == role]) for role, colour in {**ROLES, PADDING: FAINT}.items()
        },
        lone=lone.index if gene is None and fate is None and (pairs.empty or "n_genes" in result["params"]) else (),
    )
    return finish(drawn, ax, show)


def geass_heatmap(
    adata: AnnData,
    *,
    module: int | None = None,
    n_genes: int = 50,
    key: str = "geass",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw the called pairs as a clustered heat map of sources by sinks.

    A pair whose direction cannot be told is entered both ways, with a dot.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass`.
    module
        Draw only this module.
    n_genes
        The most genes to draw; those of the best pairs come first.
    key, ax, show
        See :mod:`causal_sc.pl`.
    """
    pairs, title = _pairs(adata, key, module), "GEASS" if module is None else f"Module {module}"
    return finish(draw_edge_matrix(ax, pairs, n_genes=n_genes, title=title, noun="link", target="sink"), ax, show)


def geass_genes(
    adata: AnnData, *, n_genes: int = 25, key: str = "geass", ax: Axes | None = None, show: bool | None = None
) -> Axes:
    """Rank the sources and sinks by their score, followed by the best genes that were not selected.

    Genes that only fill ``n_genes`` are marked as not significant.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass`.
    n_genes
        The most genes to draw.
    key, ax, show
        See :mod:`causal_sc.pl`.
    """
    require_positive(n_genes=n_genes)
    genes = _genes(adata, key)
    top = genes.head(n_genes)
    drawn = canvas(ax, 4.8, min(1.2 + 0.15 * len(top), 10))
    rank, bars = np.arange(len(top)), {}
    for role, colour in COLOURS.items():
        if (rows := top["role"] == role).any():
            bars[role] = drawn.barh(rank[rows], top["score"][rows], 0.75, color=colour)[0]
    drawn.set_ylim(len(top) - 0.4, -0.6)
    name_ticks(drawn, "y", top.index)
    legend(drawn, bars)
    describe(drawn, f"GEASS: {count(top['selected'].sum(), genes['selected'].sum(), 'selected gene')}", "score")
    return finish(drawn, ax, show)


def geass_gates(adata: AnnData, *, key: str = "geass", ax: Axes | None = None, show: bool | None = None) -> Axes:
    """Set each gene's gate in the network against its score.

    An open gate only proposes a gene for a programme. Grey genes at the top are in no edge.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass`.
    key, ax, show
        See :mod:`causal_sc.pl`.
    """
    genes, drawn = _genes(adata, key), canvas(ax, 5.2)
    describe(drawn, "GEASS gates", "score", "probability that the gate is open")
    if "network" not in stored(adata, key):
        say(drawn, NO_NETWORK)
        return finish(drawn, ax, show)
    dots = {
        role: drawn.scatter(rows["score"], rows["gate"], 14, colour, linewidths=0, zorder=1 + (role in ROLES))
        for role, colour in COLOURS.items()
        if len(rows := genes[genes["role"] == role])
    }
    drawn.set_ylim(-0.04, 1.04)
    legend(drawn, dots)
    return finish(drawn, ax, show)


def geass_training(adata: AnnData, *, key: str = "geass", ax: Axes | None = None, show: bool | None = None) -> Axes:
    """Trace the network's training: the information that it captures and the number of open gates.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass`.
    key, ax, show
        See :mod:`causal_sc.pl`.
    """
    trace, drawn = stored(adata, key, "geass").get("network"), canvas(ax)
    if trace is None:
        say(drawn, NO_NETWORK)
    else:
        traces = {"information (nats)": trace["information"], "open gates": trace["n_open"]}
        draw_training(drawn, "GEASS", trace["converged"], "step", traces)
    return finish(drawn, ax, show)
