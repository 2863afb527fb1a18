"""Testing what the network found on the cells that it never saw."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy import special
from torch import Tensor

from causal_sc._geass.information import covariance_of
from causal_sc._geass.network import RIDGE
from causal_sc._stats.regression import eigen, residualize, standardize
from causal_sc._stats.testing import chi_sf, fdr_bh

from .algebra import runs
from .calibration import LEFTOVER, beyond_bulk, broad_scale, inflation

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .field import Field
    from .train import Trained

SAME_AXIS = 0.5  # cosine between two genes' z vectors


@dataclass(frozen=True)
class Membership:
    """Each gene's z against each confirmed axis (axes by genes), in the cell itself and in its neighbours."""

    here: NDArray[np.float32]
    around: NDArray[np.float32]
    n_lags: int

    def aligned(self, n_axes: int) -> Membership:
        """Merge the axes that different folds found for the same module, as the clear members show them to be."""
        z = np.hstack([self.around, self.here])
        clear = z[:, chi_sf(np.linalg.norm(z, axis=0), len(z)) * z.shape[1] < 0.01]
        if clear.shape[1] <= n_axes:
            return self
        common = np.linalg.svd(clear, full_matrices=False)[0][:, :n_axes].T
        return Membership(common @ self.here, common @ self.around, self.n_lags)

    def pairs(
        self, level: float, known: NDArray[np.bool_]
    ) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.float64]]:
        """Pair the causes and effects that lie along the same axes, with the q-value of the less certain.

        Genes that are ``known`` from single pairs do not count as discoveries here, so they cannot loosen the
        cut for the others, and two of them form no pair.
        """
        p = chi_sf(np.linalg.norm([self.around, self.here], axis=1), len(self.here)) * [[self.n_lags], [1]]
        n_tests = 2 * p.size  # modules get half of the error rate
        q = np.minimum(p * n_tests, 1)
        q[:, ~known] = fdr_bh(p[:, ~known].ravel(), n_tests).reshape(2, -1)
        causes, effects = (np.flatnonzero(side <= level) for side in q)
        a, b = (z / np.linalg.norm(z, axis=0) for z in (self.around[:, causes], self.here[:, effects]))
        rows, columns = np.nonzero(np.abs(a.T @ b) >= SAME_AXIS)
        source, sink = causes[rows], effects[columns]
        new = (source != sink) & ~(known[source] & known[sink])
        return source[new], sink[new], np.maximum(q[0, source], q[1, sink])[new]


def canonical_axes(a: Tensor, b: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Give the canonical variates of ``a`` and ``b`` for all cells, fitted on ``rows``."""
    width = a.shape[1]
    covariance = covariance_of(torch.cat([a, b], 1), rows.float() / rows.sum().clamp_min(1))[1]
    white = []
    for block in (covariance[:width, :width], covariance[width:, width:]):
        values, vectors = eigen(block)
        white.append(vectors * (values + RIDGE).rsqrt())
    cross = white[0].T @ covariance[:width, width:] @ white[1]
    left = eigen(cross @ cross.T)[1]
    return standardize(a @ white[0] @ left), standardize(
        b @ white[1] @ torch.nn.functional.normalize(cross.T @ left, dim=0)
    )


class _Tester:
    """Correlations on one fold, as z values."""

    def __init__(self, field: Field, cells: Tensor) -> None:
        self._field, self._cells = field, cells

    def __call__(self, exposure: Tensor, here: Tensor) -> Tensor:
        """Test each column of ``exposure`` against each column of ``here``."""
        field, cells, n = self._field, self._cells, len(self._cells)
        shared, smoothness = field.shared_noise(exposure), field.neighbours.smoothness(here)
        x, y = standardize(exposure[cells]), standardize(here[cells])
        r = x.T @ y / n
        spread = inflation(x, y.square(), shared, smoothness)
        # Leftover confounding repeats in every fold, so each fold carries the floor of the whole tile.
        return r * (field.n / n * (spread / field.dof + LEFTOVER**2)).rsqrt()


def confirm(field: Field, trained: Trained, fold: Tensor, level: float) -> Membership | None:
    """Confirm each copy's axes on its own fold, then test every gene there against the confirmed ones.

    A copy never saw its fold, so the weights are fixed and the tests need no correction for the search.
    Most folds must confirm an axis at ``level``, or there is no membership.
    """
    f, _, h = trained.network(trained.inputs(field), field.neighbours.seen)
    exposures, p = None, field.here.shape[1]
    here, around = [], []
    for copy in range(len(f)):
        test, rows = _Tester(field, torch.nonzero(fold == copy)[:, 0]), fold != copy
        effects, causes = canonical_axes(
            standardize(f[copy]), standardize(residualize(standardize(h[copy]), field.nuisance)), rows
        )
        z = test(causes, effects).diagonal()
        if not (real := z > -special.ndtri(level / len(z))).any():
            continue
        if exposures is None:
            lags = range(1, field.n_lags + 1)
            exposures = torch.cat(
                [field.exposures(genes, lag, bend=False)[0] for lag in lags for genes in runs(field.here)], 1
            )
        effects, causes = effects[:, real], causes[:, real]
        here.append(test(causes, field.here))
        around.append(test(exposures, effects).T)
    if 2 * len(here) <= len(f):
        return None
    z_here, z_around = (beyond_bulk(z) / broad_scale(z) for z in (torch.cat(here), torch.cat(around)))
    z_around = z_around.view(-1, field.n_lags, p)
    best_lag = z_around.square().sum(0, keepdim=True).argmax(1, keepdim=True)
    members = Membership(z_here.cpu().numpy(), z_around.take_along_dim(best_lag, 1)[:, 0].cpu().numpy(), field.n_lags)
    return members.aligned(max(map(len, here)))
