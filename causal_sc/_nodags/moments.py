"""The design of a screen, and the one pass over its cells that the linear models need."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy import sparse

from causal_sc._runtime import precise

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from causal_sc._matrix import Matrix

MEDIAN_CHI2 = 0.455  # of a squared standard normal
_BULK_ROWS = 5  # with no more rows than this in a typical perturbation, rows are samples and not cells


@dataclass(frozen=True)
class Screen:
    """Expression and what was done to each cell."""

    matrix: Matrix
    centre: NDArray  # genes: roughly the mean, subtracted before any sum so that float32 is enough
    group: NDArray  # cells: the perturbation, with 0 for controls
    hits: NDArray  # groups x genes, bool: the modelled genes that each perturbation targets
    opaque: NDArray  # groups, bool: whether it also has a target that is not modelled
    covariates: NDArray  # cells x columns, centred

    def subset(self, cells: NDArray) -> Screen:
        """Keep the cells at these ascending positions. Groups keep their numbers."""
        matrix = self.matrix.subset(cells=cells)
        return Screen(matrix, self.centre, self.group[cells], self.hits, self.opaque, self.covariates[cells])


@dataclass(frozen=True)
class Moments:
    """Sufficient statistics, free of covariates and in standard units: ``(x - centre) / scale``."""

    centre: NDArray
    scale: NDArray
    slopes: NDArray  # covariate columns x genes
    sizes: NDArray  # groups
    worth: NDArray  # groups: one over the noise variance of the mean, which for cells is their number
    means: NDArray  # groups x genes
    within: NDArray  # genes x genes: the scatter of cells about their group's mean
    freedom: int  # the degrees of freedom of that scatter
    skew: NDArray  # genes
    kurtosis: NDArray  # genes: the excess over a Gaussian's
    bulk: bool

    def standardise(self, block: NDArray, covariates: NDArray) -> NDArray:
        """Bring cells to standard units and remove their covariates."""
        return (block - self.centre) / self.scale - product(covariates, self.slopes)


def is_bulk(sizes: NDArray) -> bool:
    """Say whether groups of these sizes hold samples and not cells, judging by the group of a typical perturbed row."""
    perturbed = sizes[1:]
    return bool(perturbed[perturbed <= _BULK_ROWS].sum() > perturbed.sum() / 2)


def product(left: NDArray, right: NDArray, device: torch.device | str = "cpu") -> NDArray:
    """Multiply two float32 matrices with Torch."""
    return (torch.as_tensor(left, device=device) @ torch.as_tensor(right, device=device)).cpu().numpy()


def to_precise(values: NDArray, device: torch.device) -> torch.Tensor:
    """Give an array as float64 on ``device`` or, where that has no such type, on the CPU."""
    return torch.from_numpy(np.array(values)).to(precise(torch.zeros((), device=device)))


def indicator(group: NDArray, n_groups: int) -> sparse.csr_array:
    """Give the groups-by-cells matrix that sums cells within groups."""
    cells = np.arange(len(group))
    return sparse.csr_array((np.ones(len(group), np.float32), (group, cells)), shape=(n_groups, len(group)))


def gather_moments(screen: Screen, device: torch.device) -> Moments:
    """Reduce the cells to group means and one pooled scatter matrix."""
    group, covariates, n_groups = screen.group, screen.covariates, len(screen.hits)
    centre, n_genes = screen.centre.astype(np.float32), len(screen.centre)

    def sums(block: NDArray, rows: slice) -> tuple[NDArray, ...]:
        x = block - centre
        both, square = np.hstack([x, covariates[rows]]), x * x
        totals = product(both.T, both, device), indicator(group[rows], n_groups) @ both
        return tuple(part.astype(np.float64) for part in (*totals, (square * x).sum(0), (square * square).sum(0)))

    scatter, totals, third, fourth = screen.matrix.total(sums)
    sizes = np.bincount(group, minlength=n_groups)
    present = sizes > 0
    variance = np.maximum(scatter.diagonal()[:n_genes] / len(group), 1e-30)
    means = totals / np.maximum(sizes, 1)[:, None]
    within = scatter - totals.T @ means

    # Covariates are fitted within perturbations. Each perturbation's mean counts as one more cell, which
    # settles the covariates that never vary within one.
    spread = means[present] - means[present].mean(0)
    pooled = within[n_genes:] + spread[:, n_genes:].T @ spread
    slopes = np.linalg.pinv(pooled[:, n_genes:], rcond=1e-7, hermitian=True) @ pooled[:, :n_genes]
    cross = within[:n_genes, n_genes:] @ slopes
    within = within[:n_genes, :n_genes] - cross - cross.T + slopes.T @ within[n_genes:, n_genes:] @ slopes
    means = means[:, :n_genes] - means[:, n_genes:] @ slopes

    freedom = max(len(group) - int(present.sum()) - covariates.shape[1], 0)
    bulk = is_bulk(sizes)
    noise, worth = within.diagonal() / max(freedom, 1), sizes.astype(float)
    if bulk:
        within, freedom = 0 * within, 0  # the spread of the means holds the replicates' noise already
        noise, worth[present] = _bulk_noise(means[present], screen.hits[present], variance)
    scale = np.sqrt(np.maximum(noise, 1e-6 * variance))
    return Moments(
        centre=centre,
        scale=scale.astype(np.float32),
        slopes=(slopes / scale).astype(np.float32),
        sizes=sizes,
        worth=worth,
        means=means / scale,
        within=within / np.outer(scale, scale),
        freedom=freedom,
        # Among bulk samples the tails are the effects themselves, and not a property of the noise.
        skew=third / len(group) / variance**1.5 * (not bulk),
        kurtosis=np.maximum(fourth / len(group) / variance**2 - 3, 0) * (not bulk),
        bulk=bulk,
    )


def _bulk_noise(means: NDArray, hits: NDArray, variance: NDArray) -> tuple[NDArray, NDArray]:
    """Split the noise of bulk means into a variance for each gene and a precision for each group.

    Most genes do not respond to most perturbations, so the noise is the spread that is left after clipping.
    """
    square = (means - np.median(means, 0)) ** 2 * ~hits
    n_groups, n_genes = means.shape
    clip = np.clip(0.6 * n_groups, 4, 64)  # generous, since the noise of a gene near zero has a long tail
    noise, worth = np.maximum(square.mean(0), 1e-6 * variance), np.ones(n_groups)
    for _ in range(8):
        noise = np.minimum(square * worth[:, None], clip * noise).sum(0) / np.maximum((~hits).sum(0) - 2, 1)
        noise = np.where(noise > 1e-6 * variance, noise, variance)
        typical = np.median(square / noise, 1) / MEDIAN_CHI2
        typical = np.maximum(typical / max(np.median(typical), 1e-12), 1e-3)
        # A group's median is itself noisy, so only an excess beyond twice its error counts against the group.
        worth = np.minimum(np.exp(4.6 / np.sqrt(n_genes)) / typical, 1)
    return noise * (1 + 8 / n_groups), worth
