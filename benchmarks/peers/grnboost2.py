"""GRNBoost2 with its default settings, one target after another, which spares it the start of a Dask cluster."""

from __future__ import annotations

import numpy as np
from arboreto.core import SGBM_KWARGS, infer_partial_network
from numpy.typing import NDArray


def answer(data: dict[str, NDArray]) -> dict[str, NDArray]:
    x, sources = data["x"], np.flatnonzero(data["sources"])
    score = np.zeros((x.shape[1],) * 2)
    for target in np.flatnonzero(data["targets"]):
        links = infer_partial_network("GBM", SGBM_KWARGS, x[:, sources], list(sources), target, x[:, target], seed=0)
        score[links["TF"].to_numpy(int), target] = links["importance"]
    return {"score": score}
