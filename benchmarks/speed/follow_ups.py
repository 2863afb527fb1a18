"""Time every table, plot and prediction that reads a result."""

from __future__ import annotations

import inspect
import io
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from anndata import AnnData

import causal_sc as csc
from benchmarks.jobs import stopwatch

# These need a further fit, a prior or fates.
_NOT_FROM_THE_FIT = {
    *("nodags_calibration", "nodags_evaluation", "nodags_prediction"),
    *("target_sets", "drivers", "fates", "geass_drivers"),
}
_ONLY_IN_TISSUE = {"distances", "geass_distances"}
_ONLY_ALONG_TIME = {"activity", "regulons", "geass_regulator", "geass_time"}


def time_follow_ups(adata: AnnData, tool: str) -> dict[str, float | None]:
    """Give each call's wall seconds, for a plot up to its saved image, or None if it fails."""
    seconds: dict[str, float | None] = {}
    for name, call in _calls(adata, tool).items():
        try:
            with stopwatch() as watch:
                result = call()
                if name.startswith("pl."):
                    result.figure.savefig(io.BytesIO())
            seconds[name] = watch["seconds"]
        except Exception:  # noqa: BLE001
            traceback.print_exc()
            seconds[name] = None
        plt.close("all")
    return seconds


def _calls(adata: AnnData, tool: str) -> dict[str, Callable[[], Any]]:
    """Find the public tables and plots of the tool, and give each the arguments that it requires."""
    edges = csc.get.edges(adata, tool, uncalled=True)
    source, target = edges.iloc[0][["source", "target"]]
    values = {"adata": adata, "key": tool, "source": source, "target": target, "time_key": "pseudotime"}
    values |= {"sample_key": "sample", "condition_key": "condition"}
    calls: dict[str, Callable[[], Any]] = {}
    skipped = set(_NOT_FROM_THE_FIT)
    if tool == "nodags":
        pair = "+".join(edges["source"].unique()[:2])
        calls["tl.nodags_predict"] = partial(csc.tl.nodags_predict, adata, [source, pair], interval=0.9)
        calls["tl.nodags_rank"] = partial(csc.tl.nodags_rank, adata, up=[target], max_targets=2)
        calls["tl.nodags_design"] = partial(csc.tl.nodags_design, adata)
    else:
        sample = np.arange(adata.n_obs) * 6 // adata.n_obs
        adata.obs["sample"], adata.obs["condition"] = (pd.Categorical(x.astype(str)) for x in (sample, sample % 2))
        if "spatial" in adata.obsm:
            skipped |= _ONLY_ALONG_TIME
        else:
            skipped |= _ONLY_IN_TISSUE
            calls["tl.geass_knockout"] = partial(csc.tl.geass_knockout, adata)
        values["groupby"] = "cell_type" if "cell_type" in adata.obs else "sample"

    for prefix, module in {"get": csc.get, "pl": csc.pl}.items():
        for name in sorted(set(module.__all__) - skipped):
            function = getattr(module, name)
            defaults = {key: parameter.default for key, parameter in inspect.signature(function).parameters.items()}
            if defaults["key"] in (tool, None, inspect.Parameter.empty):
                needed = [key for key in defaults if defaults[key] is inspect.Parameter.empty or key == "groupby"]
                given = {key: values[key] for key in needed} | ({"show": False} if prefix == "pl" else {})
                calls[f"{prefix}.{name}"] = partial(function, **given)
    return calls
