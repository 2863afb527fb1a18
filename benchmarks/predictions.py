"""Predict perturbations that the fit has not seen. Every error is given over that of predicting no change."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from anndata import AnnData
from sklearn.linear_model import Ridge

import causal_sc as csc

from .data import read
from .jobs import Row, Settings, stopwatch

N_FOLDS = 4
Predictor = Callable[[AnnData, list[str], Settings], pd.DataFrame]  # shifts of perturbations by genes


def replogle(n_targets: int, predict: Predictor, settings: Settings) -> Row:
    """Hold out each perturbation of ``n_targets`` genes once, with every other that contains it.

    The squared error leaves out the targets' own genes, and the sampling variance of the held-out means.
    """
    (adata,) = read(settings.data, "replogle2020_doubles")
    adata.obs_names = adata.obs["perturbation"].astype(str).to_numpy()
    scored = adata.var_names.difference(_targeted(adata.obs_names).columns)
    observed = _shifts(adata)[scored]
    with stopwatch() as row:
        predicted = pd.concat([predict(train, test, settings) for train, test in folds(adata, n_targets)])
    held_out = predicted.index
    noise = adata.to_df("variance")[scored].div(adata.obs["n_cells"], axis=0).loc[held_out].mean(axis=None)
    errors = [
        np.square(observed.loc[held_out] - guess).mean(axis=None) - noise
        for guess in (predicted.reindex(columns=scored, fill_value=0), 0)
    ]
    return {"held_out": len(held_out), "error": errors[0] / errors[1]} | row


def folds(adata: AnnData, n_targets: int) -> Iterator[tuple[AnnData, list[str]]]:
    targeted = _targeted(adata.obs_names)
    labels = np.random.default_rng(0).permutation(targeted.index[targeted.sum(axis=1) == n_targets])
    for test in np.array_split(labels, N_FOLDS):
        contains = (targeted @ targeted.loc[test].T == n_targets).any(axis=1)
        yield adata[~contains.to_numpy()].copy(), list(test)


def ours(train: AnnData, test: list[str], settings: Settings) -> pd.DataFrame:
    csc.tl.nodags(train, n_cells_key="n_cells", device=settings.device)
    return csc.tl.nodags_predict(train, test).loc[test]


def ridge(train: AnnData, test: list[str], _: Settings) -> pd.DataFrame:
    """Regress the shifts on which genes were targeted."""
    design = _targeted(train.obs_names.append(pd.Index(test)))
    model = Ridge().fit(design.loc[train.obs_names], _shifts(train))
    return pd.DataFrame(model.predict(design.loc[test]), test, train.var_names)


def sum_of_singles(train: AnnData, test: list[str], _: Settings) -> pd.DataFrame:
    design = _targeted(pd.Index(test))
    return design @ _shifts(train).reindex(design.columns, fill_value=0)


def mean_single(train: AnnData, test: list[str], _: Settings) -> pd.DataFrame:
    singles = _shifts(train)[_targeted(train.obs_names).sum(axis=1) == 1]
    return pd.DataFrame([singles.mean()] * len(test), test)


def _targeted(labels: pd.Index) -> pd.DataFrame:
    return labels.to_series().str.get_dummies("+").drop(columns="control", errors="ignore")


def _shifts(adata: AnnData) -> pd.DataFrame:
    return adata.to_df() - adata.to_df().loc["control"]


def knockouts_from_normal_cells(settings: Settings) -> Row:
    """Predict BoolODE's knock-outs by ``tl.geass_knockout``, from a time course of the normal cells alone."""
    errors = []
    with stopwatch() as row:
        for adata in read(settings.data, "boolode_knockouts_*"):
            normal = adata[adata.obs["ko"] == "WT"].copy()
            csc.pp.time_graph(normal, "time_index")
            csc.tl.geass(normal, "time_graph", device=settings.device)
            table, means = csc.tl.geass_knockout(normal), adata.to_df().groupby(adata.obs["ko"], observed=True).mean()
            for gene in means.index.drop("WT"):
                observed = (means.loc[gene] - means.loc["WT"]).drop(gene)
                predicted = table[table["source"] == gene].set_index("target")["shift"] * normal.to_df().std()
                missed = observed - predicted.reindex(observed.index).fillna(0)
                errors.append([np.square(missed).mean(), np.square(observed).mean()])
    error, no_change = np.mean(errors, axis=0)
    return {"held_out": len(errors), "error": error / no_change} | row


def next_experiments(settings: Settings) -> Row:
    """Count the true edges that five more targets add to a simulated screen of half of its genes, over five seeds."""
    gains = []
    with stopwatch() as row:
        for seed in range(5):
            whole, rng = csc.datasets.screen(rng=seed), np.random.default_rng(seed)
            left = rng.choice(whole.var_names, whole.n_vars // 2, replace=False)
            first, n_before = _fit_without(whole, set(left), settings)
            chosen = csc.tl.nodags_design(first).query("not tested")["perturbation"][:5]
            n_after = [_fit_without(whole, set(left) - set(added), settings)[1] for added in (chosen, left[:5])]
            gains.append(np.subtract(n_after, n_before))
    return dict(zip(("chosen", "random"), np.mean(gains, axis=0), strict=True)) | row


def _fit_without(whole: AnnData, targets: set[str], settings: Settings) -> tuple[AnnData, int]:
    adata = whole[~whole.obs["perturbation"].isin(targets)].copy()
    csc.tl.nodags(adata, covariates="batch", device=settings.device)
    return adata, adata.varp["nodags"].multiply(adata.varp["truth"]).count_nonzero()
