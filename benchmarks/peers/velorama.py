"""Velorama's network over its 19 penalties, on scVelo's velocity graph.

Its command asks Ray for a GPU and its velocity mode raises a NameError, so its functions are called directly. The
learning rate is 0.01, as in later versions of its source, where the release has 0.0001.
"""

from __future__ import annotations

import collections.abc
from importlib import import_module

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import stats

collections.Iterable = collections.abc.Iterable  # type: ignore[attr-defined]  # where CellRank 1.5 looks for it
train, utils = (import_module(f"velorama.{name}") for name in ("train", "utils"))

_LAG, _HIDDEN = 5, 32


def answer(data: dict[str, NDArray]) -> dict[str, NDArray]:
    x, chance = torch.tensor(stats.zscore(data["x"])).float(), data["transitions"]
    step = torch.tensor(np.where(chance >= chance.T, chance, 0)).float()  # of two opposite steps it keeps the likelier
    config = {
        "AX": utils.calculate_AX(step, x[:, data["sources"]], _LAG), "Y": x[:, data["targets"]],
        "lag": _LAG, "hidden": [_HIDDEN], "penalty": "H", "lam_ridge": 0.0, "lr": 0.01, "max_iter": 1000,
        "lookback": 5, "check_every": 10, "seed": 0, "device": "cpu", "verbose": False,
        "name": "run", "dynamics": "rna_velocity", "results_dir": "results",
        "dir_name": f"run.seed0.h{_HIDDEN}.H.lag{_LAG}.rna_velocity",
    }  # fmt: skip
    penalties = np.logspace(-2, 1, 19).round(4).tolist()
    for penalty in penalties:
        train.train_model(config | {"lam": penalty})
    weights = utils.load_gc_interactions("run", ".", penalties, hidden_dim=_HIDDEN, lag=_LAG)
    score = np.zeros((x.shape[1],) * 2)
    score[np.ix_(data["sources"], data["targets"])] = utils.estimate_interactions(weights, lag=_LAG).numpy().T
    return {"score": score}
