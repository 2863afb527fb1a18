"""Read an AnnData as the arrays of a screen."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causal_sc._inputs.covariates import read_covariates
from causal_sc._inputs.expression import read_expression
from causal_sc._inputs.labels import read_labels
from causal_sc._inputs.slots import as_text, column, examples
from causal_sc._inputs.survey import signal_variance
from causal_sc._screen.design import Screen, is_bulk, target_matrix

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from anndata import AnnData
    from numpy.typing import ArrayLike, NDArray

    from causal_sc._inputs.expression import Expression

CORE_GENES = 1000  # beyond the perturbed genes, the most informative fill the core up to this
MAX_TARGETS = 2500
MAX_PERTURBATIONS = 25_000
MAX_SHIFTS = 10**8

#: The arguments of ``tl.nodags`` that say how to read the data.
ARGUMENTS = (
    "control", "covariates", "gene_symbols", "targets", "layer", "depth_key", "guide_key", "replicate_key",
    "n_cells_key",
)  # fmt: skip


@dataclass(frozen=True)
class Reading:
    """A screen with the names of its parts. Genes are sorted by name, so their order in ``adata`` has no effect."""

    screen: Screen
    cells: NDArray  # positions in adata
    genes: NDArray
    nodes: NDArray  # the names of the genes, then of the targets that are not measured
    symbols: NDArray | None  # by node
    perturbations: NDArray  # by group
    guides: NDArray | None
    covariates: list[str]
    reports: dict[str, Any]

    @property
    def names(self) -> NDArray:
        """The names of the measured genes."""
        return self.nodes[: len(self.genes)]


def read_screen(
    adata: AnnData,
    perturbation_key: str,
    *,
    control: str | Iterable[str] | None = None,
    covariates: str | Iterable[str] | None = None,
    gene_symbols: str | None = None,
    targets: Mapping[str, str | Iterable[str]] | None = None,
    layer: str | None = None,
    depth_key: str | None = None,
    guide_key: str | None = None,
    replicate_key: str | None = None,
    n_cells_key: str | None = None,
    mask_var: str | ArrayLike | None = None,
    hidden_factors: bool = True,
    check_smoothing: bool = True,
) -> Reading:
    """Check the labels, the sizes and the expression, in the order of their cost."""
    labels = read_labels(adata, perturbation_key, control=control, gene_symbols=gene_symbols, targets=targets)
    named = sorted({gene for group in labels.targets for gene in group})
    _check_sizes(len(labels.names) - 1, len(named), adata.n_vars if mask_var is None else 0)
    cells = labels.group >= 0
    sizes = None if n_cells_key is None else _read_sizes(adata, n_cells_key, cells)
    bulk = sizes is not None or is_bulk(np.bincount(labels.group[cells]))
    expression = read_expression(
        adata, layer=layer, mask_var=mask_var, cells=cells if sizes is None else cells & (sizes > 0),
        max_genes=adata.n_vars, keep_genes=np.flatnonzero(adata.var_names.isin(named)), depth_key=depth_key,
        robust_depth=True, groups=labels.group, hidden_factors=hidden_factors and not bulk,
        check_smoothing=check_smoothing and not bulk,  # replicate samples are rightly alike
    )  # fmt: skip
    _check_sizes(len(labels.names) - 1, len(named), len(expression.genes))
    kept, group = expression.cells, labels.group[expression.cells]
    if not group.any():
        raise ValueError(f"Every perturbed cell is empty; the perturbations are {examples(labels.names[1:])}.")
    given = [covariates] if isinstance(covariates, str) else list(() if covariates is None else covariates)
    guide = as_text(column(adata, "obs", guide_key or perturbation_key, "guide_key"))[kept]
    replicate = None if replicate_key is None else _read_replicates(adata, replicate_key, kept, group)
    known = read_covariates(adata, given if replicate_key is None else [*given, replicate_key], kept, groups=group)

    order = np.argsort(expression.names.astype(str), kind="stable")
    names, genes = expression.names[order], expression.genes[order]
    nodes = np.array([*names, *sorted(set(named) - set(names))], object)
    has_guides = guide_key is not None or len(np.unique(guide.codes)) > len(np.unique(group))
    screen = Screen(
        matrix=expression.matrix.subset(genes=order),
        centre=expression.mean[order],
        core=_core(expression, order, np.isin(names, named), 0 if bulk else CORE_GENES),
        group=group,
        hits=target_matrix(labels.targets, nodes),
        covariates=known.design,
        n_cells=(np.ones(len(kept)) if sizes is None else sizes[kept]) if bulk else None,
        guide=guide.codes if has_guides else None,
        replicate=replicate,
        order=pd.util.hash_array(np.asarray(adata.obs_names, object)[kept]),
        lowest=0.0 if expression.non_negative else -np.inf,
    )
    symbols = None
    if gene_symbols is not None:
        symbols = column(adata, "var", gene_symbols, "gene_symbols").astype(object).fillna("").astype(str)
        symbols = np.r_[np.asarray(symbols, object)[genes], nodes[len(genes) :]]
    reports = {"expression": expression.report, "labels": labels.report}
    guides = np.asarray(guide.categories, object) if has_guides else None
    return Reading(screen, kept, genes, nodes, symbols, np.array(labels.names, object), guides, known.names, reports)


def _check_sizes(n_perturbations: int, n_targets: int, n_genes: int) -> None:
    sizes = {
        "perturbations": (n_perturbations, MAX_PERTURBATIONS, "the cells of fewer perturbations"),
        "targets": (n_targets, MAX_TARGETS, "the cells of fewer targets"),
        "perturbations times genes": (n_perturbations * n_genes, MAX_SHIFTS, "fewer genes, as with mask_var"),
    }
    for name, (size, limit, remedy) in sizes.items():
        if size > limit:
            raise ValueError(f"There are {size:,} {name}; the limit is {limit:,}. Keep {remedy}.")


def _core(expression: Expression, order: NDArray, targeted: NDArray, size: int) -> NDArray:
    """Take the perturbed genes, then those with most variance beyond counting noise."""
    signal = expression.variance
    if expression.non_negative and 0 < size < len(signal):
        signal = signal_variance(expression.mean, signal, expression.detected)
    best = np.lexsort((-signal[order].astype(np.float32), ~targeted))
    return np.sort(best[: max(size, targeted.sum())])


def _read_sizes(adata: AnnData, key: str, cells: NDArray) -> NDArray:
    given = column(adata, "obs", key, "n_cells_key")
    sizes = pd.to_numeric(given.astype(object), errors="coerce").to_numpy(float, na_value=np.nan)
    if (wrong := cells & ~(np.isfinite(sizes) & (sizes >= 0))).any():
        raise ValueError(
            f"n_cells_key: adata.obs[{key!r}] must give the number of cells in each row; found "
            f"{examples(given[wrong])} in the rows {examples(adata.obs_names[wrong])}."
        )
    return sizes


def _read_replicates(adata: AnnData, key: str, cells: NDArray, group: NDArray) -> NDArray:
    level = np.unique(as_text(column(adata, "obs", key, "replicate_key")).codes[cells], return_inverse=True)[1]
    n_parts = len(np.unique(group * np.int64(level.max() + 1) + level))
    if n_parts == level.max() + 1 or n_parts == len(np.unique(group)):
        raise ValueError(
            f"replicate_key: adata.obs[{key!r}] must name repeats of the screen, each with several perturbations, and "
            f"a perturbation must occur in several; it has {level.max() + 1:,} values. Name another column or none."
        )
    return level
