"""Tables read from a NODAGS-Flow result."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causal_sc._inputs.labels import parse_perturbations
from causal_sc._nodags.loops import find_cycles
from causal_sc._nodags.model import Model
from causal_sc._results import stored

from ._edges import edges

if TYPE_CHECKING:
    from collections.abc import Iterable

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
    cycles, complete = find_cycles(source, target, -np.log(probability), max_length, max_loops)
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
    ``source``, ``target``, ``direct``, ``indirect`` and ``total``, with the largest total effect first.
    """
    result = stored(adata, key, "nodags")
    model, genes = Model.from_arrays(result["model"]), pd.Index(result["genes"], dtype=object)
    present = genes.isin(adata.var_names)
    chosen = present
    if sources is not None:
        named = parse_perturbations(sources, genes, symbols=result.get("symbols"))
        chosen = genes.isin([gene for reading in named for gene in reading])
    units = model.scale / model.scale[:, None]
    # Holding the source fixed stops its own feedback, which the diagonal counts.
    direct, total = model.weights.toarray() * units, model.total / model.total.diagonal()[:, None] * units
    listed = (np.maximum(np.abs(direct), np.abs(total)) >= min_effect) & chosen[:, None] & present
    np.fill_diagonal(listed, False)
    pairs = np.nonzero(listed)
    pairs = tuple(side[np.argsort(-np.abs(total[pairs]), kind="stable")] for side in pairs)
    return pd.DataFrame(
        {
            "source": genes[pairs[0]],
            "target": genes[pairs[1]],
            "direct": direct[pairs],
            "indirect": total[pairs] - direct[pairs],
            "total": total[pairs],
        }
    )


def efficacy(adata: AnnData, key: str = "nodags") -> pd.DataFrame:
    """Report whether each perturbation worked, strongest first.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.nodags`.
    key
        The result's name.

    Returns
    -------
    One row a perturbation:

    ``perturbation``, ``n_cells``
        Its targets, joined by ``+``, and its number of cells.
    ``own_shift``
        The observed change in the target's transcript, averaged over targets; NaN if none is measured.
    ``strength``
        The fitted push on the target's activity, in the same units. A knock-out can have a large one while its
        transcript barely moves.
    ``effect``
        The size of the shift in all genes together, in standard deviations of one cell.
    ``escaped``
        The share of cells that look unperturbed; NaN if it did not work, and for hard interventions or bulk data.
    ``pvalue``, ``qvalue``, ``worked``
        The test that anything changed, and whether it passes at a false discovery rate of 0.05.
    """
    return stored(adata, key, "nodags")["efficacy"].astype({"perturbation": object}).reset_index(drop=True)
