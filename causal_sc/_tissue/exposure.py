"""What cells see at one range, and what must be held fixed when that is set against their own genes."""

from __future__ import annotations

from enum import IntEnum
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from causal_sc._operator import Operator
from causal_sc._stats.regression import extend, standardize

from .kernels import region_weights

if TYPE_CHECKING:
    from .cells import Cells, Stratum

REGION_BLOCK = 3  # a region is smoothed over blocks of this many times the cells in range


class Given(IntEnum):
    """Nested sets of covariates: the cell's own, the neighbours' types, their hidden states, and the cell's own."""

    OWN = 0
    TYPES = 1
    STATES_AROUND = 2
    STATES = 3


class Exposure:
    """The range number ``scale`` of a tissue, where 0 is contact. ``mean`` averages over the cells in range."""

    def __init__(self, cells: Cells, scale: int) -> None:
        self.cells, self.scale, self.kernel = cells, scale, cells.kernels[scale]
        self.mean = Operator(self.kernel.neighbours, cells.device, average=True)
        self.n_neighbours = max(round(float(self.kernel.count.mean())), 1)
        weights = region_weights(cells.layout, REGION_BLOCK * self.n_neighbours)
        self._spread = Operator(weights, cells.device)
        self._pool = Operator(sparse.csr_array(weights.T / weights.sum(0).clip(1e-12)[:, None]), cells.device)
        self._inner = Operator(cells.kernels[0].neighbours, cells.device, average=True)
        inner_share = cells.kernels[0].count / np.maximum(self.kernel.count, 1)
        self._inner_share = cells.tensor(inner_share.astype(np.float32)[:, None])

        known = torch.cat([cells.mixture, cells.design, standardize(cells.size.log()) * cells.adjust], 1)
        types = torch.cat([self._inner(known), cells.contact(known), self.mean(known)], 1)
        states = torch.cat([self.mean(cells.states), self.region(cells.states)], 1), cells.states
        self._bases: dict[int, list[Tensor]] = {}
        for stratum in cells.strata:
            basis, widths = stratum.basis, [stratum.basis.shape[1]]
            for x in (types, *states):
                basis = extend(basis, standardize(stratum.centre(x[stratum.rows]), 1e-5))
                widths.append(basis.shape[1])
            self._bases[stratum.receiver] = [basis[:, :width] for width in widths]

    def region(self, x: Tensor, rows: slice = slice(None)) -> Tensor:
        """Give the smooth trend of ``x`` over several times the range."""
        return self._spread(self._pool(x) * self.cells.adjust, rows)

    def beyond_contact(self, x: Tensor, mean: Tensor, rows: slice = slice(None)) -> Tensor:
        """Take the touching cells, from which transcripts spill over, out of the ``mean`` of ``x``."""
        return self._inner(x, rows).mul_(-self._inner_share[rows]).add_(mean)

    def overlap(self, x: Tensor) -> Tensor:
        """Average ``x`` over the other cells, each by how many neighbours it shares: ``W W'`` without its diagonal."""
        weight = self.cells.tensor(1 / np.maximum(self.kernel.count, 1).astype(np.float32)[:, None])
        spread, total = (self.mean(self._back(v * weight)) - v * weight for v in (x, torch.ones_like(weight)))
        return spread / total.clamp_min(1e-3)

    @cached_property
    def _back(self) -> Operator:
        return Operator(self.kernel.neighbours.T.tocsr(), self.cells.device)

    def basis(self, stratum: Stratum, given: Given) -> Tensor:
        """Give an orthonormal basis of the covariates in a stratum."""
        return self._bases[stratum.receiver][given]

    def adjust(self, x: Tensor, stratum: Stratum, given: Given) -> Tensor:
        """Remove type, slide and covariates from a stratum's rows."""
        x, basis = stratum.centre(x), self.basis(stratum, given)
        return x.addmm_(basis, basis.T @ x, alpha=-1)

    def adjust_all(self, x: Tensor, receiver: int, given: Given) -> Tensor:
        """Remove them from a receiver's rows, stratum by stratum."""
        strata = self.cells.strata_of(receiver)
        parts = x.split([stratum.rows.stop - stratum.rows.start for stratum in strata])
        adjusted = [self.adjust(part, stratum, given) for part, stratum in zip(parts, strata, strict=True)]
        return adjusted[0] if len(adjusted) == 1 else torch.cat(adjusted)

    def dof_share(self, receiver: int, given: Given) -> float:
        """Give the share of a receiver's degrees of freedom that the covariates leave."""
        strata = self.cells.strata_of(receiver)
        used, n = sum(len(s.means) + self.basis(s, given).shape[1] for s in strata), sum(len(s.group) for s in strata)
        return max(1 - used / n, 1 / n)

    def distance(self, receiver: int) -> float:
        """Give the range as the median distance to the last cell in reach of a receiver."""
        return float(np.median(self.kernel.radius[self.cells.rows_of(receiver)]))
