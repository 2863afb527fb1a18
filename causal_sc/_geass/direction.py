"""In space: which gene of a pair is the cause, and when that cannot be told."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from .algebra import decorrelated, leading_axes, unit
from .start import sides

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .field import Field
    from .pairs import Pairs

MARGIN = 2.5
CLEAR_Z = 4.5  # a weaker effect leaves no misfit to see, so a lean there is chance
PAIRS_AT_ONCE = 256


def misfit(field: Field, cause: Tensor, effect: Tensor) -> Tensor:
    """Give the chi-square against "``effect`` answers to the neighbours' mean of ``cause``", column by column.

    If it does, no other view of the cause adds anything: not the cells that count this one as their neighbour,
    and not the cells farther out. Read backwards, a linear effect needs both. And cells that share neighbours
    must have a more alike ``effect``: where they do not, the residual is left negatively correlated between
    them. Positive correlation is no evidence, since tissue has it anyway.
    """
    mean, back = field.neighbours.mean, field.neighbours.mean.transposed
    model: list[Tensor] = []
    for column in (cause, mean(cause)):
        model.append(decorrelated(column, model))
    rest = decorrelated(effect, model)
    own = field.tensor(mean.matrix.power(2).sum(1)[:, None])
    overlap = rest * (mean(back(rest)) - own * rest)
    chi_square = field.dof * overlap.mean(0).clamp_max(0).square() / (2 * overlap.square().mean(0) + 1e-12)
    smoothness, returned = field.neighbours.smoothness(rest), back(cause)
    for view in (returned, back(mean(returned))):
        model.append(decorrelated(view, model))
        products = model[-1] * rest
        spread = products.square().mean(0).clamp_min(1) * (1 + field.shared_noise(model[-1]) * smoothness)
        chi_square += field.dof * products.mean(0).square() / spread
    return chi_square


def _lean(field: Field, a: Tensor, b: Tensor, bend_ab: Tensor | float = 0, bend_ba: Tensor | float = 0) -> Tensor:
    """Give +1 where a acts on b, -1 where b acts on a, and 0 where neither reading is clearly better.

    A straight-line effect correlates equally both ways. What speaks for a direction is a curved response in
    that direction, and misfit of the other.
    """
    lead = (bend_ab**2 + misfit(field, b, a)).sqrt() - (bend_ba**2 + misfit(field, a, b)).sqrt()
    return lead.sign() * (lead.abs() > MARGIN)


def in_space(field: Field, pairs: Pairs, bend_back: NDArray[np.float32]) -> NDArray[np.float32]:
    """Give +1 where a pair acts as listed, -1 for the reverse, and 0 where the data do not say."""
    runs = (field.tensor(x).split(PAIRS_AT_ONCE) for x in (pairs.source, pairs.sink, pairs.bend, bend_back))
    leans = [_lean(field, field.here[:, a], field.here[:, b], *bends) for a, b, *bends in zip(*runs, strict=True)]
    return torch.cat(leans).cpu().numpy() * (pairs.z >= CLEAR_Z)


def of_modules(field: Field, pairs: Pairs, called: NDArray[np.bool_], module: NDArray[np.intp]) -> Pairs:
    """Orient the pairs that are too weak to show a direction alone, by the two sides of their module."""
    source, sink, directed = pairs.source.copy(), pairs.sink.copy(), pairs.directed.copy()
    inside = np.where(called & (module[source] == module[sink]), module[source], -1)
    for number in np.unique(inside[(inside >= 0) & ~directed]):
        own = np.flatnonzero(inside == number)
        genes, (rows, columns) = np.unique(np.stack([source[own], sink[own]]), return_inverse=True)
        weights = torch.zeros((len(genes), len(genes)), dtype=torch.float32, device=field.device)
        weights[rows, columns] = field.tensor(pairs.weight[own])
        weights = weights + weights.T
        side = sides(weights.square())
        block = weights[~side][:, side]
        if len(own) == 1 or 2 * block.square().sum() < 0.9 * weights.square().sum():
            continue
        axis, here = leading_axes(block.T @ block, 1)[1], field.here[:, genes]
        lean = int(_lean(field, unit(here[:, ~side] @ block @ axis), unit(here[:, side] @ axis)))
        effect = side.cpu().numpy() == (lean > 0)
        backwards = effect[rows] & ~effect[columns]
        if lean and not (backwards & directed[own]).any():
            turned = own[backwards]
            source[turned], sink[turned] = sink[turned], source[turned]
            directed[own] |= effect[rows] != effect[columns]
    return replace(pairs, source=source, sink=sink, directed=directed)
