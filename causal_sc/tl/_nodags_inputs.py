"""Read an AnnData as the arrays of a screen, for fitting and for evaluation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from causal_sc._inputs.covariates import read_covariates
from causal_sc._inputs.expression import read_expression
from causal_sc._inputs.labels import read_labels
from causal_sc._inputs.slots import column, examples
from causal_sc._nodags import hard
from causal_sc._nodags.model import target_matrix
from causal_sc._nodags.moments import Screen, is_bulk

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from anndata import AnnData
    from numpy.typing import ArrayLike, NDArray

MAX_GENES = 2000  # the most informative are taken beyond this
MAX_TARGETS = 2500
MAX_PERTURBATIONS = 25_000


@dataclass(frozen=True)
class Reading:
    """A screen with the names of its parts. Genes are sorted by name, so their order in ``adata`` has no effect."""

    screen: Screen
    cells: NDArray  # positions in adata
    genes: NDArray
    names: NDArray
    symbols: NDArray | None
    perturbations: NDArray  # by group
    targets: list[tuple[str, ...]]
    covariates: list[str]
    reports: dict[str, Any]


def read_screen(
    adata: AnnData,
    perturbation_key: str,
    *,
    control: str | Iterable[str] | None,
    covariates: str | Iterable[str] | None,
    gene_symbols: str | None,
    targets: Mapping[str, str | Iterable[str]] | None,
    layer: str | None,
    mask_var: str | ArrayLike | None,
    intervention: str,
    n_factors: int | None,
    depth_key: str | None,
    check_smoothing: bool,
) -> Reading:
    """Check the labels, the sizes and the expression, in the order of their cost."""
    labels = read_labels(adata, perturbation_key, control=control, gene_symbols=gene_symbols, targets=targets)
    if len(labels.names) - 1 > MAX_PERTURBATIONS:
        raise ValueError(
            f"There are {len(labels.names) - 1:,} perturbations; the limit is {MAX_PERTURBATIONS:,}. "
            "Keep the cells of fewer perturbations."
        )
    named = np.flatnonzero(adata.var_names.isin([gene for group in labels.targets for gene in group]))
    cells = labels.group >= 0
    bulk = is_bulk(np.bincount(labels.group[cells]))
    cut = intervention == "hard" and not bulk
    limit = hard.MAX_GENES if cut else MAX_TARGETS
    if len(named) > limit:
        remedy = "Use intervention='soft', or keep" if cut else "Keep"
        raise ValueError(
            f"{len(named):,} perturbed genes are measured; the limit is {limit:,}. {remedy} fewer genes, as in "
            "adata[:, genes].copy(): perturbations of the others still count, as unmeasured targets."
        )
    expression = read_expression(
        adata, layer=layer, mask_var=mask_var, cells=cells, max_genes=min(limit, MAX_GENES), keep_genes=named,
        depth_key=depth_key, robust_depth=True, groups=labels.group,
        hidden_factors=intervention == "soft" and not bulk and n_factors != 0,
        check_smoothing=check_smoothing and not bulk,  # replicate samples are rightly alike
    )  # fmt: skip
    group = labels.group[expression.cells]
    known = read_covariates(adata, covariates, expression.cells, groups=group)

    order = np.argsort(expression.names.astype(str), kind="stable")
    names, genes = expression.names[order], expression.genes[order]
    hits, opaque = target_matrix(labels.targets, names)
    if not hits[np.bincount(group, minlength=len(hits)).astype(bool) & ~opaque].any():
        raise ValueError(
            f"No perturbation has targets that are all measured and vary: {examples(labels.names[1:])}. "
            "An edge needs a perturbed source that is among the genes."
        )
    symbols = (
        None
        if gene_symbols is None
        else np.asarray(
            column(adata, "var", gene_symbols, "gene_symbols").astype(object).fillna("").astype(str), object
        )[genes]
    )
    screen = Screen(expression.matrix.subset(genes=order), expression.mean[order], group, hits, opaque, known.design)
    reports = {"expression": expression.report, "labels": labels.report}
    return Reading(
        screen,
        expression.cells,
        genes,
        names,
        symbols,
        np.array(labels.names, object),
        labels.targets,
        known.names,
        reports,
    )
