"""Columns of ``obs`` as a full-rank design matrix."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from .slots import as_text, column

if TYPE_CHECKING:
    from collections.abc import Iterable

    from anndata import AnnData
    from numpy.typing import NDArray

logger = logging.getLogger("causal_sc")

MAX_COLUMNS = 2000
MAX_VALUES = 2**30


@dataclass(frozen=True)
class Covariates:
    """``design`` is centred and has no intercept. ``names`` are the columns of ``obs`` it was made from."""

    design: NDArray[np.float32]
    codes: dict[str, NDArray[np.intp]]
    names: list[str]


def read_covariates(
    adata: AnnData,
    names: str | Iterable[str] | None,
    cells: NDArray[Any],
    *,
    groups: NDArray[np.integer] | None = None,
) -> Covariates:
    """Encode covariates for the kept ``cells``, dropping columns that the others already span.

    A missing category is a level of its own. A missing number is set to the mean and flagged by a further column.
    ``groups`` gives each kept cell's perturbation: a covariate that would absorb all of them is refused.
    """
    wanted = [names] if isinstance(names, str) else list(dict.fromkeys(() if names is None else names))
    blocks, codes = [], {}
    for name in wanted:
        values = column(adata, "obs", name, "covariates").iloc[cells]
        if _is_quantity(values):
            blocks.append(_standardised(values, name))
        else:
            codes[name] = as_text(values).codes.astype(np.intp)
            _check_levels(name, codes[name], groups)
            blocks.append(_indicators(codes[name]))
    n = len(np.arange(adata.n_obs)[cells])
    if not blocks:
        return Covariates(np.zeros((n, 0), np.float32), codes, wanted)

    columns = sparse.hstack(blocks, format="csr")
    if columns.shape[1] > (limit := min(MAX_COLUMNS, MAX_VALUES // n)):
        raise ValueError(
            f"covariates {wanted} expand to {columns.shape[1]:,} columns; the limit for {n:,} cells is {limit:,}. "
            "Merge rare categories, or store quantities as numbers."
        )
    mean = columns.sum(0) / n
    kept = _independent((columns.T @ columns).toarray() / n - np.outer(mean, mean))
    if len(kept) > n - 3:
        raise ValueError(f"covariates {wanted} leave nothing to model: they take {len(kept)} columns for {n} cells.")
    design = columns[:, kept].astype(np.float32).toarray()
    design -= mean[kept].astype(np.float32)
    return Covariates(design, codes, wanted)


def _is_quantity(values: pd.Series) -> bool:
    """Tell measurements from categories. Whole numbers are batch codes when each is shared by many cells."""
    if pd.api.types.infer_dtype(values) not in {"integer", "floating", "mixed-integer-float"}:
        return False
    sizes = values.value_counts()
    levels = sizes.index.to_numpy(float)
    if sizes.empty or not (np.isfinite(levels) & (levels == np.rint(levels))).all():
        return True
    few = len(sizes) <= 12 and sizes.median() >= 5
    even = len(sizes) <= 500 and sizes.quantile(0.1) >= max(20, sizes.mean() / 4)
    if few or even:
        logger.info("Reading the %d whole numbers in covariate %r as categories.", len(sizes), values.name)
    return not (few or even)


def _standardised(values: pd.Series, name: str) -> sparse.csr_array:
    numbers = values.to_numpy(float, na_value=np.nan)
    if np.isinf(numbers).any():
        raise ValueError(f"covariates: adata.obs[{name!r}] is infinite in {np.isinf(numbers).sum():,} cells.")
    known = ~np.isnan(numbers)
    scores = np.zeros(len(numbers))
    if known.any() and np.ptp(numbers[known]) > 0:
        scores[known] = (numbers[known] - numbers[known].mean()) / numbers[known].std()
    return sparse.csr_array(np.column_stack([scores, ~known]))


def _indicators(codes: NDArray[np.intp]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)))


def _check_levels(name: str, codes: NDArray[np.intp], groups: NDArray[np.integer] | None) -> None:
    n_levels = int(codes.max()) + 1
    if n_levels > max(len(codes) / 2, 2):
        raise ValueError(
            f"covariates: adata.obs[{name!r}] has {n_levels:,} categories in {len(codes):,} cells, so it names cells "
            "rather than groups them. Leave it out or, if it is a quantity, convert it with pandas.to_numeric."
        )
    if groups is not None and np.ptp(groups) > 0 and len(np.unique(groups * np.int64(n_levels) + codes)) == n_levels:
        raise ValueError(
            f"covariates: each category of adata.obs[{name!r}] holds a single perturbation, so adjusting for it "
            "would remove every effect. Leave it out."
        )


def _independent(covariance: NDArray[np.float64]) -> list[int]:
    """Choose, from left to right, the columns that those before them do not span."""
    factor, kept = np.zeros_like(covariance), list[int]()
    for j, row in enumerate(covariance):
        rest = row - factor[: len(kept), j] @ factor[: len(kept)]
        if rest[j] > max(1e-6 * row[j], 1e-11):
            factor[len(kept)] = rest / np.sqrt(rest[j])
            kept.append(j)
    return kept
