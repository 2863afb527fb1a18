"""Lay a NODAGS-Flow fit out as AnnData slots."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from causal_sc._results import header

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from numpy.typing import NDArray

    from causal_sc._nodags.fit import Fit
    from causal_sc._results import Slots

    from ._nodags_inputs import Reading

_LISTED = 0.1  # the probability from which an uncalled edge is in the table
_SUPPORTED = 1.645  # the z value from which a perturbation counts as evidence: one-sided, at 0.05


def slots_of(fit: Fit, reading: Reading, shape: tuple[int, int], params: dict[str, Any], key: str) -> Slots:
    """Give every slot that ``tl.nodags`` writes."""
    evidence, scale, genes, (n_obs, n_vars) = fit.evidence, fit.model.scale, reading.genes, shape
    called = evidence.qvalue <= params["fdr"]
    source, target = np.nonzero(called | (evidence.probability > _LISTED))
    order = np.lexsort((-evidence.score[source, target], ~called[source, target]))
    source, target = pairs = source[order], target[order]
    weight, called = evidence.weight[pairs] * scale[target] / scale[source], called[pairs]
    edges = pd.DataFrame(
        {
            "source": pd.Categorical.from_codes(source, pd.Index(reading.names, dtype=object)),
            "target": pd.Categorical.from_codes(target, pd.Index(reading.names, dtype=object)),
            "weight": weight,
            "qvalue": evidence.qvalue[pairs],
            "evidence": pd.Categorical.from_codes(
                (called | (evidence.z[pairs] > _SUPPORTED)).astype(int),
                pd.Index(["co-variation", "perturbation"], dtype=object),
            ),
            "called": called,
            "probability": evidence.probability[pairs],
            "z": evidence.z[pairs],
        }
    )
    network = sparse.csr_matrix(
        (weight[called], (genes[source[called]], genes[target[called]])), (n_vars, n_vars), np.float32
    )
    order = np.argsort(genes)
    score = evidence.score[np.ix_(order, order)]
    if len(genes) < n_vars:
        part = sparse.coo_matrix(score)
        score = sparse.csr_matrix((part.data, (genes[order][part.row], genes[order][part.col])), (n_vars, n_vars))
    response = np.full(n_obs, np.nan, np.float32)
    response[reading.cells] = fit.efficacy.response
    result = {
        **header("nodags"),
        "params": params,
        "edges": edges,
        "efficacy": _efficacy(fit, reading),
        "genes": reading.names,
        **({} if reading.symbols is None else {"symbols": reading.symbols}),
        "tested": fit.efficacy.tested,
        "model": fit.model.to_arrays(),
        "unmeasured": _unmeasured(fit, reading),
        "training": fit.training,
        **reading.reports,
    }
    return {"varp": {key: network, f"{key}_score": score}, "obs": {f"{key}_response": response}, "uns": {key: result}}


def mapping_table(targets: Mapping[str, str | Iterable[str]]) -> dict[str, NDArray]:
    """Give a mapping from labels to genes as two columns, since a label cannot be a key of ``uns``."""
    pairs = pd.Series(dict(targets), dtype=object).explode().fillna("")
    return {"label": pairs.index.to_numpy(str).astype(object), "gene": pairs.to_numpy(str).astype(object)}


def _efficacy(fit: Fit, reading: Reading) -> pd.DataFrame:
    found, hits, scale = fit.efficacy, reading.screen.hits, fit.model.scale
    n_targets = np.where(hits.any(1), hits.sum(1), np.nan)
    table = pd.DataFrame(
        {
            "perturbation": pd.Series(reading.perturbations, dtype=object),
            "n_cells": fit.moments.sizes,
            "own_shift": (hits * found.shift) @ scale / n_targets,
            "strength": np.where(reading.screen.opaque, np.nan, hits @ (fit.model.push * scale) / n_targets),
            "effect": found.size,
            "escaped": found.escaped,
            "pvalue": found.pvalue,
            "qvalue": found.qvalue,
            "worked": found.worked,
        }
    ).iloc[1:]
    return table[table["n_cells"] > 0].sort_values(["worked", "effect"], ascending=False, ignore_index=True)


def _unmeasured(fit: Fit, reading: Reading) -> dict[str, Any]:
    """Give the observed shift of each target outside the model that was perturbed alone, shrunk by its noise."""
    sizes, found = fit.moments.sizes, fit.efficacy
    alone = np.flatnonzero(reading.screen.opaque & (sizes > 0) & [len(group) == 1 for group in reading.targets])
    shift = found.shift[alone]
    kept = np.maximum(1 - 4 / np.maximum(shift**2 * sizes[alone, None], 1e-9), 0) * found.worked[alone, None]
    return {"targets": reading.perturbations[alone], "shifts": sparse.csr_matrix((shift * kept).astype(np.float32))}
