"""Lay a screen's fit out as AnnData slots."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from causal_sc._results import header
from causal_sc._results.screens import empty_table
from causal_sc._results.tables import storable
from causal_sc._screen.calls import edge_table, ranking
from causal_sc._screen.efficacy import responses
from causal_sc._screen.guides import guide_table
from causal_sc._screen.interactions import interaction_table, kinds
from causal_sc._stats.testing import critical_z, detectable

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from causal_sc._results import Slots
    from causal_sc._screen.fit import Fit

    from ._nodags_inputs import Reading

DENSE_GENES = 2000  # up to this many, every pair has a score
MAX_SCORES = 2 * 10**6  # beyond, only the best pairs


def slots_of(fit: Fit, reading: Reading, shape: tuple[int, int], entries: dict[str, Any], key: str) -> Slots:
    """Give every slot that ``tl.nodags`` writes. ``entries`` go into ``uns`` as they are, and hold ``params``."""
    observed, (n_obs, n_vars), fdr = fit.observed, shape, entries["params"]["fdr"]
    edges, alternatives = _edges(fit, fdr)
    inside = edges[edges["called"] & (edges[["source", "target"]] < len(reading.genes)).all(axis=1)]
    ends = reading.genes[inside["source"]], reading.genes[inside["target"]]
    network = sparse.csr_matrix((inside["weight"], ends), (n_vars, n_vars), np.float32)
    response, escaped = np.full(n_obs, np.nan, np.float32), np.full(observed.screen.n_groups, np.nan)
    if observed.cells and not fit.model.hard:
        response[reading.cells], escaped = responses(
            observed.screen, observed.moments, observed.shifts, observed.cells.precision, observed.efficacy.worked
        )
    result = {
        **header("nodags"),
        **entries,
        "edges": _named(edges, reading.nodes),
        "alternatives": _named(alternatives, reading.nodes),
        "shifts": _shifts(fit, reading),
        "efficacy": _efficacy(fit, reading, escaped),
        "guides": _guides(fit, reading),
        "interactions": _interactions(fit, reading, fdr),
        "detectable": _detectable(fit, fdr),
        "genes": reading.names,
        "unmeasured_targets": reading.nodes[len(reading.genes) :],
        **({} if reading.symbols is None else {"symbols": reading.symbols[: len(reading.genes)]}),
        "model": fit.model.to_arrays(),
        "training": fit.training,
        **reading.reports,
    }
    varp = {key: network, f"{key}_score": _scores(fit, reading, n_vars)}
    return {"varp": varp, "obs": {f"{key}_response": response}, "uns": {key: result}}


def _edges(fit: Fit, fdr: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    observed, scale = fit.observed, fit.model.scale
    table, alternatives = edge_table(fit.found, observed.screen, observed.moments, observed.shifts)
    units = scale[table["target"]] / scale[table["source"]]
    weight, se = table["weight"] * units, table["se"] * units
    table = table.assign(
        weight=weight, se=se, low=weight - critical_z(0.05) * se, high=weight + critical_z(0.05) * se,
        shift=table["shift"] * scale[table["target"]], called=table["qvalue"] <= fdr,
    )  # fmt: skip
    first = ["source", "target", "weight", "qvalue", "evidence", "called", "probability", "z", "se", "low", "high"]
    table = table[[*first, "shift", "guides", "replicates"]]
    return table.sort_values("called", ascending=False, kind="stable"), alternatives


def _named(table: pd.DataFrame, nodes: NDArray) -> pd.DataFrame:
    return storable(
        table.assign(**{name: nodes[table[name]] for name in ("source", "target", "gene") if name in table})
    )


def _scores(fit: Fit, reading: Reading, n_vars: int) -> NDArray | sparse.csr_matrix:
    core, genes = reading.screen.core, reading.genes
    score = ranking(fit.found)[: len(core), : len(genes)]
    if len(genes) == n_vars <= DENSE_GENES:
        whole = np.zeros((n_vars, n_vars), np.float32)
        whole[np.ix_(genes[core], genes)] = score
        return whole
    least = np.partition(score, -MAX_SCORES, axis=None)[-MAX_SCORES] if score.size > MAX_SCORES else 0
    source, target = at = np.nonzero(score > least)
    return sparse.csr_matrix((score[at], (genes[core[source]], genes[target])), (n_vars, n_vars))


def _shifts(fit: Fit, reading: Reading) -> dict[str, Any]:
    shifts = fit.observed.shifts
    present = shifts.free.any(1)
    return {
        "perturbations": reading.perturbations[present],
        "hits": sparse.csr_matrix(reading.screen.hits[present]),
        "shift": (shifts.estimate[present] * shifts.scale).astype(np.float32),
        "se": (shifts.se[present] * shifts.scale).astype(np.float32),
        "qvalue": shifts.qvalues()[present],
    }


def _detectable(fit: Fit, fdr: float) -> dict[str, float]:
    """Give the size of a lone shift, and of a lone edge, that a typical perturbation would show four times in five."""
    shifts, model = fit.observed.shifts, fit.model
    present = shifts.free.any(1)
    shift = float(detectable(np.median(np.median(shifts.se[present], 0) * shifts.scale), fdr / shifts.free.sum()))
    return {"shift": shift, "edge": shift / max(float(np.median(np.abs(model.push * model.scale))), 1e-12)}


def _efficacy(fit: Fit, reading: Reading, escaped: NDArray) -> pd.DataFrame:
    found, shifts, model = fit.observed.efficacy, fit.observed.shifts, fit.model
    hits = reading.screen.hits[:, : model.n_genes]
    n_targets = np.where(hits.sum(1) > 0, hits.sum(1), np.nan)
    strength = np.where(model.tested, model.push * model.scale, 0)[: model.n_genes]
    table = pd.DataFrame(
        {
            "perturbation": pd.Series(reading.perturbations, dtype=object),
            "n_cells": np.rint(fit.observed.moments.sizes).astype(int),
            "own_shift": hits.multiply(shifts.estimate) @ shifts.scale / n_targets,
            "strength": hits @ strength / n_targets,
            "effect": found.size,
            "escaped": escaped,
            "pvalue": found.pvalue,
            "qvalue": found.qvalue,
            "worked": found.worked,
        }
    )[shifts.free.any(1)]
    return table.sort_values(["worked", "effect"], ascending=False, ignore_index=True)


def _guides(fit: Fit, reading: Reading) -> pd.DataFrame:
    moments = fit.observed.moments
    if moments.by_guide is None or reading.guides is None:
        return empty_table("guides")
    table = guide_table(reading.screen, moments, fit.observed.shifts, moments.by_guide)
    table = table.assign(level=reading.guides[table["level"]], group=reading.perturbations[table["group"]])
    return storable(table.rename(columns={"level": "guide", "group": "perturbation"}))


def _interactions(fit: Fit, reading: Reading, fdr: float) -> pd.DataFrame:
    table = interaction_table(reading.screen, fit.observed.shifts, fit.model)
    kind, stronger = (
        kinds(table, fdr),
        table["first"].where(table["kept_first"] > table["kept_second"], table["second"]),
    )
    # The label lists its targets by name, and the nodes put those that are not measured last.
    swapped = reading.nodes[table["first"]] > reading.nodes[table["second"]]
    table.loc[swapped, ["kept_first", "kept_second"]] = table.loc[swapped, ["kept_second", "kept_first"]].to_numpy()
    text = {
        "perturbation": reading.perturbations[table["group"]], "kind": kind,
        "dominant": np.where(kind == "epistasis", reading.nodes[stronger], ""),
    }  # fmt: skip
    return storable(pd.DataFrame(text, dtype=object).join(table.drop(columns=["group", "first", "second"])))
