"""The network of a screen: its loops, its total effects, and its export."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causal_sc._inputs.labels import parse_perturbations
from causal_sc._results import stored
from causal_sc._results.screens import nodes_of, symbols_of
from causal_sc._screen.loops import find_cycles
from causal_sc._screen.model import Model

from ._edges import edges

if TYPE_CHECKING:
    from collections.abc import Iterable

    import networkx as nx
    from anndata import AnnData

logger = logging.getLogger("causal_sc")

MAX_LOOP_LENGTH = 12


def loops(adata: AnnData, key: str = "nodags", *, max_length: int = 6, max_loops: int = 1000) -> pd.DataFrame:
    """List the feedback loops among the called edges, most confident first.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.nodags`.
    key
        The result's name.
    max_length
        The most genes in a loop, up to 12.
    max_loops
        The most loops to list. A dense network has too many to count: the shortest are kept, with a warning.

    Returns
    -------
    One row a loop:

    ``genes``
        A tuple in which each gene acts on the next, and the last on the first.
    ``length``
        The number of genes.
    ``gain``
        The product of the weights: the share of a change that comes back after one turn.
    ``sign``
        1 for a loop that reinforces a change, -1 for one that opposes it.
    ``confidence``
        The product of the edges' probabilities.
    ``qvalue``
        The largest of the edges' q-values.
    """
    stored(adata, key, "nodags")
    if not 2 <= max_length <= MAX_LOOP_LENGTH or max_loops < 1:
        raise ValueError(
            f"max_length must be from 2 to {MAX_LOOP_LENGTH} and max_loops at least 1; "
            f"found {max_length} and {max_loops}."
        )
    table = edges(adata, key)
    codes, names = pd.factorize(table[["source", "target"]].to_numpy().T.ravel(), sort=True)
    source, target = codes.reshape(2, -1)
    weight, probability, qvalue = table[["weight", "probability", "qvalue"]].to_numpy(float).T
    cycles, complete = find_cycles(source, target, -np.log(probability + 1e-300), max_length, max_loops)
    if not complete:
        logger.warning("There are too many loops to find them all: get.loops lists %d of the shortest.", len(cycles))
    gain = np.array([weight[cycle].prod() for cycle in cycles], float)
    found = pd.DataFrame(
        {
            "genes": pd.Series([tuple(names[source[cycle]]) for cycle in cycles], dtype=object),
            "length": np.array([len(cycle) for cycle in cycles], int),
            "sign": np.sign(gain).astype(int),
            "gain": gain,
            "confidence": np.array([probability[cycle].prod() for cycle in cycles], float),
            "qvalue": np.array([qvalue[cycle].max() for cycle in cycles], float),
        }
    )
    return found.sort_values(["confidence", "qvalue"], ascending=[False, True], ignore_index=True)


def effects(
    adata: AnnData, key: str = "nodags", *, sources: str | Iterable[str] | None = None, min_effect: float = 0.01
) -> pd.DataFrame:
    """Set each gene's total effect on another, over all paths and loops, against its direct effect.

    Effects are changes in the target for a unit change in the source, in the units of the fitted matrix. They
    come from the whole linear network, in which uncalled edges count by their probability.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.nodags`.
    key
        The result's name.
    sources
        The genes whose effects to list; all by default.
    min_effect
        Leave out pairs whose direct and total effects are both smaller than this.

    Returns
    -------
    ``source``, ``target``, ``direct``, ``indirect``, ``total``, and ``tested``: whether the source was perturbed with
    success. Tested effects come first, and then those that rest on co-variation, each with the largest total first.
    For a source that is not measured, the unit is its whole perturbation.
    """
    result = stored(adata, key, "nodags")
    model, nodes = Model.from_arrays(result["model"]), nodes_of(result)
    present = pd.Index(nodes).isin([*adata.var_names, *result["unmeasured_targets"]])
    chosen = present[model.sources]
    if sources is not None:
        named = parse_perturbations(sources, nodes, symbols=symbols_of(result, nodes))
        chosen = np.isin(nodes[model.sources], [gene for reading in named for gene in reading])
    rows = np.flatnonzero(chosen & (model.weights.getnnz(1) > 0))
    ends = model.sources[rows]
    units = (model.scale / model.scale[ends, None]).astype(np.float32)
    # Holding the source fixed stops its own feedback, which the diagonal counts.
    reach = (model.total[rows] / model.total.diagonal()[rows, None]).astype(np.float32)
    weights = model.weights.astype(np.float32)
    direct, total = weights[rows].toarray() * units, reach @ weights * units
    listed = (np.maximum(np.abs(direct), np.abs(total)) >= min_effect) & present
    listed[np.arange(len(rows)), ends] = False
    pairs = np.nonzero(listed)
    pairs = tuple(side[np.lexsort((-np.abs(total[pairs]), ~model.tested[ends[pairs[0]]]))] for side in pairs)
    return pd.DataFrame(
        {
            "source": nodes[ends[pairs[0]]],
            "target": nodes[pairs[1]],
            "direct": direct[pairs],
            "indirect": total[pairs] - direct[pairs],
            "total": total[pairs],
            "tested": model.tested[ends[pairs[0]]],
        }
    )


def graph(adata: AnnData, key: str = "nodags") -> nx.DiGraph:
    """Give the called edges as a NetworkX graph. ``networkx.write_graphml(graph, path)`` saves it for Cytoscape.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.nodags`.
    key
        The result's name.

    Returns
    -------
    Edges have the columns of :func:`edges` that are not missing, and ``interaction``: ``"raises"`` or ``"lowers"``.
    The nodes are their ends and every target of a perturbation that worked, each with its ``name``, and with whether it
    was ``perturbed`` with success, and ``measured``.

    Examples
    --------
    >>> import causal_sc as csc
    >>> adata = csc.datasets.screen(n_genes=15)
    >>> csc.tl.nodags(adata, covariates=["batch"])
    >>> csc.get.graph(adata).nodes["GENE01"]
    {'name': 'GENE01', 'perturbed': True, 'measured': True}
    """
    import networkx as nx

    result, network = stored(adata, key, "nodags"), nx.DiGraph()
    tested, outside = nodes_of(result)[result["model"]["tested"]], set(result["unmeasured_targets"])
    network.add_nodes_from(tested[pd.Index(tested).isin([*adata.var_names, *outside])])
    for row in edges(adata, key).to_dict("records"):
        known = {name: value for name, value in row.items() if pd.notna(value)}
        sign = "raises" if row["weight"] > 0 else "lowers"
        network.add_edge(known.pop("source"), known.pop("target"), **known, interaction=sign)
    perturbed = set(tested)
    for name, attributes in network.nodes.items():
        attributes.update(name=name, perturbed=name in perturbed, measured=name not in outside)
    return network
