"""Do programmes predict a section that was left out better than canonical correlation does, and do they recur?

Both methods are scored as linear sums of their genes, by the correlation between the sinks in a receiver and the
sources in its 7th to 40th nearest cells.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy import linalg, stats

import causal_sc as csc

from .data import read
from .jobs import Row, Settings, stopwatch
from .networks.slides import FILES
from .tissue import OPTIONS, groups, mean_over, neighbours, residual_levels, residuals, with_graph

Sums = tuple[NDArray, NDArray, NDArray, NDArray]  # the sources and their weights, then the sinks and theirs


def left_out_sections(settings: Settings) -> Row:
    """Leave out each section of the hypothalamus in turn, and also fit it alone."""
    (adata,) = read(settings.data, FILES["hypothalamus"])
    correlations: dict[bool, list[tuple[float, float]]] = {False: [], True: []}
    alone = []
    with stopwatch() as row:
        for section in adata.obs["slide"].unique():
            train, test = (with_graph(adata[(adata.obs["slide"] == section) == held].copy()) for held in (False, True))
            for part in (train, test):
                csc.tl.geass(part, **OPTIONS, device=settings.device)
            for beyond_types, found in correlations.items():
                found.extend(_correlations(train, test, beyond_types))
            members = csc.get.programmes(test, genes=True)
            alone += [(section, set(genes)) for _, genes in members.groupby("programme")["gene"]]
    for beyond_types, found in correlations.items():
        means = pd.DataFrame(found, columns=["programmes", "cca"], dtype=float).mean().dropna()
        row |= means.add_suffix("_beyond_types" if beyond_types else "").to_dict()
    shared = [
        max((len(own & genes) for other, genes in alone if other != section), default=0) for section, own in alone
    ]
    row |= {"confirmed": len(correlations[False]), "confirmed_alone": len(alone)}
    return row | {"genes": sum(len(genes) for _, genes in alone), "recurring_genes": sum(shared)}


def _correlations(train: AnnData, test: AnnData, beyond_types: bool) -> Iterator[tuple[float, float]]:
    """Yield each programme's correlation in the test section, and that of canonical correlation with as many genes."""
    members, free = csc.get.programmes(train, genes=True), np.ones(train.n_vars, bool)
    sides = [_sides(part, beyond_types) for part in (train, test)]
    for programme in csc.get.programmes(train).itertuples():
        own = members[members["programme"] == programme.programme]
        sources, sinks = (own[own["role"] == role] for role in ("source", "sink"))
        at = train.var_names.get_indexer
        ours = at(sources["gene"]), sources["weight"].to_numpy(), at(sinks["gene"]), sinks["weight"].to_numpy()
        cells = [
            (part.obs["cell_type"] == programme.receiver) | (programme.receiver == "all") for part in (train, test)
        ]
        x, y = (values[cells[0]] for values in sides[0])
        theirs = sparse_cca(x, y, len(sources), len(sinks), free)
        free[np.r_[theirs[0], theirs[2]]] = False
        x, y = (values[cells[1]] for values in sides[1])
        first, second = (stats.pearsonr(x[:, i] @ a, y[:, j] @ b).statistic for i, a, j, b in (ours, theirs))
        yield first, second


def _sides(adata: AnnData, beyond_types: bool) -> tuple[NDArray, NDArray]:
    """Give each cell's exposure and its own levels, if asked without what the neighbours' types explain."""
    own = residual_levels(adata)
    own /= np.maximum(own.std(0), 1e-9)
    exposure = mean_over(neighbours(adata, 40, first=7)) @ own
    if beyond_types:
        types = pd.get_dummies(adata.obs["cell_type"]).to_numpy(float)
        design = np.column_stack([mean_over(neighbours(adata, k)) @ types for k in (6, 40)])
        for cells in groups(adata, "cell_type"):
            exposure[cells], own[cells] = (residuals(x[cells], design[cells]) for x in (exposure, own))
    return exposure, own


def sparse_cca(x: NDArray, y: NDArray, n_sources: int, n_sinks: int, free: NDArray) -> Sums:
    """Choose among the free genes by truncated power iteration, then fit ridge canonical correlation on them."""
    genes = np.arange(len(free))
    x_scaled, y_scaled = ((v - v.mean(0)) / np.maximum(v.std(0), 1e-6) for v in (x, y))
    cross = x_scaled.T @ y_scaled / len(x) * np.outer(free, free) * (genes[:, None] != genes)
    v, sinks = np.linalg.svd(cross)[2][0], genes[:0]
    for _ in range(20):
        u = np.where(np.isin(genes, sinks), 0, cross @ v)
        sources = np.argsort(-np.abs(u))[:n_sources]
        v = np.where(np.isin(genes, sources), 0, u[sources] @ cross[sources])
        sinks = np.argsort(-np.abs(v))[:n_sinks]
        v = np.where(np.isin(genes, sinks), v, 0) / np.linalg.norm(v)
    a, b = x[:, sources], y[:, sinks]
    whiten_a, whiten_b = (
        linalg.inv(linalg.sqrtm(np.atleast_2d(np.cov(m.T)) + 0.01 * m.var() * np.eye(m.shape[1]))).real for m in (a, b)
    )
    left, _, right = np.linalg.svd(whiten_a @ a.T @ b @ whiten_b)
    return sources, whiten_a @ left[:, 0], sinks, whiten_b @ right[0]
