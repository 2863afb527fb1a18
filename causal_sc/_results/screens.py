"""A stored screen as its names, its model and its predictor, and the reading of one in format 1."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from causal_sc._screen.model import Model

if TYPE_CHECKING:
    from collections.abc import Mapping

    from numpy.typing import NDArray

    from causal_sc._forecast.predictor import Predictor

_FLOATS = {
    "guides": ["n_cells", "own_shift", "efficacy", "agreement", "n_private", "qvalue"],
    "interactions": ["kept_first", "kept_second", "ratio", "se", "pvalue", "qvalue"],
    "alternatives": [],
}
_TEXT = {
    "guides": ["guide", "perturbation"],
    "interactions": ["perturbation", "kind", "dominant"],
    "alternatives": ["source", "target", "gene"],
}


def nodes_of(result: Mapping[str, Any]) -> NDArray[np.object_]:
    """Give the names of the measured genes, then of the targets that are not measured."""
    return np.array([*result["genes"], *result["unmeasured_targets"]], object)


def symbols_of(result: Mapping[str, Any], names: NDArray) -> NDArray | None:
    """Give the genes' symbols, if the fit had any, followed by the other ``names`` as they are."""
    return np.array([*result["symbols"], *names[len(result["symbols"]) :]], object) if "symbols" in result else None


def predictor_of(result: Mapping[str, Any]) -> Predictor:
    """Give the predictor of a result."""
    from causal_sc._forecast.predictor import Blended, NetworkAlone

    model = Model.from_arrays(result["model"])
    return Blended.from_arrays(result["predictor"], model) if "predictor" in result else NetworkAlone(model)


def empty_table(name: str) -> pd.DataFrame:
    """Give one of a screen's tables without rows."""
    text = {column: pd.Categorical([], pd.Index([], object)) for column in _TEXT[name]}
    return pd.DataFrame(text | {column: np.zeros(0) for column in _FLOATS[name]})


def screen_of_format_1(result: Mapping[str, Any]) -> dict[str, Any]:
    """Give a result of release 0.1 today's parts. It kept no shifts, so its network alone predicts."""
    old, outside, size = result["model"], result["unmeasured"], len(result["genes"])
    hard, extra, weights = bool(old["hard"]), len(outside["targets"]), sparse.csr_array(old["weights"])
    undo = np.eye(size) - weights.toarray()
    total = linalg.inv(undo)
    push = old["push"] * (1 if hard else total.diagonal())
    # The shift of a target that is not measured was stored whole. Its edges are those that give that shift.
    weights = sparse.vstack([weights, -(outside["shifts"] @ undo)], format="csr")
    weights.resize(size + extra, size + extra)
    noise = np.vstack([np.sqrt(old["intrinsic"])[:, None] * total, old["loadings"]])
    model = Model(
        hard=hard,
        baseline=old["centre"] + old["baseline"] * old["scale"],
        lowest=-np.inf,
        scale=np.r_[old["scale"], np.ones(extra)],
        sources=np.arange(size + extra),
        weights=sparse.csr_matrix(weights),
        inner=sparse.csr_matrix(weights),
        push=np.r_[push, -np.ones(extra)],
        own=np.r_[push + old["offset"], np.zeros(extra)],
        spread=np.r_[old["spread"] if hard else np.ones(size), np.ones(extra)],
        tested=np.r_[result["tested"], outside["shifts"].getnnz(1) > 0],
        loadings=noise / np.maximum(np.linalg.norm(noise, axis=0), 1),
        flow={**old["flow"], "genes": np.arange(size)} if len(old["flow"]) else {},
    )
    edges = result["edges"].assign(**dict.fromkeys(["se", "low", "high", "shift", "guides", "replicates"], np.nan))
    kept = {name: part for name, part in result.items() if name not in ("unmeasured", "tested")}
    params = dict(result["params"])
    if "allowed" in params:
        params["allowed"] = sparse.csr_matrix(params["allowed"], copy=True)
        params["allowed"].resize(size + extra, size + extra)
    return {
        **kept, **{name: empty_table(name) for name in _TEXT}, "edges": edges, "model": model.to_arrays(),
        "params": params, "unmeasured_targets": np.asarray(outside["targets"], object),
    }  # fmt: skip
