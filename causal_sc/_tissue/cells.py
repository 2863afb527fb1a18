"""The cells of a fit, sorted by receiver type, with each gene's level less what the cell's own annotation explains."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from causal_sc._operator import Operator
from causal_sc._stats.regression import MIN_DOF, orthonormal, standardize

from .kernels import kernels
from .states import hidden_states

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from numpy.typing import ArrayLike, NDArray

    from causal_sc._geass.settings import Settings
    from causal_sc._matrix import Block, Matrix

    from .layout import Layout

MAX_VALUES = 2**29
PATCH_CELLS = 2500
BLOCK_VALUES = 2**24
MIN_RECEIVERS = 200
LARGEST_LOG = 25  # larger values are on some other scale
DEPTH_GENES = 20  # in a smaller panel, the number of detected genes is little more than the genes under test
POOLED = -1


@dataclass(frozen=True)
class Slides:
    """The input of a fit.

    ``matrix`` holds logged levels, ``design`` the covariates and ``sample`` each cell's slide. ``cell_type`` codes the
    receivers, and ``mixture`` holds each type's share of a cell or spot; without types it has no columns.
    """

    matrix: Matrix
    depth: NDArray[np.float64] | None
    design: NDArray[np.float32]
    sample: NDArray[np.intp]
    cell_type: NDArray[np.intp]
    mixture: NDArray[np.float32]
    graph: sparse.csr_array
    coordinates: NDArray[np.float64] | None


@dataclass(frozen=True)
class Stratum:
    """A run of cells that is adjusted by itself: one receiver type, or all that are too rare to be one.

    ``group`` codes type and slide. ``basis`` spans the cells' own covariates, centred in those groups, and
    ``coefficients`` and ``means`` are what the genes lost to both. ``unfilled`` is each group's mean of
    ``exp(-level)``, which sets how far a stray count moves a gene.
    """

    receiver: int
    rows: slice
    group: Tensor
    group_mean: Operator
    basis: Tensor
    coefficients: Tensor
    means: Tensor
    unfilled: Tensor

    def centre(self, x: Tensor) -> Tensor:
        """Subtract each group's mean."""
        if len(self.means) == 1:
            return x - x.mean(0)
        return self.group_mean(x).neg_().index_select(0, self.group).add_(x)


class Cells:
    """A tissue on the device. Rows are sorted by stratum, then by slide and place; ``index`` gives their origin.

    ``residual`` is each gene's logged level without cell type, slide, depth and covariates. Beyond ``limit`` cells,
    evenly spread patches stand for the whole.
    """

    def __init__(self, slides: Slides, layout: Layout, limit: int, settings: Settings, device: torch.device) -> None:
        self.device, self.adjust, self.discount = device, settings.adjust, settings.discount
        chosen = _patches(layout, min(limit, MAX_VALUES // slides.matrix.shape[1]))
        sizes = np.bincount(slides.cell_type[chosen])
        is_receiver = (sizes >= MIN_RECEIVERS) & (np.count_nonzero(sizes) > 1)
        receiver = np.where(is_receiver, np.arange(len(sizes)), POOLED)[slides.cell_type[chosen]]
        order = np.lexsort([layout.rank[chosen], slides.sample[chosen], receiver])
        self.index, receiver = chosen[order], receiver[order]
        self.n, self.layout = len(order), layout.take(self.index)
        self.sample, self.along = slides.sample[self.index], self.tensor(np.argsort(self.layout.rank))
        self.kernels = kernels(self.layout)
        self.mixture, self.design = self.tensor(slides.mixture[self.index]), self.tensor(slides.design[self.index])
        self.residual = self._read(slides.matrix.subset(chosen), np.argsort(order))
        self.is_logged = bool((self.residual.amin() >= 0) & (self.residual.amax() <= LARGEST_LOG))
        self.size = self._size_factors(None if slides.depth is None else slides.depth[self.index])
        self.total = self.blockwise_sum(lambda level: level.expm1() if self.is_logged else level)
        self.profiles = self._profiles()

        pieces = np.where(np.bincount(self.layout.piece) >= MIN_RECEIVERS, np.arange(self.layout.piece.max() + 1), -1)
        labels = np.column_stack([slides.cell_type[self.index], self.sample, pieces[self.layout.piece]])
        own, starts = self._own_covariates(), np.flatnonzero(np.diff(receiver, prepend=POOLED - 1))
        self.strata = [
            self._stratum(int(receiver[first]), slice(first, stop), labels, own)
            for first, stop in zip(starts.tolist(), [*starts[1:].tolist(), self.n], strict=True)
        ]
        self.receivers = [POOLED, *(stratum.receiver for stratum in self.strata if stratum.receiver != POOLED)]
        if (dof := self.n - sum(len(s.means) + s.basis.shape[1] for s in self.strata)) < MIN_DOF:
            raise ValueError(
                f"{self.n} cells leave {max(dof, 0)} degrees of freedom after the covariates; at least {MIN_DOF} are "
                "needed. Use more cells or fewer covariates."
            )

    def tensor(self, values: ArrayLike) -> Tensor:
        """Put an array on the device."""
        return torch.as_tensor(np.array(values), device=self.device)

    def blocks(self, genes: NDArray[np.intp]) -> list[NDArray[np.intp]]:
        """Cut ``genes`` into runs that keep temporaries small."""
        return np.array_split(genes, -(-len(genes) // max(BLOCK_VALUES // self.n, 32))) if len(genes) else []

    def blockwise_sum(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        """Sum a function of the matrix over the genes."""
        step = BLOCK_VALUES // self.residual.shape[1] + 1
        return torch.cat([function(rows).sum(1, keepdim=True) for rows in self.residual.split(step)])

    def columns(self, genes: ArrayLike, rows: slice = slice(None)) -> Tensor:
        """Give these genes' residuals. Numbers past the last gene stand for the cell types, and give their shares."""
        at, p = np.asarray(genes), self.residual.shape[1]
        if len(at) and at[-1] < p and (np.diff(at) == 1).all():
            return self.residual[rows, at[0] : at[-1] + 1]  # a view, which callers must not write to
        values = take_columns(self.residual[rows], self.tensor(np.minimum(at, p - 1).astype(np.int64)))
        if (types := at >= p).any():
            values[:, self.tensor(types)] = self.mixture[rows][:, self.tensor(at[types] - p)]
        return values

    def level(self, genes: ArrayLike) -> Tensor:
        """Give these genes' logged levels as they were before adjustment."""
        at = self.tensor(genes)
        fitted = [s.means[:, at][s.group] + s.basis @ s.coefficients[:, at] for s in self.strata]
        return torch.cat(fitted).add_(self.columns(genes))

    def strata_of(self, receiver: int) -> list[Stratum]:
        """List the strata that make up a receiver."""
        return [stratum for stratum in self.strata if receiver in (POOLED, stratum.receiver)]

    def rows_of(self, receiver: int) -> slice:
        """Give the rows of a receiver."""
        return slice(0, self.n) if receiver == POOLED else self.strata_of(receiver)[0].rows

    def in_place_order(self, x: Tensor, receiver: int) -> Tensor:
        """Sort a receiver's rows along the curve. One type is in that order already."""
        return x[self.along] if receiver == POOLED and len(self.strata) > 1 else x

    def samples_of(self, stratum: Stratum) -> Iterator[tuple[int, slice]]:
        """Yield each sample with its rows within a stratum."""
        samples, starts, sizes = np.unique(self.sample[stratum.rows], return_index=True, return_counts=True)
        for sample, start, size in zip(samples.tolist(), starts.tolist(), sizes.tolist(), strict=True):
            yield sample, slice(start, start + size)

    @cached_property
    def contact(self) -> Operator:
        """The cells that can trade transcripts with a cell, whichever has the other among its nearest."""
        near = self.kernels[0].neighbours.astype(np.float32)
        both = sparse.csr_array(near + near.T)
        return Operator(both * np.float32(self.n / max(both.sum(), 1)), self.device)

    @cached_property
    def states(self) -> Tensor:
        """Hidden cell states; see :func:`.states.hidden_states`."""
        return hidden_states(self) if self.adjust else self.residual[:, :0]

    def _read(self, matrix: Matrix, place: NDArray[np.intp]) -> Tensor:
        values = torch.empty(matrix.shape, dtype=torch.float32, device=self.device)
        for rows, block in matrix.scan(_with_rows):
            dense = block.toarray() if sparse.issparse(block) else block
            values[self.tensor(place[rows])] = torch.from_numpy(dense).to(self.device)
        return values

    def _size_factors(self, depth: NDArray[np.float64] | None) -> Tensor:
        """Give each cell's depth over the median. Where none is known, the number of detected genes stands in."""
        if depth is not None:
            size = self.tensor(depth.astype(np.float32)[:, None])
        elif self.residual.shape[1] >= DEPTH_GENES:
            size = self.blockwise_sum(lambda level: level != 0).float() + 1
        else:
            size = self.residual.new_ones((self.n, 1))
        return size / size.median()

    def _profiles(self) -> Tensor:
        """Give each type's mean level of each gene, unlogged and weighted by depth."""
        amount, step = self.mixture * self.size, BLOCK_VALUES // self.residual.shape[1] + 1
        sums = self.residual.new_zeros((amount.shape[1], self.residual.shape[1]))
        for weights, level in zip(amount.split(step), self.residual.split(step), strict=True) if len(sums) else ():
            sums += weights.T @ (level.expm1() if self.is_logged else level)
        return sums / amount.sum(0).clamp_min(1e-12)[:, None]

    def _own_covariates(self) -> Tensor:
        """Collect covariates, shares of types, a cubic in log depth, and the depth that can spill in."""
        columns = [self.design, self.mixture]
        if self.adjust:
            depth = standardize(self.size.log())
            around = standardize(self.contact(self.size).log1p())
            columns += [depth, depth**2, depth**3, around, around * depth] if depth.any() else []
        return standardize(torch.cat(columns, 1))

    def _stratum(self, receiver: int, rows: slice, labels: NDArray[np.intp], own: Tensor) -> Stratum:
        """Adjust a run of rows in place."""
        codes = np.unique(np.ravel_multi_index((labels[rows] + 1).T, labels.max(0) + 2), return_inverse=True)[1]
        members = sparse.csr_array((np.ones(len(codes), bool), (codes, np.arange(len(codes)))))
        group, mean, level = self.tensor(codes), Operator(members, self.device, average=True), self.residual[rows]
        basis = orthonormal(standardize(own[rows] - mean(own[rows])[group]))
        means, unfilled = mean(level), torch.cat([mean(part.neg().exp_()) for part in level.split(64, 1)], 1)
        for part, codes_of_part in zip(level.split(2**14), group.split(2**14), strict=True):
            part -= means[codes_of_part]
        coefficients = basis.T @ level
        level.addmm_(basis, coefficients, alpha=-1)
        # What rounding leaves of a gene that is constant here must not be scaled up into data.
        level *= level.norm(dim=0) > 1e-4 * len(level) ** 0.5 * means.abs().amax(0)
        return Stratum(receiver, rows, group, mean, basis, coefficients, means, unfilled)


def take_columns(x: Tensor, at: Tensor) -> Tensor:
    """Copy columns, which on the CPU is faster than ``index_select``."""
    return x.gather(1, at.expand(len(x), -1))


def _with_rows(block: Block, rows: slice) -> tuple[slice, Block]:
    return rows, block


def _patches(layout: Layout, limit: int) -> NDArray[np.intp]:
    """Choose at most ``limit`` cells, in compact patches spread evenly over all slides."""
    n, n_patches = len(layout.rank), max(limit // PATCH_CELLS, int(layout.piece.max()) + 1)
    return np.flatnonzero(layout.rank * min(n_patches, limit // MIN_RECEIVERS + 1) % n < limit)
