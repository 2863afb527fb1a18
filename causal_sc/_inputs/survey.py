"""Summaries of a matrix from one pass that never densifies it, and the ranking of genes built on them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from causal_sc._matrix import Block, Matrix


@dataclass(frozen=True)
class Survey:
    """Sums by gene and by cell, and the range of the values. NaN and infinity are counted, then taken as zero."""

    by_gene: NDArray[np.float64]  # sums of: the values, their squares, being non-zero, not being finite
    cell_sum: NDArray[np.float64]
    filled: NDArray[np.bool_]
    low: float
    high: float
    whole: bool

    @property
    def gene_sum(self) -> NDArray[np.float64]:
        """Each gene's sum."""
        return self.by_gene[0]

    @property
    def gene_detected(self) -> NDArray[np.float64]:
        """The number of cells in which each gene is not zero."""
        return self.by_gene[2]

    @property
    def not_finite(self) -> NDArray[np.float64]:
        """Each gene's number of NaN and infinite values."""
        return self.by_gene[3]

    def moments(self, n_cells: int) -> tuple[NDArray[np.float64], ...]:
        """Give each gene's mean, variance and detected share over ``n_cells``, which may omit all-zero cells."""
        mean, square, detected, _ = self.by_gene / n_cells
        return mean, np.maximum(square - mean**2, 0), detected


def survey(matrix: Matrix) -> Survey:
    """Summarise ``matrix``."""
    return reduce(_merge, matrix.scan(_survey_block))


def _merge(a: Survey, b: Survey) -> Survey:
    cell_sum, filled = np.concatenate([a.cell_sum, b.cell_sum]), np.concatenate([a.filled, b.filled])
    return Survey(a.by_gene + b.by_gene, cell_sum, filled, min(a.low, b.low), max(a.high, b.high), a.whole and b.whole)


def _survey_block(block: Block, _: slice) -> Survey:
    values = block if isinstance(block, np.ndarray) else block.data

    def summed(entries: NDArray[Any], axis: int) -> NDArray[np.float64]:
        # Both branches add a gene's values one cell after another in float64, and so agree exactly.
        if isinstance(block, np.ndarray):
            return entries.sum(axis, dtype=np.float64)
        spread = type(block)((entries.astype(np.float64, copy=False), block.indices, block.indptr), block.shape)
        return (spread if axis else spread.T) @ np.ones(block.shape[axis])

    not_finite = np.zeros(block.shape[1])
    if (broken := ~np.isfinite(values)).any():
        not_finite, values = summed(broken, 0), np.where(broken, np.float32(0), values)
    present = values != 0
    by_gene = np.stack([summed(values, 0), summed(np.square(values, dtype=np.float64), 0), summed(present, 0)])
    return Survey(
        np.vstack([by_gene, not_finite]), summed(values, 1), summed(present, 1) > 0,
        float(values.min(initial=0)), float(values.max(initial=0)), np.array_equal(values, np.rint(values)),
    )  # fmt: skip


def signal_variance(
    mean: NDArray[np.float64], variance: NDArray[np.float64], detected: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Give the variance of log-normalised genes beyond what counting noise alone would cause.

    Raw variance peaks for genes with about one count a cell, whatever their biology. The noise is that of
    ``log1p(unit * Poisson)`` at the gene's mean, where ``unit``, the worth of one count, is read off the
    most rarely detected genes. Data without zeros have no such noise.
    """
    rare = detected <= np.quantile(detected, 0.2)
    if detected[rare].max() > 0.9:
        return variance
    counts_if_detected = -np.log1p(-detected[rare]) / detected[rare]
    unit = np.median(np.expm1(np.minimum(mean[rare] / detected[rare], 50)) / counts_if_detected)
    rate, count = np.geomspace(1e-4, 300, 100)[:, None], np.arange(500)
    chance = np.exp(count * np.log(rate) - rate - special.gammaln(count + 1))
    level = np.log1p(unit * count)
    expected = chance @ level
    return variance - np.interp(mean, expected, chance @ level**2 - expected**2)
