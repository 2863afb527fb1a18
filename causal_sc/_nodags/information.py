"""The Fisher information of the soft likelihood.

Every parameter moves the covariance by ``u v' + v u'``, and the targets' effects by ``a v'``, for three vectors
of its own. So all of the information is read from three tables of inner products::

    n [(u.u)(v.v) + (u.v)(v.u)] + (a.a)(v.v)

=====================  ===================  ============  ======================
parameter              u                    v             a
=====================  ===================  ============  ======================
measurement noise, j   unit j               unit j        none
offset, j              none                 unit j        unit j
intrinsic noise, j     row j of T           row j of T    none
push, j                none                 row j of T    unit j
weight, i to j         row i of Cov(z)      row j of T    column i of the effects
=====================  ===================  ============  ======================
"""

from __future__ import annotations

import torch
from torch import Tensor

_ROWS = 256  # of the matrix at a time, which keeps the temporaries in cache


class FisherTables:
    """The inner products, in float32. ``free`` is the inverse covariance with the factors' span projected out."""

    def __init__(
        self, total: Tensor, latent: Tensor, effects: Tensor, inverse: Tensor, free: Tensor, design: Tensor, count: int
    ) -> None:
        self.size = len(total)
        self.covariance = count**0.5 * _inner_products(free, total, latent)
        self.mean, self.moved = _inner_products(inverse, total), _inner_products(design, effects.T)

    def of_weights(self) -> Tensor:
        """Give the diagonal, for every weight."""
        second, third = slice(self.size, 2 * self.size), slice(2 * self.size, None)
        lengths = self.covariance.diagonal()
        in_means = self.moved.diagonal()[second].outer(self.mean.diagonal()[second])
        return lengths[third].outer(lengths[second]) + self.covariance[third, second] ** 2 + in_means

    def matrix(self, fitted: Tensor, rates: Tensor, extra: Tensor, source: Tensor, target: Tensor) -> Tensor:
        """Give the matrix for the ``fitted`` nuisance parameters, with ``extra`` on their diagonal, and some edges.

        ``rates`` holds the derivatives of the two kinds of variance in their parameters.
        """
        size, gene = self.size, torch.arange(self.size, device=source.device)
        u = torch.cat([gene, gene, gene + size, gene, source + 2 * size])
        v = torch.cat([gene, gene, gene + size, gene + size, target + size])
        a = torch.cat([gene, gene, gene, gene, source + size])
        measurement, intrinsic = rates.float() / 2
        none, one, edge = torch.zeros_like(intrinsic), torch.ones_like(intrinsic), intrinsic.new_ones(len(source))
        in_covariance = torch.cat([measurement, none, intrinsic, none, edge])
        in_mean = torch.cat([none, one, none, one, edge])

        kept = torch.cat([fitted, torch.arange(4 * size, len(v), device=fitted.device)])
        u, v, a, in_covariance, in_mean = (part[kept] for part in (u, v, a, in_covariance, in_mean))

        by_u, by_v = self.covariance.index_select(1, u).mul_(in_covariance), self.covariance.index_select(1, v)
        by_a, mean = self.moved.index_select(1, a).mul_(in_mean), self.mean.index_select(1, v)
        information = mean.new_empty(len(v), len(v))
        for start in range(0, len(v), _ROWS):
            rows = slice(start, start + _ROWS)
            block = by_u.index_select(0, u[rows]).mul_(by_v.index_select(0, v[rows]))
            block.addcmul_(by_v.index_select(0, u[rows]), by_u.index_select(0, v[rows])).mul_(in_covariance[rows, None])
            means = by_a.index_select(0, a[rows]).mul_(mean.index_select(0, v[rows]))
            torch.addcmul(block, means, in_mean[rows, None], out=information[rows])
        information.diagonal()[: len(fitted)] += extra[fitted].float()
        return information


def _inner_products(metric: Tensor, *bases: Tensor) -> Tensor:
    """Give the Gram matrix, under ``metric``, of the unit vectors followed by the rows of ``bases``."""
    metric, rows = metric.float(), torch.cat(bases).float()
    rows = torch.where(rows.abs() > 1e-7, rows, 0)  # products of long weak paths would be subnormal, and slow
    mixed = rows @ metric
    gram = torch.cat([torch.cat([metric, mixed.T], 1), torch.cat([mixed, mixed @ rows.T], 1)])
    return torch.where(gram.abs() > 1e-8, gram, 0)
