"""What each perturbation of a screen did: its shifts, its efficacy, its guides and its interactions."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causal_sc._inputs.labels import parse_perturbations
from causal_sc._results import stored
from causal_sc._results.screens import nodes_of, symbols_of
from causal_sc._results.tables import readable
from causal_sc._screen.design import target_matrix

from ._edges import with_detectable

if TYPE_CHECKING:
    from collections.abc import Iterable

    from anndata import AnnData


def shifts(
    adata: AnnData, key: str = "nodags", *, perturbations: str | Iterable[str] | None = None, uncalled: bool = False
) -> pd.DataFrame:
    """List the observed effects of perturbations on genes, direct or not, best first.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.nodags`. Release 0.1 stored no shifts, so its results give no rows.
    key
        The result's name.
    perturbations
        List only these.
    uncalled
        List every perturbation and gene, in the order of the fit, and not only those that pass ``fdr``.

    Returns
    -------
    ``perturbation``, ``gene``, the ``shift`` of its mean from the controls' in the units of the fitted matrix, ``se``,
    ``qvalue``, and ``targeted``: whether the gene is one of the perturbation's own targets. A q-value is 1 if its
    p-value is over 0.1. ``attrs["detectable"]`` is about the smallest shift that would have been found.

    Examples
    --------
    >>> import causal_sc as csc
    >>> adata = csc.datasets.screen(n_genes=15)
    >>> csc.tl.nodags(adata, covariates=["batch"])
    >>> len(csc.get.shifts(adata, perturbations="GENE01", uncalled=True))
    15
    """
    result = stored(adata, key, "nodags")
    if "shifts" not in result:
        kinds = {"perturbation": object, "gene": object, "shift": float, "se": float, "qvalue": float, "targeted": bool}
        return pd.DataFrame(columns=list(kinds)).astype(kinds)
    found, nodes, genes = result["shifts"], nodes_of(result), pd.Index(result["genes"], dtype=object)
    hits = found["hits"]
    rows = np.arange(hits.shape[0])
    if perturbations is not None:
        named = parse_perturbations(perturbations, nodes, symbols=symbols_of(result, nodes))
        position = {frozenset(targets): row for row, targets in enumerate(hits.tolil().rows)}
        wanted = [frozenset(targets) for targets in target_matrix(named, nodes).tolil().rows]
        if absent := [targets for targets, mask in zip(named, wanted, strict=True) if mask not in position]:
            raise ValueError(
                f"{'+'.join(absent[0]) or 'control'!r} is not a perturbation of this screen. See tl.nodags_predict."
            )
        rows = np.array([position[mask] for mask in wanted], int)
    row, gene = np.nonzero(
        (found["qvalue"][rows] <= (np.inf if uncalled else result["params"]["fdr"])) & genes.isin(adata.var_names)
    )
    row = rows[row]
    table = pd.DataFrame(
        {
            "perturbation": np.asarray(found["perturbations"], object)[row],
            "gene": genes.to_numpy()[gene],
            **{name: found[name][row, gene] for name in ("shift", "se", "qvalue")},
            "targeted": hits.toarray()[row, gene],
        }
    )
    if not uncalled:
        table = table.iloc[np.argsort(-np.abs(table["shift"] / table["se"]).to_numpy(), kind="stable")]
    return with_detectable(table.reset_index(drop=True), result, "shift")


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


def guides(adata: AnnData, key: str = "nodags") -> pd.DataFrame:
    """Compare each guide with the other guides of its perturbation, taken together.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.nodags` whose labels were guides, or that had a ``guide_key``. Any
        other gives no rows.
    key
        The result's name.

    Returns
    -------
    One row a guide. Figures are NaN where it has no sibling, or nothing moved.

    ``guide``, ``perturbation``, ``n_cells``, ``own_shift``
        As in :func:`efficacy`.
    ``efficacy``
        Its effect on the genes that its siblings move, over theirs: 1 is as strong, and 0 is none.
    ``agreement``
        The cosine between its shifts and theirs, on the genes that either moves.
    ``n_private``, ``qvalue``
        The number of genes that it moves beyond what its siblings and its efficacy explain, as an off-target effect
        does, and the test that there is any.
    """
    return readable(stored(adata, key, "nodags")["guides"])


def interactions(adata: AnnData, key: str = "nodags") -> pd.DataFrame:
    """List the genetic interactions of the observed pairs whose targets were also perturbed alone, best first.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.nodags`.
    key
        The result's name.

    Returns
    -------
    One row a pair:

    ``perturbation``, ``kind``
        ``"buffering"`` if the pair does less than the sum of its targets, ``"synergy"`` if more, ``"epistasis"`` if
        the ``dominant`` target masks the other, and ``"none seen"`` if the pair does not pass ``fdr``.
    ``kept_first``, ``kept_second``
        How much of each target's own effect the pair shows: 1 and 1 if they add. NaN for a target without one.
    ``ratio``, ``se``
        The pair's shift along the sum of the two, over that sum.
    ``pvalue``, ``qvalue``
        The test that both keep their whole effect or, for a target with five or more partners, its usual share.
    """
    return readable(stored(adata, key, "nodags")["interactions"])
