"""The peers of ``tl.geass``."""

from __future__ import annotations

import numpy as np
from scipy import sparse, stats

from . import Answer, Arrays
from .significance import significant


def pcmci(data: Arrays, _device: str) -> Answer:
    """Run PCMCI with partial correlations, told the longest lag."""
    from tigramite.data_processing import DataFrame
    from tigramite.independence_tests.parcorr import ParCorr
    from tigramite.pcmci import PCMCI

    model = PCMCI(DataFrame(data["x"]), ParCorr())
    result = model.run_pcmci(tau_min=1, tau_max=len(data["earlier"]), pc_alpha=0.01)
    z = stats.norm.isf(np.moveaxis(result["p_matrix"], 2, 0)[1:].clip(1e-300) / 2)
    return z.max(axis=0), significant(z).any(axis=0)


def varlingam(data: Arrays, _device: str) -> Answer:
    """Run VARLiNGAM with its pruning, told the longest lag, and keep the lagged effects."""
    from lingam import VARLiNGAM

    model = VARLiNGAM(lags=len(data["earlier"]), criterion=None, random_state=0).fit(stats.zscore(data["x"]))
    score = abs(model.adjacency_matrices_[1:]).max(axis=0).T
    return score, score > 0


def misty(data: Arrays, _device: str) -> Answer:
    """Run linear MISTy on the same neighbours. Its views are fitted apart, so only the one that is scored runs."""
    from anndata import AnnData
    from liana.method import MistyData
    from liana.method.sp import LinearModel

    n_cells, k = data["neighbours"].shape
    graph = sparse.csr_matrix((np.full(n_cells * k, 1 / k), data["neighbours"].ravel(), np.arange(n_cells + 1) * k))
    graph.resize(n_cells, n_cells)
    model = MistyData(
        {"intra": AnnData(data["x"]), "juxta": AnnData(data["x"], obsp={"spatial_connectivities": graph})}
    )
    _, table = model(model=LinearModel, bypass_intra=True, predict_self=True, inplace=False)
    t = np.zeros((data["x"].shape[1],) * 2)
    t[table["predictor"].astype(int), table["target"].astype(int)] = table["importances"]
    return abs(t), significant(t)


def lasso_granger(data: Arrays, _device: str) -> Answer:
    """Regress each gene on all genes' earlier (or neighbouring) values, with the lasso penalty chosen by BIC."""
    from sklearn.linear_model import LassoLarsIC

    x, design = stats.zscore(data["x"]), stats.zscore(np.hstack(data["earlier"]))
    residuals = x - design @ np.linalg.lstsq(design, x, rcond=None)[0]
    noise = (residuals**2).sum(axis=0) / (len(x) - design.shape[1] - 1)
    gram = design.T @ design
    fits = [
        LassoLarsIC("bic", precompute=gram, fit_intercept=False, noise_variance=variance).fit(design, gene).coef_
        for gene, variance in zip(x.T, noise, strict=True)
    ]
    score = abs(np.column_stack(fits)).reshape(-1, x.shape[1], x.shape[1]).max(axis=0)
    return score, score > 0
