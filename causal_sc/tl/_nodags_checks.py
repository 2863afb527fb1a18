"""Tests that read a fitted screen's cells again: calibration on its controls, and contrasts between conditions."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse, special

from causal_sc import pl
from causal_sc._inputs.slots import as_text, column, examples, require_anndata
from causal_sc._results import stored
from causal_sc._results.screens import nodes_of
from causal_sc._results.tables import storable

from ._nodags_again import add_to_result, as_now, read_again

if TYPE_CHECKING:
    from anndata import AnnData


def nodags_calibrate(
    adata: AnnData,
    *,
    plot: bool = True,
    key: str = "nodags",
    device: str = "auto",
    rng: int | np.random.Generator | None = 0,
) -> pd.DataFrame:
    """Check the error rates on this screen, by treating its control guides as targets, and draw the QQ plot.

    The fit of :func:`nodags` is repeated twice. Each time, half of the control guides pose as targets that are not
    measured, and the other half stay controls. Whatever is found for them is false. If the controls have one label and
    no ``guide_key``, random groups of them stand in for guides, which cannot show that guides differ.

    Parameters
    ----------
    adata
        Holds the screen and a result of :func:`nodags`.
    plot
        Draw :func:`~causal_sc.pl.nodags_calibration`.
    key
        The result's name.
    device, rng
        As in :func:`nodags`.

    Returns
    -------
    One row a control ``guide``: ``n_cells``; ``inflation``, its median squared z value over that of chance, which
    should be near 1; ``worked``, whether it passed for a perturbation that worked; and ``n_shifts`` and ``n_edges``,
    its findings at the fit's ``fdr``. ``uns["nodags"]["calibration"]`` gets ``table`` and the plot's quantiles.

    Examples
    --------
    >>> import causal_sc as csc
    >>> adata = csc.datasets.screen(n_genes=15)
    >>> csc.tl.nodags(adata, covariates=["batch"])
    >>> int(csc.tl.nodags_calibrate(adata, plot=False)["n_edges"].sum())
    0
    """
    require_anndata(adata)
    result = stored(adata, key, "nodags")
    from causal_sc._runtime import pick_device
    from causal_sc._screen.calibration import control_sets, pose_as_targets

    (reading, settings), stream = read_again(adata, result), np.random.default_rng(rng)
    sets, are_guides = control_sets(reading.screen, stream)
    table, z = pose_as_targets(reading.screen, sets, settings, result["params"]["fdr"], stream, pick_device(device))
    names = (
        reading.guides
        if are_guides and reading.guides is not None
        else [f"random {k + 1}" for k in range(sets.max() + 1)]
    )
    table.insert(0, "guide", np.asarray(names, object)[table.pop("set")])
    ranks = np.unique(np.geomspace(1, len(z), 400).astype(int))
    quantiles = {
        "expected": -np.log10((ranks - 0.5) / len(z)),
        "observed": -(special.log_ndtr(np.sort(-np.abs(z))[ranks - 1]) + np.log(2)) / np.log(10),
        "ranks": ranks,
        "n_tests": len(z),
    }
    add_to_result(adata, key, result, calibration={"table": storable(table), **quantiles})
    if plot:
        pl.nodags_calibration(adata, key=key)
    return table


def nodags_contrast(
    adata: AnnData, groupby: str, *, reference: str | None = None, key: str = "nodags", device: str = "auto"
) -> pd.DataFrame:
    """Test which shifts and which edges differ between conditions or cell types.

    Fit :func:`nodags` to the cells of all conditions first, with ``groupby`` among its ``covariates``. Each condition
    is then compared with its own controls, so a difference in expression alone is no finding.

    Parameters
    ----------
    adata
        Holds the screen and a result of :func:`nodags`.
    groupby
        The ``obs`` column of conditions. Cells without one are left out.
    reference
        The condition that each other is compared with. It may be left out if there are two: then it is the first.
    key
        The result's name.
    device
        As in :func:`nodags`.

    Returns
    -------
    The differences that pass the fit's ``fdr``, edges first and best first: ``claim`` (``"edge"`` or ``"shift"``),
    ``condition``, ``source`` (a gene or a perturbation), ``target``, the weight or shift as ``value`` and as
    ``reference``, their ``difference``, its ``se``, and ``qvalue``. Error rates hold for each claim and condition.

    Examples
    --------
    >>> import causal_sc as csc
    >>> adata = csc.datasets.screen(n_genes=15)
    >>> csc.tl.nodags(adata, covariates=["batch"])
    >>> len(csc.tl.nodags_contrast(adata, "batch"))
    0
    """
    require_anndata(adata)
    result, values = stored(adata, key, "nodags"), column(adata, "obs", groupby, "groupby")
    from causal_sc._runtime import pick_device
    from causal_sc._screen.contrast import contrast_edges, contrast_shifts
    from causal_sc._screen.fit import observe

    (reading, settings), where, fdr = read_again(adata, result), pick_device(device), result["params"]["fdr"]
    screen, condition = reading.screen, np.asarray(as_text(values), object)[reading.cells]
    ordered = (
        values.cat.categories.to_series()
        if isinstance(values.dtype, pd.CategoricalDtype)
        else values.dropna().sort_values()
    )
    levels = [
        level for level in pd.unique(np.asarray(as_text(ordered), object)) if level in set(condition) - {"", "nan"}
    ]
    base = levels[0] if reference is None and len(levels) == 2 else as_text(pd.Series([reference]))[0]
    if len(levels) < 2 or base not in levels:
        raise ValueError(
            f"groupby needs two conditions, or more with one of them as reference; found {examples(levels, 10)} in "
            f"adata.obs[{groupby!r}], and reference={reference!r}."
        )
    members = {level: np.flatnonzero(condition == level) for level in levels}
    for level, cells in members.items():
        shared = np.intersect1d(screen.group[cells], screen.group[members[base]])
        if len(shared) < 2 or (0 in screen.group and 0 not in shared):
            raise ValueError(
                f"{level!r} and {base!r} in adata.obs[{groupby!r}] must each have controls, if the screen has any, "
                "and perturbations in common. Leave out the cells of a condition that does not."
            )

    model, nodes = result["model"], pd.Index(nodes_of(result))
    edges = result["edges"][result["edges"]["called"]]
    ends = nodes[model["sources"]].get_indexer(edges["source"]), nodes.get_indexer(edges["target"])
    called = sparse.coo_array((np.ones(len(edges), bool), ends), model["weights"].shape).toarray()
    called = as_now(called, result, reading)
    push = np.r_[model["push"] * model["scale"], -1][nodes.get_indexer(reading.nodes[screen.sources])]
    sides = {
        level: observe(screen.subset(cells), replace(settings, n_factors=0), where) for level, cells in members.items()
    }
    tables = []
    for level in (level for level in levels if level != base):
        shifts = contrast_shifts([sides[level], sides[base]], fdr)
        weights = contrast_edges([sides[level], sides[base]], called, settings.allowed, push, shifts, fdr)
        for claim, table, sources in (("edge", weights, reading.nodes), ("shift", shifts, reading.perturbations)):
            names = {"source": sources[table["source"]], "target": reading.nodes[table["target"]]}
            tables.append(table.assign(claim=claim, condition=level, **names))
    table = pd.concat(tables).eval("difference = value - reference").sort_values(["claim", "qvalue"], ignore_index=True)
    return table[["claim", "condition", "source", "target", "value", "reference", "difference", "se", "qvalue"]]
