"""What a fitted screen says about perturbations, done or not."""

from __future__ import annotations

import logging
from numbers import Integral
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pandas as pd
from anndata import AnnData

from causal_sc._inputs.labels import parse_perturbations
from causal_sc._inputs.slots import examples, require_anndata
from causal_sc._results import stored
from causal_sc._results.screens import nodes_of, predictor_of, symbols_of
from causal_sc._screen.design import target_matrix
from causal_sc._screen.model import Model

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from numpy.typing import NDArray
    from scipy import sparse

logger = logging.getLogger("causal_sc")

MAX_VALUES = 2**28


@overload
def nodags_predict(
    adata: AnnData,
    perturbations: str | Iterable[str],
    *,
    strength: float | None = ...,
    interval: float | None = ...,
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
    interval: None = ...,
    n_cells: int,
    key: str = ...,
    rng: int | np.random.Generator | None = ...,
) -> AnnData: ...


def nodags_predict(
    adata: AnnData,
    perturbations: str | Iterable[str],
    *,
    strength: float | None = None,
    interval: float | None = None,
    n_cells: int | None = None,
    key: str = "nodags",
    rng: int | np.random.Generator | None = 0,
) -> pd.DataFrame | AnnData:
    """Predict how every measured gene shifts under single or combined perturbations.

    An observed perturbation is denoised. For any other, the network, the observed shifts and simple baselines are
    weighted by how well they predicted held-out perturbations of this screen. Only the stored result is read.

    Parameters
    ----------
    adata
        Holds a result of :func:`nodags`.
    perturbations
        Labels such as ``"STAT1"`` or ``"JAK1+JAK2"``. A target may be any measured gene, any perturbed one, or any in
        the fit's ``annotations``.
    strength
        The change in each target's activity, in the units of the fitted matrix: negative for a knock-down, positive
        for an activation. By default it is what the screen achieved for that target or, if it was not perturbed, for
        genes of like expression.
    interval
        Give a long table, with intervals of this coverage, such as 0.9.
    n_cells
        Draw this many cells for each perturbation instead of giving the mean.
    key
        The result's name.
    rng
        Seed of the drawn cells.

    Returns
    -------
    Perturbations by genes: the expected shift from control, in the units of the fitted matrix. ``attrs["basis"]``
    says what each row rests on (see :ref:`prediction-basis`), and a warning names the rows that no working
    perturbation supports.

    With ``interval``, one row for each perturbation and gene: ``perturbation``, ``gene``, ``shift``, its ``se``, the
    ``low`` and ``high`` ends of what a new experiment of the screen's usual size would measure, and ``basis``.

    With ``n_cells``, an AnnData of expression in those units, at average covariates, with ``obs["perturbation"]``. Its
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
    genes = pd.Index(result["genes"], dtype=object)
    labels = [perturbations] if isinstance(perturbations, str) else list(perturbations)
    check_strength(strength)
    if n_cells is not None:
        check_counts(n_cells=n_cells)
    if interval is not None and (n_cells is not None or not 0 < interval < 1):
        raise ValueError(f"interval must lie between 0 and 1, and does not go with n_cells; found {interval!r}.")
    if not labels:
        raise ValueError("perturbations is empty. Pass labels such as ['A', 'A+B'].")
    if (n_values := len(labels) * (n_cells or 1) * len(genes)) > MAX_VALUES:
        raise ValueError(f"That is {n_values:,} values; the limit is {MAX_VALUES:,}. Predict a part at a time.")

    # Columns follow the genes of `adata`, and those that it has lost come last.
    order = np.argsort(pd.Index(adata.var_names).unique().get_indexer(genes).astype(np.uint64), kind="stable")
    found = predictor_of(result).predict(_read(result, labels, strength), order, strength)
    if len(weak := np.array(labels, object)[~found.tested]):
        logger.warning(
            "The screen has no working perturbation of every target in %s, so these predictions rest on little: %s.",
            examples(weak), examples(pd.unique(found.basis[~found.tested])),
        )  # fmt: skip
    if interval is not None:
        width = found.half_width(interval)
        columns = {"shift": found.shift, "se": found.se, "low": found.shift - width, "high": found.shift + width}
        index = pd.MultiIndex.from_product([labels, genes[order]], names=["perturbation", "gene"])
        table = pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index).reset_index()
        return table.assign(basis=np.repeat(found.basis, len(genes)))
    if n_cells is None:
        table = pd.DataFrame(found.shift, pd.Index(labels, name="perturbation"), genes[order])
        table.attrs["basis"] = dict(zip(labels, found.basis, strict=True))
        return table
    model = Model.from_arrays(result["model"])
    cells = model.baseline + model.noise(len(labels) * n_cells, np.random.default_rng(rng)) * model.scale[: len(genes)]
    cells = cells[:, order] + np.repeat(found.shift, n_cells, 0)
    drawn = AnnData(cells.astype(np.float32), var=pd.DataFrame(index=genes[order]))
    drawn.obs["perturbation"] = pd.Categorical(np.repeat(labels, n_cells))
    return drawn


def check_strength(strength: float | None) -> None:
    """Refuse a strength that is not a finite number."""
    if strength is not None and not np.isfinite(strength):
        raise ValueError(f"strength must be a finite number; found {strength!r}.")


def check_counts(**counts: int) -> None:
    """Refuse arguments that are not positive whole numbers."""
    for name, value in counts.items():
        if not (isinstance(value, Integral) and value > 0):
            raise ValueError(f"{name} must be a positive whole number; found {value!r}.")


def targets_of(result: Mapping[str, Any]) -> NDArray[np.object_]:
    """Give the names of all that can be targeted: the nodes, then the other annotated genes."""
    return np.array([*nodes_of(result), *result.get("annotated", ())], object)


def _read(result: Mapping[str, Any], labels: list[str], strength: float | None) -> sparse.csr_array:
    names, n_genes = targets_of(result), len(result["genes"])
    mapped = result["params"].get("targets", {"label": [], "gene": []})
    known = pd.Series(mapped["gene"], mapped["label"], object).groupby(level=0).agg("+".join)
    spelled = [known.get(label) or label for label in labels]
    hits = target_matrix(parse_perturbations(spelled, names, symbols=symbols_of(result, names)), names)
    if strength is not None and len(others := names[hits.indices[hits.indices >= n_genes]]):
        raise ValueError(f"{others[0]!r} is not measured, so its strength cannot be chosen. Leave out strength.")
    return hits
