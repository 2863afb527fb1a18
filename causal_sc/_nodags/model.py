"""A fitted network as plain arrays, and what it predicts."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import linalg, sparse

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from numpy.typing import NDArray

_FLOW_VALUES = 2**15  # cells times genes that are simulated for one mean shift under a neural mechanism


def target_matrix(targets: Sequence[tuple[str, ...]], genes: Sequence[str] | NDArray) -> tuple[NDArray, NDArray]:
    """Mark each perturbation's targets among ``genes``, and the perturbations that also have other targets."""
    position = {gene: at for at, gene in enumerate(genes)}
    rows = np.repeat(np.arange(len(targets)), [len(group) for group in targets])
    hits = np.zeros((len(targets), len(genes) + 1), bool)
    hits[rows, [position.get(gene, -1) for group in targets for gene in group]] = True
    return hits[:, :-1], hits[:, -1]


def padded_targets(hits: NDArray) -> tuple[NDArray, NDArray]:
    """List each row's targets in a rectangle, with a mask of the entries that are not padding."""
    targets = np.argsort(~hits, axis=1, kind="stable")[:, : max(hits.sum(1).max(initial=0), 1)]
    return targets, np.take_along_axis(hits, targets, 1)


def target_blocks(matrix: NDArray, targets: NDArray, real: NDArray) -> NDArray:
    """Give the square block of ``matrix`` at each row of padded targets, with the identity for padding."""
    blocks = matrix[targets[:, :, None], targets[:, None]]
    return np.where(real[:, :, None] & real[:, None], blocks, np.eye(targets.shape[1]))


@dataclass(frozen=True)
class Model:
    """Everything is in standard units, ``(x - centre) / scale``, and has one entry a gene unless stated.

    A soft perturbation adds ``push`` to the target's input and ``offset`` to its transcript, on average over
    cells of which the share ``escape`` gets neither. A hard one puts the target at ``baseline + push``, with
    standard deviation ``spread``. Genes that the screen did not target hold what is typical of similar genes.
    """

    hard: bool
    centre: NDArray
    scale: NDArray
    baseline: NDArray
    weights: sparse.csr_matrix  # genes x genes
    intrinsic: NDArray
    measurement: NDArray
    loadings: NDArray  # factors x genes
    push: NDArray
    offset: NDArray
    escape: NDArray
    spread: NDArray
    flow: dict[str, NDArray]  # the neural mechanism; empty if the model is linear

    def to_arrays(self) -> dict[str, Any]:
        """Give the stored form. No factors become one of zeros, since not every format takes an empty array."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return arrays if len(self.loadings) else {**arrays, "loadings": np.zeros((1, len(self.scale)))}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Model:
        """Read the stored form."""
        return cls(**{**arrays, "hard": bool(arrays["hard"]), "flow": dict(arrays["flow"])})

    @cached_property
    def total(self) -> NDArray:
        """The sum over all paths, ``(I - W)^-1``."""
        return linalg.inv(np.eye(len(self.scale)) - self.weights.toarray())

    @cached_property
    def covariance(self) -> NDArray:
        """The covariance of unperturbed cells under the linear mechanism."""
        roots = np.vstack([np.sqrt(self.intrinsic)[:, None] * self.total, self.loadings])
        return roots.T @ roots + np.diag(self.measurement)

    def linear_shifts(self, hits: NDArray, strength: float | None = None) -> NDArray:
        """Give the mean shift of each perturbation (a row of ``hits``) under the linear mechanism."""
        push, offset = self._dose(strength)
        if not self.hard:
            return sparse.csr_array(hits * push) @ self.total + hits * offset
        targets, real = padded_targets(hits)
        minors = target_blocks(self.total, targets, real).swapaxes(1, 2)
        # The pushes that leave the targets exactly where they are set.
        needed = np.zeros(hits.shape)
        np.put_along_axis(needed, targets, np.linalg.solve(minors, (push[targets] * real)[..., None])[..., 0], 1)
        return sparse.csr_array(needed) @ self.total

    def shifts(self, hits: NDArray, strength: float | None = None) -> NDArray:
        """Give the mean shift of each perturbation. A neural one compares the same simulated cells with and without."""
        if not self.flow:
            return self.linear_shifts(hits, strength)
        n_cells = max(_FLOW_VALUES // len(self.scale), 64) // 2
        both = np.vstack([np.zeros_like(hits[:1]), hits])
        means = np.stack(
            [self._simulate(hit, n_cells, strength, np.random.default_rng(0), paired=True).mean(0) for hit in both]
        )
        return means[1:] - means[0]

    def sample(self, hit: NDArray, n_cells: int, strength: float | None, rng: np.random.Generator) -> NDArray:
        """Draw cells under one perturbation."""
        level = self._simulate(hit, n_cells, strength, rng, paired=False)
        return level + np.sqrt(self.measurement) * rng.standard_normal(level.shape)

    def _dose(self, strength: float | None) -> tuple[NDArray, NDArray]:
        return (self.push, self.offset) if strength is None else (strength / self.scale, 0 * self.offset)

    def _simulate(
        self, hit: NDArray, n_cells: int, strength: float | None, rng: np.random.Generator, *, paired: bool
    ) -> NDArray:
        """Draw cells without measurement noise. ``paired`` adds their mirror images, which steadies a mean."""
        size, (push, offset) = len(self.scale), self._dose(strength)
        noise = rng.standard_normal((n_cells, size + len(self.loadings)))
        noise = np.vstack([noise, -noise]) if paired else noise
        forced = self.baseline + push + self.spread * noise[:, :size]
        rank = np.zeros((len(noise), size))
        rank[:, hit] = rng.permuted(np.tile(np.linspace(0, 1, len(noise), endpoint=False)[:, None], hit.sum()), axis=0)
        reached = hit & (rank < 1 - self.escape)
        dose = reached / np.maximum(reached.mean(0), 1e-9)
        factors = noise[:, size:] @ self.loadings
        inputs = factors - factors @ self.weights + dose * push * (not self.hard)

        if self.flow:
            from causal_sc._nodags.flow import equilibrium

            return (
                self.baseline
                + dose * offset
                + equilibrium(self.flow, inputs, noise[:, :size], hit & self.hard, forced - self.baseline)
            )
        level = self.baseline + (inputs + np.sqrt(self.intrinsic) * noise[:, :size]) @ self.total
        if self.hard:
            level += (forced - level)[:, hit] @ np.linalg.solve(self.total[np.ix_(hit, hit)], self.total[hit])
        return level + dose * offset
