"""Where the network starts: its candidate genes, their sides and its first axes, all from second moments."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize, pad

from causal_sc._stats.regression import leading_axes

from .algebra import runs

NOISE_Z = 2.0
POOL_GENES = 32
CEILING_Z = 5.0  # one strong pair must not outrank the many weak ones of a module


def sides(energy: Tensor) -> Tensor:
    """Split genes so that strongly lagged pairs fall on opposite sides: True for the side of the cell itself.

    The paper takes an extreme eigenvector of the lagged moments, whose ratio rule is the same for every gene.
    Here the moments are squared. The most negative eigenvector of their symmetric part then changes sign across
    each strong pair, and starting the iteration from the asymmetry puts effects on the positive side.
    """
    both = energy + energy.T
    walk = both / both.sum(1, keepdim=True).clamp_min(1e-12)
    side = energy.sum(0) - energy.sum(1)
    side = side + 1e-3 * both.sum(1).square() / both.sum().clamp_min(1e-12)  # breaks an exact tie
    for _ in range(30):
        side = (side - walk @ side) / 2
    return side > 0


@dataclass(frozen=True)
class Start:
    """``genes`` enter the network, those with ``here`` on the cell's own side, along the columns of ``axes``."""

    genes: Tensor
    here: Tensor
    axes: Tensor


def pool_(z: Tensor, within: Tensor, n: int) -> None:
    """Let each gene borrow evidence from the genes that it goes with ``within`` a cell, in place.

    A module's sinks share their response, which shows in one cell more plainly than any one link across cells.
    Two genes that go together are no start for a pair, as mTE discounts them.
    """
    n_genes = len(within)
    together = within.abs() * n**0.5 > max((2 * math.log(n_genes)) ** 0.5, 3)
    partners = within.abs().topk(min(POOL_GENES, n_genes)).indices
    weights = within.gather(1, partners).sign() * together.gather(1, partners)
    spread = weights[:, None] @ within[partners[..., None], partners[:, None]] @ weights[..., None]
    weights /= spread[:, 0].clamp_min(1e-6).sqrt()
    for own in z:
        table = own.T.masked_fill(together, 0).contiguous()
        for genes in runs(own):
            shared = embedding_bag(partners[genes], table, mode="sum", per_sample_weights=weights[genes]).T
            direct = own[:, genes]
            torch.where((shared.abs() > direct.abs()) & ~together[:, genes], shared, direct, out=direct)


def start_from(z: Tensor, n_genes: int, width: int) -> Start:
    """Read a start from signed z values, in which row is the neighbours' gene and column the cell's own."""
    size = z.abs().fill_diagonal_(0)
    strongest = torch.maximum(size.amax(0), size.amax(1))
    energy = size.clamp_(NOISE_Z, CEILING_Z).sub_(NOISE_Z).square_()
    # Two rounds favour genes whose partners have partners too, as in a module, over one lucky pair.
    rank = energy.sum(0) + energy.sum(1)
    for _ in range(2):
        vote = (rank - rank.median()).clamp_min(0) / rank.max().clamp_min(1e-12) + 0.02
        rank = energy @ vote + vote @ energy
    rank = torch.where(strongest > 1.2 * CEILING_Z, rank + rank.quantile(1 - n_genes / 2 / max(len(z), n_genes)), rank)
    genes = rank.topk(min(n_genes, len(z))).indices

    z = z[genes][:, genes].fill_diagonal_(0)
    here = sides((z.abs() - NOISE_Z).clamp_min(0).square())
    block = energy[genes][:, genes].sqrt().copysign(z) * torch.outer(~here, here)
    _, own = leading_axes(block.T @ block + 1e-3 * torch.eye(len(z), dtype=torch.float32, device=z.device), width)
    axes = own + normalize(block @ own, dim=0)
    return Start(genes, here, pad(axes, (0, width - axes.shape[1])))
