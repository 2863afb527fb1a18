"""Size factors that neither a variable gene nor a perturbation can bias.

A cell's sum falls when a perturbation lowers a few abundant genes, and dividing by it then raises all the others.
Three steps prevent that.

1. Genes are weighted by mean over variance, which is the quasi-Poisson estimate of a common factor. A gene that
   varies beyond counting noise, as in a strong programme, counts for little.
2. The factors of each group of cells are rescaled so that its typical gene is unchanged. This is the median of
   ratios (Anders and Huber 2010) on the pooled cells, refined by Tukey's biweight.
3. Within a group, the error of a cell's factor is the cell's own noise, so dividing by it makes all genes correlate
   negatively. For a model with hidden factors, enough of the depth is left in to outweigh that, and becomes one.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from causal_sc._matrix import densify
from causal_sc._stats.groups import group_sums
from causal_sc._stats.testing import BIWEIGHT

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from causal_sc._matrix import Block, Matrix

MAX_GENES = 1000  # the most abundant hold most of the counts
MAD = 1.4826
MARGIN = 2  # the spread of the depth that is left in, in standard errors of a size
GROUPS_AT_ONCE = 1024


def size_factors(
    matrix: Matrix, mean: NDArray[np.float64], groups: NDArray[np.integer] | None, *, shrink: bool, shares: bool
) -> NDArray[np.float64]:
    """Give each cell's size, up to a common factor.

    ``matrix`` is unlogged, and ``mean`` is that of its genes. ``shrink`` asks for the third step. ``shares`` says
    that each cell was already divided by its sum.
    """
    genes = np.sort(np.argsort(-mean, kind="stable")[:MAX_GENES])
    matrix, weights = matrix.subset(genes=genes), np.ones(len(genes))
    for _ in range(2):  # the first variances are distorted by the plain sum that they are relative to
        total, square, size, size_square, cross = matrix.total(partial(_regression_sums, weights))
        share = total / size
        weights = total / np.maximum(square - 2 * share * cross + share**2 * size_square, 1e-6 * total)
        weights = np.minimum(weights, 2 * np.quantile(weights, 0.9))  # no gene may become the yardstick alone
    groups = np.zeros(matrix.shape[0], np.intp) if groups is None else np.unique(groups, return_inverse=True)[1]
    sizes, pooled = matrix.total(partial(_weighted_sums, weights, groups, int(groups.max()) + 1))
    sizes = np.maximum(sizes, sizes[sizes > 0].min())
    if shrink:
        depth = sizes / np.concatenate(list(matrix.scan(_one_count))) if shares else sizes
        relative = np.log(depth / (np.bincount(groups, depth) / np.bincount(groups))[groups])
        # With these weights a size has about Poisson noise, so its log has the standard error 1 / sqrt(size).
        left_in = min(MARGIN / np.sqrt(sizes.mean()) / max(relative.std(), 1e-12), 1)
        sizes = sizes * np.exp(-left_in * relative)
    return sizes * _composition(pooled)[groups]


def _one_count(block: Block, _: slice) -> NDArray:
    """Give what one count is worth in each normalised cell: the least step between its values, if all are multiples."""
    x = densify(block)
    steps = np.diff(np.sort(x, 1), prepend=0)
    unit = np.where(steps > 1e-4 * x.max(1, keepdims=True), steps, np.inf).min(1, keepdims=True)
    whole = np.isfinite(unit[:, 0]) & (np.abs(x / unit - np.rint(x / unit)) < 0.1).all(1)
    return np.where(whole, unit[:, 0], np.median(unit[whole]) if whole.any() else 1)


def _regression_sums(weights: NDArray, block: NDArray, _: slice) -> tuple[NDArray, ...]:
    """Give the sums for each gene's squared residual about its share of the cell's size."""
    x = block.astype(np.float64)
    size = x @ weights
    return x.sum(0), np.einsum("cg,cg->g", x, x), size.sum(), size @ size, size @ x


def _weighted_sums(
    weights: NDArray, groups: NDArray, n_groups: int, block: NDArray, rows: slice
) -> tuple[NDArray, ...]:
    """Give the weighted counts by cell, and by group and gene."""
    x, sizes = block * weights, np.zeros(len(groups))
    sizes[rows] = x.sum(1)
    return sizes, group_sums(x, groups[rows], n_groups, np.ones(len(x)))


def _composition(pooled: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give the factor by which each group's sum misstates its size. ``pooled`` has about Poisson noise."""
    totals = np.maximum(pooled.sum(1, keepdims=True), 1e-12)
    profile = pooled.sum(0) / totals.sum()
    # Against the mean profile, a gene that some groups move is off in all the others. Their median is not.
    typical = np.median(pooled / totals, 0)
    profile = np.where(typical * np.median(totals) > 10, typical, profile)
    parts = np.array_split(np.arange(len(pooled)), len(pooled) // GROUPS_AT_ONCE + 1)
    return np.concatenate([_common_ratio(pooled[part], totals[part] * profile) for part in parts])


def _common_ratio(observed: NDArray[np.float64], expected: NDArray[np.float64]) -> NDArray[np.float64]:
    """Estimate each row's ratio of observed to expected from the genes that agree on it."""
    ratio = np.median((observed + 0.5) / (expected + 0.5), 1, keepdims=True)
    for _ in range(10):
        z = 2 * (np.sqrt(observed + 3 / 8) - np.sqrt(ratio * expected + 3 / 8))  # Anscombe's residuals
        scale = np.maximum(MAD * np.median(np.abs(z), 1, keepdims=True), 1)
        trust = np.maximum(1 - (z / (BIWEIGHT * scale)) ** 2, 0) ** 2
        ratio = ((trust * observed).sum(1, keepdims=True) + 0.5) / ((trust * expected).sum(1, keepdims=True) + 0.5)
    return ratio[:, 0]
