"""PCMCI with partial correlations, told that the lag is one step."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from tigramite.data_processing import DataFrame
from tigramite.independence_tests.parcorr import ParCorr
from tigramite.pcmci import PCMCI

from benchmarks.networks.significance import ranked_and_called


def answer(data: dict[str, NDArray]) -> dict[str, NDArray]:
    tracks = {int(track): data["x"][data["track"] == track].astype(float) for track in np.unique(data["track"])}
    result = PCMCI(DataFrame(tracks, analysis_mode="multiple"), ParCorr()).run_pcmci(tau_min=1, pc_alpha=0.01)
    return ranked_and_called(stats.norm.isf(result["p_matrix"][:, :, 1].clip(1e-300) / 2))
