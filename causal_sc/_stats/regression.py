"""Least squares on the columns of tensors, alike on every device."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from causal_sc._runtime import precise

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

MIN_DOF = 20  # the fewest degrees of freedom that covariates may leave
FLAT = 1e-3  # a standardised column left with less spread than this is rounding error


def standardize(x: Tensor, floor: float = FLAT) -> Tensor:
    """Centre each column and give it unit variance. One with less spread than ``floor`` becomes zero."""
    x = x - x.mean(0)
    spread = x.square().mean(0).sqrt()
    return x.mul_((1 / spread).masked_fill_(spread <= floor, 0))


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


def extend(basis: Tensor, columns: Tensor) -> Tensor:
    """Append to an orthonormal ``basis`` what it lacks to span ``columns``, which have about unit variance."""
    rest = residualize(residualize(columns, basis), basis)  # twice, since float32 leaves a trace of the basis
    return torch.cat([basis, orthonormal(rest[:, rest.square().mean(0) > FLAT**2])], 1)


def residualize(x: Tensor, basis: Tensor) -> Tensor:
    """Give ``x - Q Q' x``: what an orthonormal basis Q leaves of ``x``."""
    return torch.addmm(x, basis, basis.T @ x, alpha=-1)


def centred_within(x: Tensor, groups: NDArray[np.integer]) -> Tensor:
    """Take each group's mean from its rows."""
    members = torch.nn.functional.one_hot(torch.as_tensor(groups, dtype=torch.int64, device=x.device)).to(x)
    return residualize(x, members / members.sum(0).clamp_min(1).sqrt())


def slope(y: Tensor, x: Tensor) -> Tensor:
    """Give ``x'y / x'x`` column by column, and 0 where ``x`` is empty."""
    return (x * y).sum(0) / x.square().sum(0).clamp_min(1e-12)


def partial_out(y: Tensor, x: Tensor) -> Tensor:
    """Remove from each column of ``y`` its regression on the same column of ``x``."""
    return torch.addcmul(y, x, slope(y, x), value=-1)


def inverse(matrix: Tensor, ridge: float = 1e-4) -> Tensor:
    """Invert a batch of correlation matrices that may be singular."""
    eye = torch.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)
    return torch.linalg.inv(precise(matrix + ridge * eye)).to(matrix)


def gram_inverse(x: Tensor) -> Tensor:
    """Give ``(x x')^-1`` for a batch of variables by cells. A variable that is empty gets zeros."""
    gram = x @ x.mT
    size = gram.diagonal(dim1=-2, dim2=-1)
    scale = size.rsqrt().masked_fill_(size <= 1e-10 * x.shape[-1], 0)
    scale = scale[..., None] * scale[..., None, :]
    return inverse(gram * scale) * scale


def batch_residualize(y: Tensor, x: Tensor) -> Tensor:
    """Give the residuals of many separate regressions. Both tensors are regressions by variables by cells."""
    return torch.baddbmm(y, (y @ x.mT) @ gram_inverse(x), x, alpha=-1)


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
