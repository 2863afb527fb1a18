"""The expression matrix: checked, cleared of empty cells and constant genes, and on a log scale."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causal_sc._matrix import Matrix

from .slots import column, examples
from .survey import Survey, signal_variance, survey

if TYPE_CHECKING:
    from anndata import AnnData
    from numpy.typing import ArrayLike, NDArray

logger = logging.getLogger("causal_sc")

LARGEST_LOG = 25  # log2 of counts per million stays under 20
DEPTH = "total_counts"


@dataclass(frozen=True)
class Expression:
    """The cells and genes to model. Statistics are those of ``matrix``, after any normalisation."""

    matrix: Matrix
    cells: NDArray[np.intp]
    genes: NDArray[np.intp]
    names: NDArray[np.object_]
    mean: NDArray[np.float64]
    variance: NDArray[np.float64]
    detected: NDArray[np.float64]
    depth: NDArray[np.float64] | None
    report: dict[str, Any]


def read_expression(
    adata: AnnData,
    *,
    layer: str | None,
    mask_var: str | ArrayLike | None,
    cells: NDArray[np.bool_] | None = None,
    max_genes: int,
    keep_genes: ArrayLike = (),
) -> Expression:
    """Choose the cells and genes to model, in one pass over logged values and two over counts.

    ``cells`` masks the cells on offer. ``keep_genes`` are positions that survive ``mask_var`` and
    ``max_genes``, unless they are constant. Depth is always taken over all genes, masked or not.
    """
    x, where = _source(adata, layer)
    names = np.asarray(adata.var_names, dtype=object)
    required = np.isin(np.arange(len(names)), np.asarray(keep_genes, np.intp))
    wanted = _gene_mask(adata, mask_var) | required
    if len(repeated := pd.unique(names[pd.Index(names).duplicated(keep=False) & wanted])):
        raise ValueError(f"Gene names are repeated: {examples(repeated)}. Run adata.var_names_make_unique() first.")
    offered = np.arange(adata.n_obs) if cells is None else np.flatnonzero(cells)
    _require_size(len(offered), int(wanted.sum()), "are selected")

    matrix = Matrix(x, cells=offered)
    found = survey(matrix)
    if (broken := (found.not_finite > 0) & wanted).any():
        raise ValueError(
            f"{where} holds {int(found.not_finite[broken].sum()):,} NaN or infinite values, in genes "
            f"{examples(names[broken])}. Fill them in, or leave those genes out with mask_var."
        )
    values = _kind_of_values(found, scaled=layer is None and "std" in list(adata.var.columns))
    recorded = _recorded_depth(adata, offered, found.filled, needed=values == "counts")
    filled = _cells_with_data(found, recorded, values)
    mean, variance, detected = found.moments(max(int(filled.sum()), 1))
    varies = variance > 1e-12 * mean**2
    genes = np.flatnonzero(wanted & varies)
    _require_size(int(filled.sum()), len(genes), "remain without empty cells and constant genes")

    own = found.cell_sum[filled] - mean[~varies].sum()
    depth, source = _depth(values, own, None if recorded is None else recorded[filled])
    matrix = matrix.subset(np.flatnonzero(filled), genes)
    mean, variance, detected = mean[genes], variance[genes], detected[genes]
    if values != "as given":
        matrix = matrix.logged(np.ones(len(own)) if depth is None else np.median(depth) / depth)
        mean, variance, detected = survey(matrix).moments(len(own))
        logger.info("%s holds %s values: using log1p, with depth from %s.", where, values, source)
        # A gene in fixed proportion to the depth is constant from here on.
        varies[genes] = variance > 1e-12 * mean**2

    signal = signal_variance(mean, variance, detected) if found.low >= 0 and len(genes) > max_genes else variance
    kept = _best(signal, names[genes], varies[genes], required[genes], max_genes)
    _require_size(len(own), len(kept), "remain without empty cells and constant genes")
    report = {
        "values": values,
        "normalised": values != "as given",
        "depth": source,
        "n_cells": len(own),
        "n_genes": len(kept),
        "n_empty_cells": len(offered) - len(own),
        "n_constant_genes": int((wanted & ~varies).sum()),
        "n_genes_over_limit": int((wanted & varies).sum()) - len(kept),
    }
    _log_omissions(report)
    return Expression(
        matrix.subset(genes=kept), offered[filled], genes[kept], names[genes[kept]],
        mean[kept], variance[kept], detected[kept], depth, report,
    )  # fmt: skip


def _source(adata: AnnData, layer: str | None) -> tuple[Any, str]:
    if layer is not None and layer not in adata.layers:
        raise KeyError(f"layer: no {layer!r} in adata.layers; found {examples(adata.layers, 20)}.")
    x, where = (adata.X, "adata.X") if layer is None else (adata.layers[layer], f"adata.layers[{layer!r}]")
    if x is None:
        raise ValueError(f"adata.X is empty. Pass layer=, one of: {examples(adata.layers, 20)}.")
    return x, where


def _gene_mask(adata: AnnData, mask_var: str | ArrayLike | None) -> NDArray[np.bool_]:
    if mask_var is None:
        return np.ones(adata.n_vars, bool)
    mask = column(adata, "var", mask_var, "mask_var") if isinstance(mask_var, str) else mask_var
    if isinstance(mask, pd.Series) and mask.index.is_unique and adata.var_names.isin(mask.index).all():
        mask = mask.loc[adata.var_names]
    flags = np.asarray(mask, dtype=object)
    if flags.shape != (adata.n_vars,) or pd.api.types.infer_dtype(flags) != "boolean":
        raise ValueError(
            f"mask_var must give True or False for each of the {adata.n_vars} genes; found {flags.size} values "
            f"such as {examples(flags.ravel(), 3)}. For a list of names, pass adata.var_names.isin(names)."
        )
    return np.where(pd.isna(flags), False, flags).astype(bool)


def _require_size(n_cells: int, n_genes: int, state: str) -> None:
    if n_cells < 3 or n_genes < 2:
        raise ValueError(f"Only {n_cells} cells and {n_genes} genes {state}; at least 3 cells and 2 genes are needed.")


def _kind_of_values(found: Survey, *, scaled: bool) -> str:
    """Tell counts and other unlogged expression from values that are ready to use."""
    if found.low < 0:
        return "as given"
    if found.whole:
        return "counts"
    sums = found.cell_sum[found.filled]
    long_tailed = found.high > max(LARGEST_LOG, 5 * sums.mean() / len(found.gene_sum))
    same_total = np.ptp(sums) < 1e-4 * sums.mean()
    return "unlogged" if (long_tailed or same_total) and not scaled else "as given"


def _recorded_depth(
    adata: AnnData, cells: NDArray[np.intp], filled: NDArray[np.bool_], *, needed: bool
) -> NDArray[np.float64] | None:
    if DEPTH not in list(adata.obs.columns):
        return None
    depth = pd.to_numeric(column(adata, "obs", DEPTH, "depth"), errors="coerce").to_numpy(float, na_value=np.nan)[cells]
    unusable = filled & ~(np.isfinite(depth) & (depth > 0))
    if needed and unusable.any():
        raise ValueError(
            f"adata.obs[{DEPTH!r}] is the depth for these counts, but is missing or not positive in {unusable.sum():,} "
            f"cells that have counts: {examples(adata.obs_names[cells[unusable]])}. Recompute or delete the column."
        )
    return None if unusable.any() else depth


def _cells_with_data(found: Survey, recorded: NDArray[np.float64] | None, values: str) -> NDArray[np.bool_]:
    """Drop cells that are all zero, except in a panel so small that this is an ordinary observation."""
    by_chance = np.prod(1 - found.gene_detected / len(found.filled))
    if by_chance < 0.01 or (recorded is None and values != "as given"):
        return found.filled
    return np.ones_like(found.filled) if recorded is None else recorded > 0


def _depth(
    values: str, own: NDArray[np.float64], recorded: NDArray[np.float64] | None
) -> tuple[NDArray[np.float64] | None, str]:
    if values == "counts" and recorded is not None and (recorded != np.rint(recorded)).any():
        # Totals taken after normalising are all alike, and those taken after log1p fall short of the counts.
        recomputed = np.ptp(recorded) < 1e-3 * recorded.mean() or np.median(recorded) < 0.9 * np.median(own)
        recorded = None if recomputed else recorded
    if recorded is None:
        if values == "as given":
            return None, "none"
        return np.maximum(own, own[own > 0].min(initial=own.max())), "the sum over genes"
    if values == "unlogged":
        # Fractional counts still grow with the recorded depth. Values that were already divided by it do not.
        spread = np.cov(np.log(recorded), np.log1p(own))
        if spread[0, 1] < 0.5 * spread[0, 0]:
            return None, "none"
    return recorded, f"obs[{DEPTH!r}]"


def _best(
    signal: NDArray[np.float64], names: NDArray[Any], usable: NDArray[np.bool_], required: NDArray[np.bool_], limit: int
) -> NDArray[np.intp]:
    """Take the required genes, then the strongest. Names break ties, so that gene order does not matter."""
    order = np.lexsort((names.astype(str), -signal.astype(np.float32), ~required))
    return np.sort(order[usable[order]][: max(limit, int((required & usable).sum()))])


def _log_omissions(report: dict[str, Any]) -> None:
    if report["n_empty_cells"] or report["n_constant_genes"]:
        logger.info("Left out %(n_empty_cells)d empty cells and %(n_constant_genes)d constant genes.", report)
    if report["n_genes_over_limit"]:
        logger.warning(
            "Modelling the %(n_genes)d most informative genes and leaving out %(n_genes_over_limit)d. "
            "Use mask_var to choose others.",
            report,
        )
