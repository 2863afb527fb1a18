"""What a fitted network says about perturbations that have not been done."""

from __future__ import annotations

from numbers import Integral
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pandas as pd
from anndata import AnnData

from causal_sc._inputs.labels import parse_perturbations
from causal_sc._inputs.slots import require_anndata
from causal_sc._nodags.model import Model, target_matrix
from causal_sc._results import stored

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from numpy.typing import NDArray

MAX_VALUES = 2**28
_SHORTLIST = 60  # candidates that a neural mechanism simulates, chosen by the linear one


@overload
def nodags_predict(
    adata: AnnData,
    perturbations: str | Iterable[str],
    *,
    strength: float | None = ...,
    n_cells: None = ...,
    key: str = ...,
    rng: int | np.random.Generator | None = ...,
) -> pd.DataFrame: ...


@overload
def nodags_predict(
    adata: AnnData,
    perturbations: str | Iterable[str],
    *,
    strength: float | None = ...,
    n_cells: int,
    key: str = ...,
    rng: int | np.random.Generator | None = ...,
) -> AnnData: ...


def nodags_predict(
    adata: AnnData,
    perturbations: str | Iterable[str],
    *,
    strength: float | None = None,
    n_cells: int | None = None,
    key: str = "nodags",
    rng: int | np.random.Generator | None = 0,
) -> pd.DataFrame | AnnData:
    """Predict where expression settles under single or combined perturbations.

    Only the stored result is read. Run :func:`nodags_evaluate` to see how far to trust it on your data.

    Parameters
    ----------
    adata
        Holds a result of :func:`nodags`.
    perturbations
        Labels such as ``"STAT1"`` or ``"JAK1+JAK2"``. A target that was perturbed and not measured adds its
        observed shift.
    strength
        The push on each target, in the units of the fitted matrix: negative for a knock-down, positive for an
        activation. By default it is what the screen achieved for that target or, if it was not perturbed, for
        genes of like expression.
    n_cells
        Draw this many cells for each perturbation instead of giving the mean.
    key
        The result's name.
    rng
        Seed of the drawn cells.

    Returns
    -------
    Perturbations by modelled genes: the expected shift from control, in the units of the fitted matrix. With
    ``n_cells``, an AnnData of expression in those units, at average covariates, with ``obs["perturbation"]``. Its
    noise is Gaussian, so values can be negative.

    Examples
    --------
    >>> import causal_sc as csc
    >>> adata = csc.datasets.screen(n_genes=15)
    >>> csc.tl.nodags(adata, covariates=["batch"])
    >>> csc.tl.nodags_predict(adata, ["GENE01", "GENE02+GENE03"]).shape
    (2, 15)
    """
    require_anndata(adata)
    result = stored(adata, key, "nodags")
    model, genes = Model.from_arrays(result["model"]), pd.Index(result["genes"], dtype=object)
    labels = [perturbations] if isinstance(perturbations, str) else list(perturbations)
    _check_strength(strength)
    if n_cells is not None and not (isinstance(n_cells, Integral) and n_cells > 0):
        raise ValueError(f"n_cells must be a positive whole number; found {n_cells!r}.")
    if not labels:
        raise ValueError("perturbations is empty. Pass labels such as ['A', 'A+B'].")
    if (n_values := len(labels) * (n_cells or 1) * len(genes)) > MAX_VALUES:
        raise ValueError(f"That is {n_values:,} values; the limit is {MAX_VALUES:,}. Predict a part at a time.")
    hits, outside = _read(result, labels, strength)

    # Columns follow the genes of `adata`, and those that it has lost come last.
    order = np.argsort(pd.Index(adata.var_names).unique().get_indexer(genes).astype(np.uint64), kind="stable")
    if n_cells is None:
        shifts = (model.shifts(hits, strength) + outside) * model.scale
        return pd.DataFrame(shifts[:, order], index=pd.Index(labels, name="perturbation"), columns=genes[order])
    stream = np.random.default_rng(rng)
    cells = np.vstack(
        [model.sample(hit, n_cells, strength, stream) + shift for hit, shift in zip(hits, outside, strict=True)]
    )
    drawn = AnnData(
        (cells * model.scale + model.centre)[:, order].astype(np.float32), var=pd.DataFrame(index=genes[order])
    )
    drawn.obs["perturbation"] = pd.Categorical(np.repeat(labels, n_cells))
    return drawn


def nodags_rank(
    adata: AnnData,
    *,
    up: str | Iterable[str] = (),
    down: str | Iterable[str] = (),
    strength: float | None = None,
    n_top: int = 20,
    key: str = "nodags",
) -> pd.DataFrame:
    """Rank the single perturbations that best move some genes up and others down.

    Parameters
    ----------
    adata
        Holds a result of :func:`nodags`.
    up, down
        The genes to raise and to lower. A perturbation gets no credit for moving its own target.
    strength
        As in :func:`nodags_predict`. Pass a positive number to rank activations after a knock-down screen.
    n_top
        How many perturbations to list.
    key
        The result's name.

    Returns
    -------
    Best first: ``perturbation``; ``score``, the mean predicted shift of the chosen genes in the wanted direction,
    in the units of the fitted matrix; and ``tested``, whether the screen perturbed that gene with success. If it
    did not, the prediction rests on co-variation.

    Examples
    --------
    >>> import causal_sc as csc
    >>> adata = csc.datasets.screen(n_genes=15)
    >>> csc.tl.nodags(adata, covariates=["batch"])
    >>> best = csc.tl.nodags_rank(adata, up=["GENE01"], down=["GENE02"])
    """
    require_anndata(adata)
    result = stored(adata, key, "nodags")
    model, genes = Model.from_arrays(result["model"]), result["genes"]
    _check_strength(strength)
    if not (isinstance(n_top, Integral) and n_top > 0):
        raise ValueError(f"n_top must be a positive whole number; found {n_top!r}.")
    raised, lowered = (
        target_matrix(parse_perturbations(side, genes, symbols=result.get("symbols")), genes)[0].any(0)
        for side in (up, down)
    )
    if (raised & lowered).any() or not (raised | lowered).any():
        raise ValueError("Name at least one gene in up or down, and none in both.")
    goal = (raised.astype(float) - lowered) * model.scale / (raised | lowered).sum()

    hits = np.eye(len(genes), dtype=bool)
    score, names = (model.linear_shifts(hits, strength) * ~hits) @ goal, np.asarray(genes, object)
    tested = np.asarray(result["tested"], bool)
    if model.flow:
        best = np.argsort(-score, kind="stable")[: max(n_top, _SHORTLIST)]
        score, names, tested = (model.shifts(hits[best], strength) * ~hits[best]) @ goal, names[best], tested[best]
    table = pd.DataFrame({"perturbation": names, "score": score, "tested": tested})
    if strength is None and len((outside := result["unmeasured"])["targets"]):
        seen = {
            "perturbation": outside["targets"],
            "score": outside["shifts"] @ goal,
            "tested": outside["shifts"].getnnz(1) > 0,
        }
        table = pd.concat([table, pd.DataFrame(seen)])
    return table.sort_values("score", ascending=False, kind="stable", ignore_index=True).head(n_top)


def _check_strength(strength: float | None) -> None:
    if strength is not None and not np.isfinite(strength):
        raise ValueError(f"strength must be a finite number; found {strength!r}.")


def _read(result: Mapping[str, Any], labels: list[str], strength: float | None) -> tuple[NDArray, NDArray]:
    """Give each label's modelled targets, and the observed shift of its other targets."""
    genes, outside = result["genes"], result["unmeasured"]
    mapped = result["params"].get("targets", {"label": [], "gene": []})
    known = pd.Series(mapped["gene"], mapped["label"], object).groupby(level=0).agg("+".join)
    spelled = [known.get(label) or label for label in labels]
    targets = parse_perturbations(spelled, genes, symbols=result.get("symbols"), others=outside["targets"])
    others = target_matrix(targets, outside["targets"])[0]
    if strength is not None and others.any():
        raise ValueError(
            f"{outside['targets'][others.any(0)][0]!r} is not measured, so its strength cannot be chosen. "
            "Leave out strength."
        )
    return target_matrix(targets, genes)[0], others @ outside["shifts"]
