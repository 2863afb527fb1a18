"""One tile's expression with its confounders removed, and what each cell is exposed to."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from .algebra import Operator, decorrelated, leading_axes, orthonormal, unit, without
from .graph import row_mean

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .graph import Links

MAX_FACTORS = 30
CELLS_PER_FACTOR = 30
BROAD_GENES = 8  # a factor carried by fewer genes may be an interaction, so it stays in the data
CHUNK_VALUES = 2**22


@dataclass(frozen=True)
class Confounders:
    """What describes a cell besides its interactions: ``known`` columns, and hidden ``factors`` (cells by k)."""

    known: Tensor
    factors: Tensor
    loadings: Tensor

    @classmethod
    def estimate(cls, x: Tensor, known: Tensor, *, broad: bool) -> Confounders:
        """Find the principal components that ``known`` leaves in ``x`` and that stand above noise."""
        n, p = x.shape
        rest = unit(without(x, orthonormal(known)))
        values, vectors = leading_axes(rest.T @ rest / n, max(min(MAX_FACTORS, n // CELLS_PER_FACTOR), 1))
        if broad:
            noise_edge = 1.05 * (1 + (p / n) ** 0.5) ** 2
            real = (values > noise_edge) & (1 / vectors.pow(4).sum(0) >= min(BROAD_GENES, max(p / 5, 4)))
            values, vectors = values[real], vectors[:, real]
        # A factor is shrunk, not projected out: a module's sinks form a weak factor, and must stay visible.
        return cls(known, unit(rest @ vectors), (vectors * (values - 1).clamp_min(0) * values.clamp_min(1).rsqrt()).T)

    def of(self, genes: Tensor) -> Confounders:
        """Keep the loadings of these genes."""
        return Confounders(self.known, self.factors, self.loadings[:, genes])


class Field:
    """Expression on a graph, ready to be correlated across its edges.

    ``level`` is each gene standardised. ``here`` is what is left of it once the cell's own state, its
    surroundings and, on a track, the gene's own past are removed: the part that a source could explain.
    """

    def __init__(self, level: Tensor, links: Links, confounders: Confounders, *, contrast: bool) -> None:
        self.kind, self.n_lags, self.device = links.kind, links.n_lags, level.device
        self._connect(links, contrast=contrast)
        self.confounders, self._known = confounders, orthonormal(confounders.known)

        columns = [confounders.known]
        around = torch.cat([confounders.known, confounders.factors], 1)
        for _ in range({"space": 2, "track": self.n_lags, "flow": 0}[self.kind]):
            around = self.mean(around)
            columns.append(unit(around))
        self.nuisance = orthonormal(torch.cat(columns, 1))
        self.dof = self.n - self.nuisance.shape[1] - 1

        self.level, self.here = level, torch.empty_like(level)
        for genes in self.chunks():
            here = self.adjusted(genes)
            self.here[:, genes] = decorrelated(here, self._own_past(here))

    def _connect(self, links: Links, *, contrast: bool) -> None:
        self.links, self.n = links, links.causes.shape[0]
        self.mean = Operator(row_mean(links.causes), self.device)
        self.reach = self.n / float((self.mean.matrix.data**2).sum() + 1e-9)  # neighbours in a typical mean
        self.near = Operator(row_mean(links.undirected()), self.device)
        self._drift = None if links.drift is None else Operator(links.drift, self.device)
        self._ring = Operator(links.ring(), self.device) if contrast and self.kind == "space" else None

    def adjusted(self, genes: slice | Tensor) -> Tensor:
        """Give ``genes`` without their confounders, but with their own past."""
        rest = unit(without(self.level[:, genes], self._known))
        if self.kind == "flow":  # along a flow, the factors are the trajectory itself
            return rest
        return unit(without(rest - self.confounders.factors @ self.confounders.loadings[:, genes], self.nuisance))

    def _own_past(self, x: Tensor) -> list[Tensor]:
        past: list[Tensor] = []
        for _ in range(self.n_lags if self.kind == "track" else 0):
            x = self.mean(x)
            past.append(decorrelated(without(x, self.nuisance), past))
        return past

    def tensor(self, array: NDArray[Any]) -> Tensor:
        """Put an array on the field's device."""
        return torch.as_tensor(array, device=self.device)

    def chunks(self) -> list[slice]:
        """Split the genes into runs that keep temporaries small."""
        step = max(CHUNK_VALUES // self.n, 128)
        return [slice(start, start + step) for start in range(0, self.level.shape[1], step)]

    def of(self, genes: Tensor) -> Field:
        """Keep these genes."""
        narrow = copy.copy(self)
        narrow.level, narrow.here = self.level[:, genes], self.here[:, genes]
        narrow.confounders = self.confounders.of(genes)
        return narrow

    def part(self, cells: slice) -> Field:
        """Keep a run of cells and the links among them, as a batch for the network."""
        short = copy.copy(self)
        short.here = self.here[cells]
        short._connect(self.links.among(np.arange(self.n)[cells]), contrast=self._ring is not None)
        return short

    def responses(self, genes: Tensor) -> Tensor:
        """Give what a source should explain: the gene's unexplained level or, along a flow, its drift."""
        return self.exposures(genes)[0] if self.kind == "flow" else self.here[:, genes]

    def gather(self, x: Tensor, lag: int = 1) -> Tensor:
        """Give what each cell sees of ``x``: its neighbours' mean, its value ``lag`` steps ago, or its drift."""
        if self._drift is not None:
            return self._drift(x)
        for _ in range(lag):
            x = self.mean(x)
        return x

    def local(self, x: Tensor) -> Tensor:
        """Subtract the ring two steps out, which cancels whatever varies smoothly over a tissue."""
        return x if self._ring is None else x - self._ring(x)

    def exposures(self, genes: slice | Tensor, lag: int = 1) -> list[Tensor]:
        """Expand what each cell sees of ``genes`` in two uncorrelated curves: a line and a bump.

        Together they follow saturating, threshold and U-shaped responses closely. Drift gets the line alone.
        """
        if self.kind == "flow":
            return [unit(self.gather(self.here[:, genes]), 1e-7)]
        seen = unit(self.gather(self.level[:, genes], lag))
        curves: list[Tensor] = []
        for curve in (seen, torch.exp(seen.square() / -3)):
            rest = without(curve, self.nuisance)
            if self._ring is not None:
                rest = without(self.local(rest), self.nuisance)
            curves.append(decorrelated(rest, curves))
        return curves

    @cached_property
    def _typical_blur(self) -> Tensor:
        states = orthonormal(torch.cat([self.confounders.factors, self.near(self.confounders.factors)], 1))
        blur = [self.smoothness(unit(without(self.exposures(genes)[0], states))) for genes in self.chunks()]
        return torch.cat(blur).median()

    def smoothness(self, x: Tensor) -> Tensor:
        """Give each unit column's correlation between linked cells, or 0 if it is negative."""
        return (x * self.near(x)).mean(0).clamp_min(0)

    def shared_noise(self, exposure: Tensor) -> Tensor:
        """Count, for each column, the other cells that in effect repeat a cell's exposure.

        Against a gene of smoothness ``a``, a correlation's variance grows by ``1 + a * shared_noise``.
        """
        degree = self.near.matrix.nnz / self.n
        if self.kind != "flow":
            return degree * self.smoothness(exposure)
        # Drift that follows the cell's state is signal, and noisy velocities blur every gene alike.
        return (degree * self._typical_blur).expand(exposure.shape[1])
