"""The peers of ``tl.nodags``. Each gene is the ``target`` of some cells, and controls have target -1."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from . import Answer, Arrays, Capped
from .significance import significant

if TYPE_CHECKING:
    from numpy.typing import NDArray


def _hits(data: Arrays) -> NDArray[np.bool_]:
    return data["target"][:, None] == np.arange(data["x"].shape[1])


def _group_means(values: NDArray, target: NDArray, weights: NDArray) -> NDArray:
    """Average over the controls (first row), then over the cells of each target."""
    share = weights / np.bincount(target + 1, weights)[target + 1]
    return sparse.csr_matrix((share, (target + 1, np.arange(len(target))))) @ values


def mean_differences(data: Arrays, _device: str) -> Answer:
    """Compare each perturbation with the controls by Welch's statistic."""
    x, target = data["x"], data["target"]
    mean, square = (_group_means(values, target, np.ones(len(x))) for values in (x, x**2))
    variance = (square - mean**2) / (np.bincount(target + 1)[:, None] - 1)
    z = (mean[1:] - mean[0]) / np.sqrt(variance[1:] + variance[0])
    return abs(z), significant(z)


def llc(data: Arrays, _device: str) -> Answer:
    """Solve the linear equations between total and direct effects, and judge each edge by a bootstrap.

    Total effects are covariances with the target under hard interventions, and mean shifts under soft ones.
    The ridge penalty is the size of their sampling noise.
    """
    x, target = data["x"], data["target"]
    products = x * x[np.arange(len(x)), target, None]

    def total_effects(weights: NDArray) -> NDArray:
        mean = _group_means(x, target, weights)
        if data["hard"]:
            return _group_means(products, target, weights)[1:] - np.diag(mean[1:])[:, None] * mean[1:]
        return mean[1:] - mean[0]

    n_cells, n_genes = x.shape
    rng = np.random.default_rng(0)
    total = np.stack([total_effects(weights) for weights in (np.ones(n_cells), *rng.exponential(size=(50, n_cells)))])
    ridge = n_genes * total[1:].var(axis=0).mean() * np.eye(n_genes)
    inverse = np.linalg.solve(total.mT @ total + ridge, total.mT)
    direct = np.eye(n_genes) - inverse / inverse.diagonal(axis1=1, axis2=2)[:, None]
    z = direct[0] / np.maximum(direct[1:].std(axis=0), 1e-12)
    return abs(z), significant(z)


def dagma(data: Arrays, _device: str) -> Answer:
    """Run linear DAGMA on all cells. It has no way to take the targets."""
    from dagma.linear import DagmaLinear

    score = abs(DagmaLinear(loss_type="l2").fit(data["x"] / data["x"].std(), w_threshold=0))
    return score, score > 0.3


def sdcd(data: Arrays, device: str) -> Answer:
    """Run both stages of SDCD with their defaults. The first stage's weights break ties among dropped edges."""
    import torch
    from sdcd.models import SDCD

    hits = torch.as_tensor(_hits(data)).long()
    x = torch.as_tensor(data["x"] / data["x"].std(axis=0)).float()
    model = SDCD()
    with suppress(Capped):
        model.train(torch.utils.data.TensorDataset(x, 1 - hits, hits.sum(1)), device=torch.device(device))
    first, last = (
        stage.get_adjacency_matrix().numpy(force=True) for stage in (model._ps_model, model._model or model._ps_model)
    )
    return last + 1e-4 * first, SDCD.adjacency_dag_at_threshold(last, model.threshold).astype(bool)


def cascade(data: Arrays, _device: str) -> Answer:
    """Run CASCADE's discovery with no prior graph, on counts with their depth and covariates."""
    import pandas as pd
    from anndata import AnnData
    from cascade.data import configure_dataset
    from cascade.model import CASCADE

    adata = AnnData(data["counts"].astype(np.float32), layers={"targets": sparse.csr_matrix(_hits(data))})
    adata.obs["depth"], adata.obsm["covariates"] = data["depth"], data["covariates"]
    configure_dataset(adata, use_regime="targets", use_size="depth", use_covariate="covariates")
    # Like its command line, embed the genes by a decomposition of their mean responses.
    mean = _group_means(data["x"], data["target"], np.ones(adata.n_obs))
    shifts = mean[1:] - mean[0]
    left, strength, _ = np.linalg.svd((shifts / shifts.std(axis=0)).T)
    model = CASCADE(
        adata.var_names,
        n_covariates=data["covariates"].shape[1],
        latent_data=pd.DataFrame((left * strength)[:, :8], index=adata.var_names),
    )
    with suppress(Capped):
        model.discover(adata)
    score = np.zeros((adata.n_vars,) * 2)
    for source, target, particles in model.export_causal_graph().edges(data="weight"):
        score[int(source), int(target)] = np.mean(particles)
    return score, score > 0.5
