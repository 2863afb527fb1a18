"""Published knock-outs, and the baseline that reads their shifts."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from benchmarks.data import dense, read

from .case import Arrays, Case
from .significance import ranked_and_called


def boolode(folder: Path) -> list[Case]:
    return [_case(adata, "ko", "WT") for adata in read(folder, "boolode_knockouts_*")]


def dream4(folder: Path) -> list[Case]:
    """Give one row for each knock-out, and the unperturbed rows."""
    cases = []
    for given in read(folder, "dream4_size100_*"):
        adata = given[given.obs["experiment"] != "knockdowns"].copy()
        adata.obs["target"] = adata.obs["target"].astype(str).replace("", "control")
        cases.append(_case(adata, "target", "control", intervention="hard"))
    return cases


def yeast(folder: Path) -> list[Case]:
    """Score the deleted factors that are measured and bind a promoter."""
    (adata,) = read(folder, "yeast_deletions")
    case = _case(adata, "perturbation", "WT")
    case.scored[~(case.truth.any(1) & adata.var_names.isin(adata.obs["perturbation"]))] = False
    return [case]


def _case(adata: AnnData, key: str, control: str, **options: Any) -> Case:
    everything = np.ones(adata.n_vars, bool)
    arrays = {"x": dense(adata.X), "sources": everything, "targets": everything}
    arrays |= {"hit": adata.var_names.get_indexer(adata.obs[key]), "control": (adata.obs[key] == control).to_numpy()}
    return Case(
        adata=adata,
        tool="nodags",
        options={"perturbation_key": key, **options},
        arrays=arrays,
        truth=dense(adata.varp.pop("truth")) != 0,
        scored=~np.eye(adata.n_vars, dtype=bool),
    )


def differential_expression(data: Arrays) -> Arrays:
    """Compare the cells of each knock-out with the controls, by Welch's statistic."""
    controls, groups = data["x"][data["control"]], pd.DataFrame(data["x"]).groupby(data["hit"])
    z = (groups.mean() - controls.mean(0)) / np.sqrt(groups.sem() ** 2 + controls.var(0, ddof=1) / len(controls))
    return ranked_and_called(_by_source(z))


def fold_change(data: Arrays) -> Arrays:
    """Rank by the size of each knock-out's difference from the controls."""
    shifts = pd.DataFrame(data["x"]).groupby(data["hit"]).mean() - data["x"][data["control"]].mean(0)
    return {"score": np.nan_to_num(np.abs(_by_source(shifts)))}


def z_score(data: Arrays) -> Arrays:
    """Rank by how far a gene stands out under one knock-out, against its spread over all of them."""
    means = pd.DataFrame(data["x"]).groupby(data["hit"]).mean()
    return ranked_and_called(_by_source((means - means.mean()) / means.std()))


def _by_source(table: pd.DataFrame) -> np.ndarray:
    return table.reindex(table.columns).to_numpy()
