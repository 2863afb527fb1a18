"""The expression matrix: checked, cleared of empty cells and constant genes, and on a log scale."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causal_sc._matrix import Matrix
from causal_sc._stats.counts import LARGEST_LOG

from .depth import already_divided, recorded_depth, were_counted, without_other_features
from .features import is_gene
from .size_factors import size_factors
from .slots import column, examples
from .smoothing import SMOOTHED_LAYER, is_smoothed
from .survey import Survey, signal_variance, survey

if TYPE_CHECKING:
    from anndata import AnnData
    from numpy.typing import ArrayLike, NDArray

logger = logging.getLogger("causal_sc")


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
    non_negative: bool


def read_expression(
    adata: AnnData,
    *,
    layer: str | None,
    mask_var: str | ArrayLike | None,
    cells: NDArray[np.bool_] | None = None,
    max_genes: int,
    keep_genes: ArrayLike = (),
    depth_key: str | None = None,
    robust_depth: bool = False,
    groups: NDArray[np.integer] | None = None,
    hidden_factors: bool = False,
    check_smoothing: bool = True,
) -> Expression:
    """Choose the cells and genes to model, and put them on a log scale.

    ``cells`` masks the cells on offer. ``keep_genes`` are positions that survive ``mask_var`` and
    ``max_genes``, unless they are constant. Depth is always taken over all genes, masked or not.

    With ``robust_depth``, size factors replace any depth that is mostly the sum of these genes, unless
    ``depth_key`` names it. ``groups`` gives the perturbation of every cell of ``adata``, for those factors.
    ``hidden_factors`` says that the model can absorb some depth, which suits a small panel better than removing all.
    """
    x, where = _source(adata, layer)
    if check_smoothing and layer is not None and SMOOTHED_LAYER.fullmatch(layer):
        raise _smoothed(adata, layer, f"{where} is named as smoothed or imputed values")
    features = np.flatnonzero(is_gene(adata))
    names = np.asarray(adata.var_names, dtype=object)[features]
    required = np.isin(features, np.asarray(keep_genes, np.intp))
    wanted = _gene_mask(adata, mask_var)[features] | required
    if len(repeated := pd.unique(names[pd.Index(names).duplicated(keep=False) & wanted])):
        raise ValueError(f"Gene names are repeated: {examples(repeated)}. Run adata.var_names_make_unique() first.")
    offered = np.arange(adata.n_obs) if cells is None else np.flatnonzero(cells)
    _require_size(len(offered), int(wanted.sum()), "are selected")

    matrix = Matrix(x, cells=offered, genes=features)
    found = survey(matrix)
    if (broken := (found.not_finite > 0) & wanted).any():
        raise ValueError(
            f"{where} holds {int(found.not_finite[broken].sum()):,} NaN or infinite values, in genes "
            f"{examples(names[broken])}. Fill them in, or leave those genes out with mask_var."
        )
    values = _kind_of_values(found)
    if values == "as given" and robust_depth and depth_key is None and _are_logged_shares(matrix, found):
        matrix, values = matrix.unlogged(), "logged shares"
        found = survey(matrix)
    whole = matrix
    source, recorded = _recorded(adata, depth_key, x, offered, features, found, values)
    filled = _cells_with_data(found, recorded, values)
    mean, variance, detected = found.moments(max(int(filled.sum()), 1))
    varies = variance > 1e-12 * mean**2
    genes = np.flatnonzero(wanted & varies)
    _require_size(int(filled.sum()), len(genes), "remain without empty cells and constant genes")

    own = found.cell_sum[filled] - mean[~varies].sum()
    raw = matrix = matrix.subset(np.flatnonzero(filled), genes)
    mean, variance, detected = mean[genes], variance[genes], detected[genes]
    depth, source = _depth(values, own, None if recorded is None else recorded[filled], source)
    if robust_depth and depth_key is None and _is_mostly_own(values, own, depth):
        informative = np.flatnonzero(varies & (found.not_finite == 0))
        group = None if groups is None else groups[offered[filled]]
        sizes = size_factors(
            whole.subset(np.flatnonzero(filled), informative), found.gene_sum[informative], group,
            shrink=hidden_factors, shares=bool(np.ptp(own) < 1e-3 * own.mean()),
        )  # fmt: skip
        depth, source = sizes * (np.median(own) / np.median(sizes)), "size factors"
    if values != "as given":
        matrix = matrix.logged(np.ones(len(own)) if depth is None else np.median(depth) / depth)
        mean, variance, detected = survey(matrix).moments(len(own))
        logger.info("%s holds %s values: using log1p, with depth from %s.", where, values, source)
        # A gene in fixed proportion to the depth is constant from here on.
        varies[genes] = variance > 1e-12 * mean**2

    if check_smoothing and is_smoothed(raw, matrix, mean, detected, counted=were_counted(adata, offered[filled])):
        raise _smoothed(adata, layer, f"{where} looks smoothed or imputed: similar cells share their noise")

    signal = signal_variance(mean, variance, detected) if found.low >= 0 and len(genes) > max_genes else variance
    kept = _best(signal, names[genes], varies[genes], required[genes], max_genes)
    _require_size(len(own), len(kept), "remain without empty cells and constant genes")
    report = {
        "values": values,
        "normalised": values != "as given",
        "depth": source,
        "n_cells": len(own),
        "n_genes": len(kept),
        "n_other_features": adata.n_vars - len(features),
        "n_empty_cells": len(offered) - len(own),
        "n_constant_genes": int((wanted & ~varies).sum()),
        "n_genes_over_limit": int((wanted & varies).sum()) - len(kept),
    }
    _log_omissions(report)
    return Expression(
        matrix.subset(genes=kept), offered[filled], features[genes[kept]], names[genes[kept]],
        mean[kept], variance[kept], detected[kept], depth, report, found.low >= 0,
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


def _kind_of_values(found: Survey) -> str:
    """Tell counts and other unlogged expression from values that are ready to use."""
    if found.low < 0:
        return "as given"
    if found.whole:
        return "counts"
    sums = found.cell_sum[found.filled]
    long_tailed = found.high > max(LARGEST_LOG, 5 * sums.mean() / len(found.gene_sum))
    same_total = np.ptp(sums) < 1e-4 * sums.mean()
    # Genes that were scaled without centring are long-tailed too, but each has a standard deviation near 1.
    spread = np.sqrt(found.moments(len(sums))[1])
    low, high, top = np.quantile(spread[spread > 0], [0.25, 0.75, 1]) if spread.any() else (0, 0, 0)
    scaled = low > 0.75 and high < 1.25 and top < 2
    return "unlogged" if same_total or (long_tailed and not scaled) else "as given"


def _are_logged_shares(matrix: Matrix, found: Survey) -> bool:
    """Say whether the values are ``log1p`` of counts that were divided by their sum over these very genes."""
    if found.low < 0 or found.high > LARGEST_LOG or found.not_finite.any() or not found.filled.any():
        return False
    cells = np.flatnonzero(found.filled)
    sums = survey(matrix.subset(cells[:: len(cells) // 200 + 1]).unlogged()).cell_sum
    return bool(np.ptp(sums) < 1e-3 * sums.mean())


def _recorded(
    adata: AnnData,
    key: str | None,
    x: Any,
    cells: NDArray[np.intp],
    features: NDArray[np.intp],
    found: Survey,
    values: str,
) -> tuple[str, NDArray[np.float64] | None]:
    if key is not None and values == "as given":
        raise ValueError("depth_key is for counts, and these values are already logged. Leave it out, or pass layer=.")
    recorded = recorded_depth(adata, key, cells, found.cell_sum, found.filled, values=values)
    if recorded is None or values == "logged shares":
        return "none", None
    name, depth = recorded
    if key is None and values == "counts" and len(features) < adata.n_vars:
        others = Matrix(x, cells=cells, genes=np.setdiff1d(np.arange(adata.n_vars), features))
        depth = without_other_features(depth, found.cell_sum, survey(others).cell_sum)
    return f"obs[{name!r}]", depth


def _smoothed(adata: AnnData, layer: str | None, finding: str) -> ValueError:
    others = [name for name in adata.layers if name not in (None, layer) and not SMOOTHED_LAYER.fullmatch(name)]
    return ValueError(
        f"{finding}. Averaging over cells makes genes look related and cells look independent, so most calls would "
        f"be false. Use counts or log-normalised values, in X or with layer= (other layers: {examples(others, 10)}). "
        "If these values were not smoothed, as in a simulation without noise, pass check_smoothing=False."
    )


def _cells_with_data(found: Survey, recorded: NDArray[np.float64] | None, values: str) -> NDArray[np.bool_]:
    """Drop cells that are all zero, except in a panel so small that this is an ordinary observation."""
    by_chance = np.prod(1 - found.gene_detected / len(found.filled))
    if by_chance < 0.01 or (recorded is None and values != "as given"):
        return found.filled
    return np.ones_like(found.filled) if recorded is None else recorded > 0


def _depth(
    values: str, own: NDArray[np.float64], recorded: NDArray[np.float64] | None, source: str
) -> tuple[NDArray[np.float64] | None, str]:
    if recorded is None and values != "as given":
        return np.maximum(own, own[own > 0].min(initial=own.max())), "the sum over genes"
    if recorded is None or (values == "unlogged" and already_divided(recorded, own)):
        return None, "none"
    return recorded, source


def _is_mostly_own(values: str, own: NDArray[np.float64], depth: NDArray[np.float64] | None) -> bool:
    """Say whether these genes make up most of what the values are, or were, divided by."""
    if values == "as given":
        return False
    return bool(np.ptp(own) < 1e-3 * own.mean() if depth is None else np.median(own / depth) > 0.5)


def _best(
    signal: NDArray[np.float64], names: NDArray[Any], usable: NDArray[np.bool_], required: NDArray[np.bool_], limit: int
) -> NDArray[np.intp]:
    """Take the required genes, then the strongest. Names break ties, so that gene order does not matter."""
    order = np.lexsort((names.astype(str), -signal.astype(np.float32), ~required))
    return np.sort(order[usable[order]][: max(limit, int((required & usable).sum()))])


def _log_omissions(report: dict[str, Any]) -> None:
    if report["n_other_features"]:
        logger.info("Left out %(n_other_features)d features that are not genes, such as guides or antibodies.", report)
    if report["n_empty_cells"] or report["n_constant_genes"]:
        logger.info("Left out %(n_empty_cells)d empty cells and %(n_constant_genes)d constant genes.", report)
    if report["n_genes_over_limit"]:
        logger.warning(
            "Modelling the %(n_genes)d most informative genes and leaving out %(n_genes_over_limit)d. "
            "Use mask_var to choose others.",
            report,
        )
