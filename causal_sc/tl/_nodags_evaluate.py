"""``tl.nodags_evaluate``: cross-validation over perturbations."""

from __future__ import annotations

import logging
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causal_sc._inputs.labels import parse_perturbations
from causal_sc._inputs.slots import examples, require_anndata
from causal_sc._results import header, name_column, stored, write

if TYPE_CHECKING:
    from collections.abc import Iterable

    from anndata import AnnData
    from numpy.typing import NDArray

    from ._nodags_inputs import Reading

logger = logging.getLogger("causal_sc")


def nodags_evaluate(
    adata: AnnData,
    *,
    n_folds: int = 5,
    held_out: str | Iterable[str] | None = None,
    key: str = "nodags",
    device: str = "auto",
    rng: int | np.random.Generator | None = 0,
) -> pd.DataFrame:
    """Measure how well the model predicts perturbations that it has not seen, beside simple baselines.

    The fit of :func:`nodags` is repeated, with the same arguments and genes, once for each fold of perturbations.
    A predicted shift uses nothing of the held-out cells, and a perturbation's own targets are never scored.

    Parameters
    ----------
    adata
        Holds the screen and a result of :func:`nodags`.
    n_folds
        Each perturbation whose targets are all modelled is held out in one of this many fits.
    held_out
        Hold out just these perturbations, in one fit.
    key
        The result's name.
    device
        As in :func:`nodags`.
    rng
        Seed of the folds and the fits.

    Returns
    -------
    One row a method: ``nodags``, then the baselines ``no change``, ``mean perturbation``, ``additive`` (the sum
    of the targets' own shifts, or of the mean for unseen targets) and ``linear`` (ridge regression on gene
    embeddings), and the ``noise floor`` that a perfect prediction would reach. The columns, averaged over
    perturbations:

    ``shift_rmse``, ``shift_r``
        The error of the predicted mean shift, and its correlation with the observed one. This is prediction.
    ``nll``
        The paper's I-NLL: the negative log-density of the untargeted genes, over the number of genes. Baselines
        use a Gaussian with the full covariance of the training cells.
    ``imputation_mae``
        The paper's I-MAE. It reads each held-out cell's other genes, so it measures imputation, not prediction.

    ``attrs["verdict"]`` says whether the model beats the baselines; a loss is also logged as a warning.
    ``uns["nodags"]["evaluation"]`` gets ``table``, ``verdict``, and ``predicted``, ``observed`` and ``targeted``,
    which are ``perturbations`` by ``genes``.

    Examples
    --------
    >>> import causal_sc as csc
    >>> adata = csc.datasets.screen(n_genes=15)
    >>> csc.tl.nodags(adata, covariates=["batch"])
    >>> scores = csc.tl.nodags_evaluate(adata, n_folds=2)
    """
    require_anndata(adata)
    result = stored(adata, key, "nodags")
    if not (isinstance(n_folds, Integral) and n_folds >= 2):
        raise ValueError(f"n_folds must be a whole number, 2 or more; found {n_folds!r}.")
    from causal_sc._nodags.evaluate import METHODS, score_fold
    from causal_sc._nodags.fit import Settings
    from causal_sc._runtime import pick_device, progress

    from ._nodags_inputs import read_screen

    params, where, stream = result["params"], pick_device(device), np.random.default_rng(rng)
    mapped = params.get("targets")
    reading = read_screen(
        adata, params["perturbation_key"], control=params.get("control"), covariates=list(params["covariates"]),
        gene_symbols=params.get("gene_symbols"), layer=params.get("layer"), intervention=params["intervention"],
        targets=mapped and pd.Series(mapped["gene"], mapped["label"]).groupby(level=0).agg(list).to_dict(),
        mask_var=adata.var_names.isin(result["genes"]), n_factors=params.get("n_factors"),
        depth_key=params.get("depth_key"), check_smoothing=False,
    )  # fmt: skip
    allowed = ~np.eye(len(reading.names), dtype=bool)
    if "allowed" in params:
        before = pd.Index(result["genes"]).get_indexer(reading.names)
        allowed &= params["allowed"][before][:, before].toarray() & np.outer(before >= 0, before >= 0)
    settings = Settings(params["intervention"] == "hard", params["mechanism"], params.get("n_factors"), allowed)

    folds, scored = _folds(reading, n_folds, held_out, stream), []
    with progress(len(folds), "folds") as bar:
        for held in folds:
            scored.append(score_fold(reading.screen, held, settings, stream, where))
            bar.update()
    groups = np.concatenate(folds)
    observed, variance, predicted, nll, imputation = map(
        np.concatenate, zip(*(vars(fold).values() for fold in scored), strict=True)
    )
    free = ~reading.screen.hits[groups]
    share = free / np.maximum(free.sum(1, keepdims=True), 1)
    errors = np.einsum("pmg,pg->pm", (predicted - observed[:, None]) ** 2, share)
    table = pd.DataFrame(
        {
            "shift_rmse": np.sqrt(errors.mean(0)),
            "shift_r": [_correlation(method[free], observed[free]) for method in predicted.swapaxes(0, 1)],
            "nll": nll.mean(0),
            "imputation_mae": imputation.mean(0),
        },
        index=pd.Index(METHODS, dtype=object, name="method"),
    )
    table.loc["noise floor", "shift_rmse"] = np.sqrt((variance * share).sum(1).mean())
    table.index = table.index.astype(object)
    beats, verdict = _verdict(errors, table["shift_rmse"])
    logger.log(logging.INFO if beats else logging.WARNING, verdict)

    evaluation = {
        "table": table.copy(), "verdict": verdict, "perturbations": reading.perturbations[groups],
        "genes": reading.names, "predicted": predicted[:, 0].astype(np.float32),
        "observed": observed.astype(np.float32), "targeted": ~free,
    }  # fmt: skip
    record = {**result, **header("nodags"), "evaluation": evaluation}
    write(adata, {"uns": {key: record}, "var": name_column(adata, key)}, copy=False)
    table.attrs["verdict"] = verdict
    return table


def _folds(
    reading: Reading, n_folds: int, held_out: str | Iterable[str] | None, rng: np.random.Generator
) -> list[NDArray]:
    screen = reading.screen
    usable = np.flatnonzero(
        np.bincount(screen.group, minlength=len(screen.hits)).astype(bool) & screen.hits.any(1) & ~screen.opaque
    )
    if held_out is None:
        folds = [np.sort(fold) for fold in np.array_split(rng.permutation(usable), min(n_folds, len(usable)))]
    else:
        index = {frozenset(reading.targets[group]): group for group in usable}
        wanted = parse_perturbations(held_out, reading.names, symbols=reading.symbols)
        if absent := ["+".join(targets) or "control" for targets in wanted if frozenset(targets) not in index]:
            raise ValueError(
                f"held_out: {examples(absent)} is not among the perturbations, "
                f"{examples(reading.perturbations[usable])}."
            )
        folds = [np.unique([index[frozenset(targets)] for targets in wanted])]
    if not 0 < len(folds[0]) < len(usable):
        raise ValueError(
            f"Of {len(usable)} perturbations with measured targets, {len(folds[0])} would be held out. "
            "At least one must be held out, and one left to learn from."
        )
    return folds


def _correlation(predicted: NDArray, observed: NDArray) -> float:
    return float(np.corrcoef(predicted, observed)[0, 1]) if predicted.std() > 0 and observed.std() > 0 else np.nan


def _verdict(errors: NDArray, rmse: pd.Series) -> tuple[bool, str]:
    """Compare with the best baseline, taking perturbations as the replicates."""
    best = 1 + int(errors[:, 1:].mean(0).argmin())
    gain = errors[:, best] - errors[:, 0]
    beats = len(gain) > 2 and gain.mean() > 2 * gain.std(ddof=1) / np.sqrt(len(gain))
    outcome = "beats" if beats else "does not clearly beat" if gain.mean() > 0 else "does not beat"
    return beats, (
        f"On {len(gain)} unseen perturbations the model {outcome} the best baseline, {rmse.index[best]!r}: the error "
        f"of the mean shift is {rmse.iloc[0]:.3g} against {rmse.iloc[best]:.3g}, "
        f"with a noise floor of {rmse.iloc[-1]:.3g}."
    )
