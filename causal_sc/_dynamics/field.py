"""One tile's expression with its confounders removed, and what each cell is exposed to."""

from __future__ import annotations

import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from causal_sc._stats.regression import orthonormal, residualize, standardize

from .algebra import curves, decorrelated, runs

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .confounders import Confounders
    from .neighbours import Neighbours


class Field:
    """Expression on a graph, ready to be correlated across its edges.

    ``level`` is each gene standardised. ``here`` is what is left of it once the cell's own state, its
    surroundings and, on a track, the gene's own past are removed: the part that a source could explain.
    """

    def __init__(self, level: Tensor, neighbours: Neighbours, confounders: Confounders) -> None:
        self.neighbours, self.confounders = neighbours, confounders
        self.kind, self.n_lags, self.n, self.device = neighbours.kind, neighbours.n_lags, len(level), level.device
        columns = [confounders.known]
        around = torch.cat([confounders.known, confounders.factors], 1)
        for _ in range(self.n_lags if self.kind == "track" else 0):
            around = neighbours.mean(around)
            columns.append(standardize(around))
        self._known, self.nuisance = orthonormal(confounders.known), orthonormal(torch.cat(columns, 1))
        self._states = orthonormal(torch.cat([*columns, confounders.factors], 1))
        self.dof = self.n - self.nuisance.shape[1] - 1
        self.level, self.here = level, torch.empty_like(level)
        for genes in runs(level):
            here = self.adjusted(genes)
            self.here[:, genes] = decorrelated(here, self._own_past(here)) if self.kind == "track" else here

    def adjusted(self, genes: slice | Tensor) -> Tensor:
        """Give ``genes`` without their confounders, but with their own past."""
        rest = standardize(residualize(self.level[:, genes], self._known))
        if self.kind == "flow":  # along a flow, the factors are the trajectory itself
            return rest
        rest.addmm_(self.confounders.factors, self.confounders.loadings[:, genes], alpha=-1)
        # Logged counts bend where they are low, so a gene also follows the square of what its cell's state predicts.
        expected = standardize(self._states @ (self._states.T @ self.level[:, genes]))
        bend = standardize(residualize(decorrelated(expected.square(), [expected]), self.nuisance))
        return decorrelated(residualize(rest, self.nuisance), [bend])

    def _own_past(self, x: Tensor) -> list[Tensor]:
        past: list[Tensor] = []
        for _ in range(self.n_lags):
            x = self.neighbours.mean(x)
            past.append(decorrelated(residualize(x, self.nuisance), past))
        return past

    def tensor(self, array: NDArray[Any]) -> Tensor:
        """Put an array on the field's device."""
        return torch.as_tensor(array, device=self.device)

    def of(self, genes: Tensor) -> Field:
        """Keep these genes."""
        narrow = copy.copy(self)
        narrow.level, narrow.here = self.level[:, genes], self.here[:, genes]
        narrow.confounders = self.confounders.of(genes)
        return narrow

    def exposures(self, genes: slice | Tensor, lag: int = 1, *, bend: bool = True) -> list[Tensor]:
        """Expand what each cell sees of ``genes`` in uncorrelated curves. Drift gets the straight line alone."""
        if self.kind == "flow":
            return [standardize(self.neighbours.gather(self.here[:, genes]), 1e-7)]
        seen, found = standardize(self.neighbours.gather(self.level[:, genes], lag)), list[Tensor]()
        for curve in curves(seen)[: 1 + bend]:
            found.append(decorrelated(residualize(curve, self.nuisance), found))
        return found

    def responses(self, genes: Tensor) -> Tensor:
        """Give what a source should explain: the gene's unexplained level or, along a flow, its drift."""
        return self.exposures(genes)[0] if self.kind == "flow" else self.here[:, genes]

    @cached_property
    def smoothness(self) -> Tensor:
        """Each gene's correlation between linked cells."""
        return torch.cat([self.neighbours.smoothness(self.here[:, genes]) for genes in runs(self.here)])

    def shared_noise(self, exposure: Tensor) -> Tensor:
        """Count, for each column, the other cells that in effect repeat a cell's exposure.

        Against a gene of smoothness ``a``, a correlation's variance grows by ``1 + a * shared_noise``.
        """
        blur = self._typical_blur.expand(exposure.shape[1]) if self.kind == "flow" else None
        return self.neighbours.degree * (self.neighbours.smoothness(exposure) if blur is None else blur)

    @cached_property
    def _typical_blur(self) -> Tensor:
        """Drift that follows the cell's state is signal. Noise in the velocities blurs every gene's drift alike."""
        factors = self.confounders.factors
        states = orthonormal(torch.cat([factors, self.neighbours.near(factors)], 1))
        noise = (standardize(residualize(self.exposures(genes)[0], states)) for genes in runs(self.here))
        return torch.cat([self.neighbours.smoothness(part) for part in noise]).median()
