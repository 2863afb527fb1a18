"""Associations: a sink varies with a gene or a cell type nearby. A shared niche may be the cause.

Two null hypotheses must both be rejected, with the same sign, so a pair's p-value is the larger of two (an
intersection-union test; Berger 1982):

- *chance*: the two spatial patterns are unrelated. The sink is set against the mean over the range, with errors that
  allow for spatial correlation.
- *spill-over and neighbouring types*: they are all that joins the cells. For a gene, the sink is set against the cells
  in range that do not touch it, given the neighbours' types. For a cell type, the most that it could spill is
  subtracted. Cells are then independent, and the errors allow only for unequal variances.

Two further checks must pass at ``CHECK_LEVEL``. The second test must survive errors that allow for spatial correlation.
And the effect must recur across ``N_REGIONS`` regions, by a t-test of their sums. A region takes the same part of every
slide, since sections of one organ repeat a chance alignment of two patterns.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import special
from torch import Tensor

from causal_sc._stats.robust import cross_variance
from causal_sc._stats.testing import critical_z

from . import spillover
from .cells import POOLED, take_columns
from .exposure import Given
from .moments import floored, passing, spectrum, z_of

if TYPE_CHECKING:
    from collections.abc import Iterator

    from numpy.typing import NDArray

    from .cells import Cells
    from .exposure import Exposure
    from .moments import Sinks

N_REGIONS = 16
CHECK_LEVEL = 0.01


class Associations(NamedTuple):
    """Sources by sinks: the correlation, its standard error, the smaller z of the two tests, and the checks."""

    weight: Tensor
    se: Tensor
    z: Tensor
    checked: Tensor


def associate(
    exposure: Exposure, receiver: int, source: Tensor, mean: Tensor, sinks: Tensor, spilled: Tensor | None = None
) -> Associations:
    """Test each ``source`` against each of ``sinks``. ``mean`` and ``sinks`` have the receiver's rows only.

    For cell types, ``spilled`` bounds what they add to the sinks.
    """
    cells, rows = exposure.cells, exposure.cells.rows_of(receiver)
    x, squares = exposure.adjust_all(mean, receiver, Given.OWN), sinks.square()
    product, scale = x.T @ sinks, torch.outer(x.square().sum(0), squares.sum(0))
    of_sinks, sign = spectrum(cells, sinks, receiver), product.sign()
    variance = correlated = floored(cross_variance(spectrum(cells, x, receiver), of_sinks), scale)
    recurs = _recurs(cells, receiver, x, sinks, product)
    if spilled is None:
        x = exposure.adjust_all(exposure.beyond_contact(source, mean, rows), receiver, Given.TYPES)
        beyond, correlated = sign * (x.T @ sinks), cross_variance(spectrum(cells, x, receiver), of_sinks)
    else:
        beyond = product.abs() - (sign * (x.T @ spilled)).clamp_min(0) * cells.adjust
    z = torch.minimum(z_of(product, variance).abs(), z_of(beyond, _independent(x, squares)).clamp_min(0))
    checked = recurs & (z_of(beyond, correlated) > float(critical_z(CHECK_LEVEL)))
    return Associations(z_of(product, scale), z_of(variance.sqrt(), scale), z, checked)


def _independent(x: Tensor, squares: Tensor) -> Tensor:
    """Give the variance of ``x'y`` for independent cells of unequal variance, from the ``squares`` of y."""
    x = x.square()
    scale = torch.outer(x.sum(0), squares.sum(0))
    return floored(torch.maximum(x.T @ squares, scale / len(x)), scale)


def _recurs(cells: Cells, receiver: int, x: Tensor, y: Tensor, product: Tensor) -> Tensor:
    """Test ``product = x'y`` against the spread of its sums over regions."""
    rows = cells.rows_of(receiver)
    by_piece = pd.Series(cells.layout.rank[rows]).groupby(cells.layout.piece[rows])
    region = ((by_piece.rank() - 0.5) * N_REGIONS // by_piece.transform("size")).to_numpy()
    spread = torch.zeros_like(product)
    for number in range(N_REGIONS):
        inside = cells.tensor(np.flatnonzero(region == number))
        spread += torch.addmm(product, x[inside].T, y[inside], beta=-1 / N_REGIONS).square_()
    t = z_of(product.abs(), spread * (N_REGIONS / (N_REGIONS - 1)))
    return t > float(special.stdtrit(N_REGIONS - 1, 1 - CHECK_LEVEL / 2))


def scan(
    exposure: Exposure, sinks: Sinks, sources: NDArray[np.intp], mean: Tensor, allowed: Tensor, threshold: float
) -> Iterator[pd.DataFrame]:
    """List the pairs of a block of genes, or of cell types, whose z passes ``threshold``."""
    cells = exposure.cells
    are_types = sources[0] >= cells.residual.shape[1]
    for receiver, screened in sinks.screen(exposure, Given.OWN, exposure.adjust_all(mean, POOLED, Given.OWN)):
        (own, columns), rows = passing(screened * allowed, threshold), cells.rows_of(receiver)
        at = cells.tensor(own)
        source, seen = cells.columns(sources[own]), take_columns(mean[rows], at)
        for run in cells.blocks(columns):
            targets = sinks.genes[run]
            spilled = spillover.from_types(cells, targets, receiver) if are_types else None
            found = associate(exposure, receiver, source, seen, cells.columns(targets, rows), spilled)
            i, j = torch.nonzero(found.z * found.checked * allowed[at][:, cells.tensor(run)] > threshold).T
            yield pd.DataFrame({
                "source": sources[own][i.cpu().numpy()], "target": targets[j.cpu().numpy()],
                "receiver": receiver, "scale": exposure.scale,
                **{name: getattr(found, name)[i, j].cpu().numpy() for name in ("weight", "se", "z")},
            })  # fmt: skip
