"""Small tensor routines that behave alike on every device."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from causal_sc._runtime import precise

if TYPE_CHECKING:
    from scipy import sparse

RUN_VALUES = 2**21
FLAT = 1e-3  # a standardised column left with less spread than this is rounding error


class Operator:
    """A sparse cells-by-cells matrix applied to dense columns.

    It runs as an embedding bag, which unlike Torch's sparse tensors is repeatable and exists on MPS.
    """

    def __init__(self, matrix: sparse.csr_array, device: torch.device) -> None:
        self.matrix, self.device = matrix, device
        self._index = torch.tensor(matrix.indices, dtype=torch.int64, device=device)
        self._start = torch.tensor(matrix.indptr[:-1], dtype=torch.int64, device=device)
        self._weight = torch.tensor(matrix.data, dtype=torch.float32, device=device)

    @cached_property
    def transposed(self) -> Operator:
        """The operator of the transposed matrix."""
        return Operator(self.matrix.T.tocsr(), self.device)

    def __call__(self, x: Tensor) -> Tensor:
        """Multiply ``x``, whose first axis is the cells."""
        if x.requires_grad:
            return _Product.apply(x, self)
        if not x.numel():
            return x
        table = x.flatten(1).contiguous()
        rows = torch.nn.functional.embedding_bag(
            self._index, table, self._start, mode="sum", per_sample_weights=self._weight
        )
        return rows.view(x.shape)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, operator: Operator) -> Tensor:
        ctx.operator = operator
        return operator(x.detach())

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        return ctx.operator.transposed(grads[0]), None


def unit(x: Tensor, floor: float = FLAT) -> Tensor:
    """Centre each column and give it unit variance. One with less spread than ``floor`` becomes zero."""
    x = x - x.mean(0)
    spread = x.square().mean(0).sqrt()
    return x.mul_((1 / spread).masked_fill_(spread <= floor, 0))


def runs(x: Tensor) -> list[slice]:
    """Split the columns into runs that keep temporaries small."""
    step = max(RUN_VALUES // max(len(x), 4 * x.shape[1]), 128)
    return [slice(start, start + step) for start in range(0, x.shape[1], step)]


def curves(x: Tensor) -> list[Tensor]:
    """Give a line and a bump in a unit ``x``. Together they follow saturating, threshold and U-shaped responses."""
    return [x.clamp(-3, 3), x.square().div_(-3).exp_()]


def eigen(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Decompose small symmetric matrices in double precision, the largest eigenvalue first."""
    values, vectors = torch.linalg.eigh(precise(matrix))
    return values.flip(-1).to(matrix), vectors.flip(-1).to(matrix)


def orthonormal(columns: Tensor) -> Tensor:
    """Give an orthonormal basis of the columns' span, without the directions that only rounding supports."""
    if not columns.shape[1]:
        return columns
    wide = precise(columns)
    values, vectors = torch.linalg.eigh(wide.T @ wide)
    real = values > 1e-9 * values[-1].clamp_min(1e-20)
    return (wide @ (vectors[:, real] * values[real].rsqrt())).to(columns)


def without(x: Tensor, basis: Tensor) -> Tensor:
    """Remove from ``x`` what an orthonormal ``basis`` explains."""
    return torch.addmm(x, basis, basis.T @ x, alpha=-1)


def decorrelated(x: Tensor, earlier: list[Tensor]) -> Tensor:
    """Remove from each column the same column of every ``earlier`` matrix, which are unit and uncorrelated."""
    for other in earlier:
        x = torch.addcmul(x, other, (other * x).mean(0), value=-1)
    return unit(x)


def leading_axes(gram: Tensor, count: int, rounds: int = 12) -> tuple[Tensor, Tensor]:
    """Give the ``count`` largest eigenvalues of a Gram matrix and their vectors, by subspace iteration.

    The start is its heaviest columns, so the answer depends on no seed and on no order of the genes.
    """
    basis = gram[:, gram.square().sum(0).topk(min(2 * count, len(gram))).indices]
    for _ in range(rounds):
        basis = gram @ orthonormal(basis)
    basis = orthonormal(basis)
    values, vectors = eigen(basis.T @ gram @ basis)
    return values[:count], basis @ vectors[:, :count]


def inverse(matrix: Tensor, ridge: float = 1e-4) -> Tensor:
    """Invert a batch of correlation matrices that may be singular."""
    eye = torch.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)
    return torch.linalg.inv(precise(matrix + ridge * eye)).to(matrix)
