"""Finding the hidden cell states that many genes share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from scipy import special
from torch import Tensor

from causal_sc._stats.regression import eigen, leading_axes, orthonormal, residualize, standardize

from .algebra import curves, runs
from .calibration import null_variance

if TYPE_CHECKING:
    from .neighbours import Neighbours

MAX_FACTORS = 30
CELLS_PER_FACTOR = 30
BROAD_GENES = 8  # a factor carried by fewer genes may be an interaction, so it stays in the data
PROGRAMME_GENES = 25  # a response may move this many genes, or a quarter of all
MARKER_LEAK = 0.25  # share of a marker's loading that its own part can still show across an edge
RESPONSIVE = 0.15  # multiple correlation with single genes in the neighbours that makes a factor a response


@dataclass(frozen=True)
class Confounders:
    """What describes a cell besides its interactions: ``known`` columns, and hidden ``factors`` (cells by k).

    ``factors @ loadings`` is what to subtract from the genes.
    """

    known: Tensor
    factors: Tensor
    loadings: Tensor

    @classmethod
    def estimate(cls, x: Tensor, known: Tensor, neighbours: Neighbours) -> Confounders:
        """Find the broad principal components that ``known`` leaves in ``x``. Along a flow, keep all of them."""
        (n, p), basis = x.shape, orthonormal(known)
        rest = torch.cat([standardize(residualize(x[:, genes], basis)) for genes in runs(x)], 1)
        values, vectors = leading_axes(rest.T @ rest / n, max(min(MAX_FACTORS, n // CELLS_PER_FACTOR), 1))
        if neighbours.kind == "flow":
            return cls(known, standardize(rest @ vectors), vectors.T * 0)
        noise_edge = 1.05 * (1 + (p / n) ** 0.5) ** 2
        broad = _carriers(vectors) >= min(BROAD_GENES, max(p / 5, 4))
        factors = standardize(rest @ vectors[:, broad & (values > noise_edge)])
        if factors.shape[1]:
            factors = _without_responses(factors, rest, neighbours)
        loadings = factors.T @ rest / n
        values, turn = eigen(loadings @ loadings.T)
        # A factor is shrunk, not projected out: a module's sinks form a weak factor, and must stay visible.
        return cls(known, factors @ turn, (1 - 1 / values.clamp_min(1))[:, None] * (turn.T @ loadings))

    def of(self, genes: Tensor) -> Confounders:
        """Keep the loadings of these genes."""
        return Confounders(self.known, self.factors, self.loadings[:, genes])


def _carriers(loadings: Tensor) -> Tensor:
    """Count the genes that in effect carry each column."""
    return loadings.square().sum(0).square() / loadings.pow(4).sum(0)


def _without_responses(factors: Tensor, x: Tensor, neighbours: Neighbours) -> Tensor:
    """Take out of ``factors`` the part that answers to single genes in the neighbours.

    That part is a programme which those genes switch on, and no confounder. Only what is a gene's own counts,
    since a marker of a factor would predict the factor anyway.
    """
    (n, k), found, exposures = factors.shape, [], []
    noise = (float(special.chdtri(k, 0.025 / x.shape[1] / neighbours.n_lags)) * null_variance(n)) ** 0.5
    for genes in runs(x):
        loadings = x[:, genes].T @ factors / n
        own = standardize(x[:, genes] - factors @ loadings.T)
        # What is left of a sparse marker still traces its factor along a curve, and best in the cell itself.
        marks = torch.stack([MARKER_LEAK * loadings, standardize(curves(own)[1]).T @ factors / n])
        # A sink echoes its neighbours' states, and so foretells them. Cells that share neighbours give it away.
        echo = 2 * (neighbours.near(own).square().mean(0) - 1 / neighbours.degree).clamp_min(0)
        for lag in range(neighbours.n_lags):
            for curve in curves(standardize(neighbours.gather(own, lag + 1))):
                r = standardize(curve).T @ factors / n
                size = r.norm(dim=1)
                clear = size - (r * marks).sum(2).abs().amax(0) / size.clamp_min(1e-9) > noise + echo
                found.append(r[clear])
                exposures.append(curve[:, clear])
    r = torch.cat(found)
    explained, mixes = eigen(r.T @ r)
    factors = factors @ mixes
    # Cell types move more genes than a response does.
    responsive = (explained >= RESPONSIVE**2) & (_carriers(x.T @ factors / n) <= max(x.shape[1] / 4, PROGRAMME_GENES))
    factors[:, responsive] = residualize(factors[:, responsive], orthonormal(standardize(torch.cat(exposures, 1))))
    return orthonormal(factors) * n**0.5
