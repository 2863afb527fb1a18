"""What is stored for every cell, tested or not: the levels and rates of a few genes, and sums of genes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy import sparse

from causal_sc._stats.regression import partial_out, residualize, standardize

from .clock import Tracks

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from causal_sc._matrix import Matrix

    from .rates import Data


def levels_and_responses(
    data: Data, genes: NDArray[np.intp]
) -> tuple[NDArray[np.float32], NDArray[np.float32], sparse.csr_array]:
    """Give the genes' adjusted levels, their production, and which cell's levels that answers to."""
    cells = np.arange(data.matrix.shape[0])
    known = data.known(cells)

    def adjusted(matrix: Matrix) -> torch.Tensor:
        return standardize(residualize(data.read(matrix.subset(genes=genes), cells), known), 1e-6)

    level = response = adjusted(data.matrix)
    before = data.clock.before if isinstance(data.clock, Tracks) else cells
    if isinstance(data.clock, Tracks):
        response = standardize(partial_out(level, level[torch.as_tensor(before, device=data.device)]))
    elif data.layers:
        response = adjusted(data.layers[1])
    causes = sparse.csr_array((np.ones(len(cells), np.float32), (cells, before)), (len(cells),) * 2)
    return level.cpu().numpy(), response.cpu().numpy(), causes


def weighted_sums(data: Data, variance: NDArray[np.float64], weights: sparse.csr_array) -> NDArray[np.float32]:
    """Give standardised sums of the standardised genes, one for each column of ``weights``."""
    matrix, genes = data.matrix, np.unique(weights.nonzero()[0])
    if not len(genes):
        return np.zeros((matrix.shape[0], weights.shape[1]), np.float32)
    scaled = weights[genes].toarray() / np.sqrt(variance[genes, None])
    loadings = torch.as_tensor(scaled, dtype=torch.float32, device=data.device)
    sums = torch.cat(list(matrix.subset(genes=genes).scan(lambda block, _: block @ loadings, data.device)))
    return standardize(sums, 1e-9).cpu().numpy()
