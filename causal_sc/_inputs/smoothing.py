"""Telling measured values from smoothed or imputed ones, whose cells no longer have noise of their own."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from causal_sc._stats.testing import critical_z

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from causal_sc._matrix import Matrix

SMOOTHED_LAYER = re.compile(r"M[su]|(?i:(?!.*(un|non?|pre)[-_ ]?(smooth|imput)).*(magic|imput|smooth|denois).*)")

# With fewer cells, neighbours are far apart. With fewer genes, cells are near each other by chance.
MIN_CELLS, MIN_GENES = 300, 20
# These bound the cost.
MAX_CELLS, MAX_GENES, N_QUERIES, N_FOLDS = 10_000, 400, 500, 4
N_NEIGHBOURS = 30
FALSE_ALARM = 1e-3
SERIAL_ROWS = 10  # rows this close may be one system at successive times, whose noise is rightly shared


@dataclass(frozen=True)
class Variogram:
    """Squared differences between neighbouring cells, in genes that had no part in choosing the neighbours.

    Where each cell has noise of its own, the nearest neighbour differs as much as any other, and the ratios are 1.
    """

    ratio: float  # the nearest neighbour over the 21st to 30th
    residual_ratio: float  # the same, after regression on the other genes
    nugget: float  # half the squared difference from the nearest neighbour, as a share of the variance
    uniqueness: float  # the share of variance that regression on the other genes leaves
    se: float  # of either ratio, where each cell has noise of its own


def is_smoothed(raw: Matrix, logged: Matrix, mean: NDArray, detected: NDArray, *, counted: bool) -> bool:
    """Say whether cells share their noise with their nearest neighbours.

    ``raw`` and ``logged`` are the same cells and genes, before and after normalising. ``counted`` says that
    molecules are known to have been counted, which rules out a simulation without measurement noise.
    """
    genes = np.flatnonzero(detected > 0.1)  # the differences of rarer genes are nearly all zero
    if raw.shape[0] < MIN_CELLS or len(genes) < (2 * N_FOLDS if counted else MIN_GENES):
        return False
    genes = genes[np.argsort(mean[genes], kind="stable")][_evenly(len(genes), MAX_GENES)]
    sample = _evenly(raw.shape[0], N_QUERIES)
    values, few = raw.subset(sample, genes).dense(), len(genes) < MIN_GENES
    # Sums of counts over neighbours are whole numbers too, but have hardly any zeros.
    if (few and values.min() < 0) or ((few or np.median(detected[genes]) < 0.98) and _holds_counts(values)):
        return False
    cells = _neighbourhood(logged.subset(genes=genes), sample)
    found = variogram(logged.subset(cells, genes).dense(), cells)
    # Samples of a simulated path are very close, yet differ independently in each gene. Diffusion, which brings
    # cells as close, leaves them differing in the same few directions for all genes.
    if not counted and found.nugget < min(0.15, 1.25 * found.uniqueness):
        return False
    # Measured ratios are 0.87 or more, and those of means over up to 30 neighbours 0.8 or less. Tight linear
    # relations among genes lower the first ratio too, but not the second.
    # In a small panel the second must also differ from 1 by more than chance.
    limit = min(0.93, 1 - float(critical_z(FALSE_ALARM)) * found.se)
    return found.ratio < 0.83 and (found.residual_ratio < limit or found.uniqueness < 0.01)


def variogram(x: NDArray[np.float32], rows: NDArray[np.intp]) -> Variogram:
    """Find neighbours in all folds of genes but one, and compare them in that one. ``rows`` are ascending.

    A mean of q squared normal differences, of which mutual neighbours repeat up to half, has a relative variance of at
    most ``4 / q``. The median of p such means has ``pi / 2p`` times that.
    """
    z = (x - x.mean(0)) / np.maximum(x.std(0), 1e-12)
    correlation, queries = (z.T @ z).astype(float) / len(z), _evenly(len(z), N_QUERIES)
    serial = np.abs(rows[queries, None] - rows) <= SERIAL_ROWS
    gaps, residual_gaps, uniqueness = [], [], []
    for fold in range(N_FOLDS):
        held = np.arange(z.shape[1]) % N_FOLDS == fold
        known, square = z[:, ~held], np.square(z[:, ~held]).sum(1)
        distance = square[queries, None] + square - 2 * known[queries] @ known.T
        distance[serial | (distance <= 1e-5 * square[queries, None])] = np.inf  # a repeated cell is no neighbour
        near = np.argpartition(distance, N_NEIGHBOURS, 1)[:, :N_NEIGHBOURS]
        near = np.take_along_axis(near, np.argsort(np.take_along_axis(distance, near, 1), 1), 1)
        slopes = np.linalg.lstsq(correlation[~held][:, ~held], correlation[~held][:, held], rcond=1e-6)[0]
        residual = z[:, held] - known @ slopes.astype(np.float32)
        gaps.append(np.square(z[:, held][near] - z[queries][:, None, held]).mean(0))
        residual_gaps.append(np.square(residual[near] - residual[queries, None]).mean(0))
        uniqueness.append(residual.var(0))
    by_gene, left = (np.concatenate(parts, 1) + 1e-12 for parts in (gaps, residual_gaps))  # neighbours x genes
    return Variogram(
        ratio=float(np.median(by_gene[0] / by_gene[-10:].mean(0))),
        residual_ratio=float(np.median(left[0] / left[-10:].mean(0))),
        nugget=float(np.median(by_gene[0]) / 2),
        uniqueness=float(np.median(np.concatenate(uniqueness))),
        se=float(np.sqrt(2 * np.pi / (len(queries) * z.shape[1]))),
    )


def _evenly(size: int, count: int) -> NDArray[np.intp]:
    return np.linspace(0, size - 1, min(size, count)).round().astype(np.intp)


def _holds_counts(x: NDArray[np.float32]) -> bool:
    """Say whether rows are whole counts, perhaps logged, and perhaps each scaled by a factor of its own."""
    if x.min() < 0:
        return False
    if np.array_equal(x, np.rint(x)):
        return True
    x = np.sort(x[np.count_nonzero(x, 1) > 1], 1)
    for values in (x, np.expm1(np.minimum(x, 30)), np.exp2(np.minimum(x, 30)) - 1):
        # One count is the least value that repeats. Some panels add genes that are measured by intensity.
        repeats = (values > 0) & (np.diff(values, append=np.inf) == 0)
        unit = np.where(np.where(repeats.any(1, keepdims=True), repeats, values > 0), values, np.inf).min(1)
        multiple = values / unit[:, None]
        whole = ((multiple > 0.5) & (np.abs(multiple - np.rint(multiple)) < 0.01)).sum(1) > 0.6 * (values > 0).sum(1)
        if whole.sum() > len(x) / 2:
            typical = np.median(unit[whole])
            # A unit below 1 that most cells share marks a mean of counts.
            return bool(typical > 0.99 or np.isclose(unit[whole], typical).mean() < 0.5)
    return False


def _neighbourhood(matrix: Matrix, sample: NDArray[np.intp]) -> NDArray[np.intp]:
    """Take the cells at one end of the first principal axis. A random sample would part cells from their neighbours."""
    if matrix.shape[0] <= MAX_CELLS:
        return np.arange(matrix.shape[0])
    axis = np.linalg.eigh(np.cov(matrix.subset(sample).dense().T))[1][:, -1]
    axis *= np.sign(axis.sum()) or 1  # the end with more expression, where cells are not nearly empty
    score = np.concatenate(list(matrix.scan(lambda block, _: block @ axis)))
    return np.sort(np.argpartition(-score, MAX_CELLS)[:MAX_CELLS])
