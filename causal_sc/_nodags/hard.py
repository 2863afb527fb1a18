"""The likelihood of the paper: exact measurements, and interventions that cut a gene off from its regulators.

With linear mechanisms and ``U`` the 0/1 diagonal of a cell's untargeted genes::

    log p(x) = sum over untargeted j of log N(x_j - b_j - (x W)_j; 0, s_j^2) + log det(I - W U)

The intercepts ``b`` and noise scales ``s`` have closed forms given ``W``, and are profiled out.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from causal_sc._nodags.model import padded_targets
from causal_sc._nodags.moments import indicator, product, to_precise

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from causal_sc._nodags.likelihood import Information
    from causal_sc._nodags.moments import Moments, Screen

MAX_GENES = 300  # every gene has a scatter matrix of its own


@dataclass
class HardPoint:
    """The model at one value of its weights."""

    weights: Tensor
    nuisance: Tensor  # empty
    total: Tensor  # (I - W)^-1
    leftover: Tensor  # [i, j]: the sum of x_i times gene j's residual
    noise: Tensor  # genes: residual variance
    loss: float


class HardLikelihood:
    """See the module."""

    negligible = 0.005
    drag = 0.0
    n_aside = 0

    def __init__(self, screen: Screen, moments: Moments, device: torch.device) -> None:
        tensor, size = partial(to_precise, device=device), screen.hits.shape[1]
        free = moments.sizes[:, None] * ~screen.hits
        self.counts = tensor(np.maximum(free.sum(0), 1))
        self.means = tensor(free.T @ moments.means) / self.counts[:, None]  # [j, i]: of x_i, where j is untargeted
        overall = moments.within + moments.means.T @ (moments.sizes[:, None] * moments.means)
        self.scatter = tensor(overall - _targeted_scatter(screen, moments))
        self.scatter -= self.counts[:, None, None] * self.means[:, :, None] * self.means[:, None]
        self.scatter += (
            1e-4 * self.counts[:, None, None] * torch.eye(size, device=self.scatter.device).to(self.scatter)
        )  # for copies of a gene
        self.sizes = tensor(moments.sizes)
        self.targets, self.real = (torch.from_numpy(part).to(self.sizes.device) for part in padded_targets(screen.hits))
        self.start = self.sizes.new_zeros(0)
        self.fitted, self.own = self.targets.new_zeros(0), self.targets.new_zeros(size, 0)

    def _minors(self, total: Tensor) -> Tensor:
        """Give each perturbation's block of ``total``, since ``det(I - W U) = det(I - W) det(total[t, t])``."""
        block = total[self.targets[:, :, None], self.targets[:, None]]
        return torch.where(
            self.real[:, :, None] & self.real[:, None], block, torch.eye(block.shape[1], device=block.device).to(block)
        )

    def _cuts(self, total: Tensor) -> tuple[Tensor, Tensor]:
        """Factor what each perturbation removes from ``total``: the paths that pass through its targets."""
        into = total.T[self.targets] * self.real[:, :, None]
        return torch.linalg.solve_ex(self._minors(total).mT, into).result, total[self.targets] * self.real[:, :, None]

    def evaluate(self, weights: Tensor, nuisance: Tensor) -> HardPoint:
        """Compute the negative log-likelihood, less a constant."""
        undo = torch.eye(len(weights), device=weights.device).to(weights) - weights
        total = torch.linalg.inv_ex(undo).inverse
        leftover = torch.einsum("jik,kj->ij", self.scatter, undo)
        noise = (undo * leftover).sum(0) / self.counts
        volume = self.sizes @ (undo.logdet() + self._minors(total).logdet())
        return HardPoint(weights, nuisance, total, leftover, noise, float(0.5 * self.counts @ noise.log() - volume))

    def adapt(self, point: HardPoint) -> HardPoint:
        """Nothing is held fixed within a round."""
        return point

    def _removed(self, total: Tensor) -> Tensor:
        into, out = self._cuts(total)
        return (self.sizes[:, None, None] * into).flatten(0, 1).T @ out.flatten(0, 1)

    def slopes(self, point: HardPoint) -> tuple[Tensor, Tensor]:
        """Give the gradient of the log-likelihood in every weight."""
        feedback = self.sizes.sum() * point.total - self._removed(point.total)
        return self.start, point.leftover / point.noise - feedback.T

    def hunches(self, point: HardPoint) -> Tensor:
        """With no hidden factors to hide an edge, the slopes miss none."""
        return torch.zeros_like(point.weights)

    def expand(self, point: HardPoint) -> tuple[Tensor, Information]:
        """Give the curvature of each weight, and the Hessian."""
        curvature = self.scatter.diagonal(dim1=1, dim2=2).T / point.noise + self.counts * point.total.T**2
        return curvature, partial(self._hessian, point)

    def _hessian(self, point: HardPoint, source: Tensor, target: Tensor) -> Tensor:
        # The log-determinant adds the sum over cells of R[j, k] R[l, i], where R is `total` less the cut paths.
        paths, removed = point.total[target][:, source], self._removed(point.total)[target][:, source]
        feedback = self.sizes.sum() * paths.diagonal() - removed.diagonal()
        fit = self.scatter[target[:, None], source[:, None], source] / point.noise[target, None]
        fit -= 2 * feedback.outer(feedback) / self.counts[target, None]  # what refitting the noise takes back
        volume = self.sizes.sum() * paths * paths.T - paths * removed.T - removed * paths.T
        into, out = (part.float() for part in self._cuts(point.total))
        hessian = (fit * (target[:, None] == target) + volume).float()
        at_once = max(2**24 // (into.shape[1] ** 2 * len(source) + 1), 1)
        for groups in torch.arange(len(into), device=into.device).split(at_once):
            through = into[groups][:, :, None, target] * out[groups][:, None, :, source]
            weighted = self.sizes[groups, None, None, None].float() * through
            hessian += weighted.flatten(0, 2).T @ through.transpose(1, 2).flatten(0, 2)
        return hessian

    def intercepts(self, point: HardPoint) -> Tensor:
        """Give ``b``."""
        return self.means.diagonal() - (self.means * point.weights.T).sum(1)


def _targeted_scatter(screen: Screen, moments: Moments) -> NDArray:
    """Give, for each gene, the scatter matrix of the cells in which it is targeted."""
    group, hits, covariates, size = screen.group, screen.hits, screen.covariates, screen.hits.shape[1]

    def sums(block: NDArray, rows: slice) -> tuple[NDArray]:
        x = moments.standardise(block, covariates[rows])
        cell, gene = hits[group[rows]].nonzero()
        slots = (size * gene[:, None] + np.arange(size)).ravel()
        spread = sparse.csr_array((x[cell].ravel(), slots, size * np.arange(len(cell) + 1)), (len(cell), size**2))
        return (spread.T @ x[cell],)

    return screen.matrix.total(sums)[0].reshape(size, size, size)


def intervened_sums(screen: Screen, moments: Moments, weights: NDArray, intercepts: NDArray) -> tuple[NDArray, ...]:
    """Sum what tests an intervention, with ``r`` the residual of a gene's mechanism and ``x`` a deviation.

    Over cells where i is targeted and j is not: ``x_i r_j`` and ``x_i^2``. Then, by group and gene, ``r^2``. Then,
    by gene, ``r^4`` where it is not targeted and ``x^2`` where it is.
    """
    group, hits, covariates = screen.group, screen.hits, screen.covariates
    baseline = np.linalg.solve(np.eye(len(weights)) - weights.T, intercepts).astype(np.float32)
    undo = (np.eye(len(weights)) - weights).astype(np.float32)

    def sums(block: NDArray, rows: slice) -> tuple[NDArray, ...]:
        x, hit = moments.standardise(block, covariates[rows]) - baseline, hits[group[rows]]
        residual, forced, free = product(x, undo), x * hit, (~hit).astype(np.float32)
        by_group = indicator(group[rows], len(hits))
        parts = product(forced.T, residual * free), product(forced.T**2, free), by_group @ residual**2
        by_gene = (free * np.square(residual**2)).sum(0), (forced**2).sum(0)
        return tuple(part.astype(np.float64) for part in (*parts, *by_gene))

    return screen.matrix.total(sums)
