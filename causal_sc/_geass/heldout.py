"""Testing what the network found on the cells that it never saw."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy import special
from torch import Tensor

from .algebra import eigen, unit, without
from .error_rates import step_up, tail
from .information import covariance_of
from .network import RIDGE
from .scan import LEFTOVER, broad_scale
from .train import seen

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .field import Field
    from .train import Trained

SAME_AXIS = 0.4  # cosine between two genes' z vectors


@dataclass(frozen=True)
class Membership:
    """Each gene's z against each confirmed axis (axes by genes), in the cell itself and in its neighbours."""

    here: NDArray[np.float32]
    around: NDArray[np.float32]
    n_lags: int

    def q_values(self) -> NDArray[np.float64]:
        """Give each gene's q-value for taking part in any axis: as a cause, and in a second row as an effect."""
        p = tail(np.linalg.norm([self.around, self.here], axis=1), len(self.here)) * [[self.n_lags], [1]]
        return step_up(p.ravel(), 2 * p.size).reshape(p.shape)  # modules get half of the error rate

    def aligned(self, n_axes: int) -> Membership:
        """Merge the axes that different folds found for the same module, as the clear members show them to be."""
        z = np.hstack([self.around, self.here])
        clear = z[:, tail(np.linalg.norm(z, axis=0), len(z)) * z.shape[1] < 0.01]
        if clear.shape[1] <= n_axes:
            return self
        common = np.linalg.svd(clear, full_matrices=False)[0][:, :n_axes].T
        return Membership(common @ self.here, common @ self.around, self.n_lags)

    def pairs(self, level: float) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.float64]]:
        """Pair the causes and effects that are members at ``level`` and lie along the same axes."""
        p_cause, p_effect = self.q_values()
        causes, effects = np.flatnonzero(p_cause <= level), np.flatnonzero(p_effect <= level)
        a, b = (z / np.linalg.norm(z, axis=0) for z in (self.around[:, causes], self.here[:, effects]))
        rows, columns = np.nonzero((np.abs(a.T @ b) >= SAME_AXIS) & (causes[:, None] != effects))
        source, sink = causes[rows], effects[columns]
        return source, sink, np.maximum(p_cause[source], p_effect[sink])


def canonical_axes(a: Tensor, b: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Give the canonical variates of ``a`` and ``b`` for all cells, fitted on ``rows``."""
    width = a.shape[1]
    covariance = covariance_of(torch.cat([a, b], 1), rows / rows.sum().clamp_min(1))[1]
    white = []
    for block in (covariance[:width, :width], covariance[width:, width:]):
        values, vectors = eigen(block)
        white.append(vectors * (values + RIDGE).rsqrt())
    cross = white[0].T @ covariance[:width, width:] @ white[1]
    left = eigen(cross @ cross.T)[1]
    return unit(a @ white[0] @ left), unit(b @ white[1] @ torch.nn.functional.normalize(cross.T @ left, dim=0))


def _z(field: Field, exposure: Tensor, here: Tensor, cells: Tensor, shared: Tensor, smoothness: Tensor) -> Tensor:
    """Give z for every column of ``exposure`` against every column of ``here``, on ``cells``."""
    exposure, here, n = unit(exposure[cells]), unit(here[cells]), len(cells)
    robust = (exposure.square().T @ here.square() / n).clamp_min(1) * (1 + torch.outer(shared, smoothness))
    # Leftover confounding repeats in every fold, so each fold carries the floor of the whole tile.
    return exposure.T @ here / n * ((robust * field.n / max(field.dof, 1) + LEFTOVER**2 * field.n) / n).rsqrt()


def confirm(field: Field, trained: Trained, fold: Tensor, level: float) -> Membership | None:
    """Confirm each copy's axes on its own fold, then test every gene there against the confirmed ones.

    A copy never saw its fold, so the weights are fixed and the tests need no correction for the search.
    Most folds must confirm an axis at ``level``, or there is no membership.
    """
    f, _, h = trained.network(trained.inputs(field), partial(seen, field))
    exposures = torch.cat(
        [field.exposures(genes, lag + 1)[0] for lag in range(field.n_lags) for genes in field.chunks()], 1
    )
    shared, smoothness, p = field.shared_noise(exposures), field.smoothness(field.here), field.here.shape[1]
    here, around = [], []
    for copy in range(len(f)):
        cells = torch.nonzero(fold == copy)[:, 0]
        effects, causes = canonical_axes(unit(f[copy]), unit(without(unit(h[copy]), field.nuisance)), fold != copy)
        own_shared, own_smoothness = field.shared_noise(causes), field.smoothness(effects)
        z = _z(field, causes, effects, cells, own_shared, own_smoothness).diagonal()
        real = z > -special.ndtri(level / len(z))
        if real.any():
            effects, causes = effects[:, real], causes[:, real]
            here.append(_z(field, causes, field.here, cells, field.shared_noise(causes), smoothness))
            around.append(_z(field, exposures, effects, cells, shared, field.smoothness(effects)).T)
    if 2 * len(here) <= len(f):
        return None
    z_here, z_around = (z / broad_scale(z, (1,))[:, None] for z in (torch.cat(here), torch.cat(around)))
    z_around = z_around.view(-1, field.n_lags, p)
    best_lag = z_around.square().sum(0, keepdim=True).argmax(1, keepdim=True)
    members = Membership(z_here.cpu().numpy(), z_around.take_along_dim(best_lag, 1)[:, 0].cpu().numpy(), field.n_lags)
    return members.aligned(max(map(len, here)))
