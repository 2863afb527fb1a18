"""Tell a regulator with many targets from a hidden factor.

The noise of such a hub moves all of its targets together, just as a hidden factor does. So a factor takes its
place early in the fit, no single edge can win it back, and the genes above the hub seem to act on its targets
directly. Here the sparsest directions among the factors are tried as whole rows of the network.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.functional import normalize, softshrink

if TYPE_CHECKING:
    from causal_sc._nodags.search import Search
    from causal_sc._nodags.soft import SoftLikelihood

_LOCAL = 0.07  # a direction that moves a smaller share of the genes is taken for a hub without a trial
_FOLLOWED = 3.5  # as is one along which the gene's own perturbation moves the others by this z value, over its lead
_EDGE_PRICE, _LOADING_PRICE = 3.0, 1.3  # in log-likelihood
_LEAD = 0.75  # the least that a hub moves, relative to the gene that moves most
_SHOCK = 0.3  # in log-likelihood a cell and hub: a move that loses more at once is undone
_TRIAL_ROUNDS = 5


@dataclass(frozen=True)
class _Directions:
    """For each gene, the sparse direction of unexplained variation that is nearest to it."""

    rows: Tensor  # genes x genes, of unit length
    lead: Tensor  # the gene's own loading over the largest: a hub moves more than any of its targets
    variance: Tensor  # that it gives the gene itself


def free_clear_hubs(search: Search[SoftLikelihood]) -> Search[SoftLikelihood]:
    """Turn into hubs all the factors that move only a few genes, or that a perturbation moves."""
    if not search.likelihood.n_factors:
        return search
    found, likelihood, point = _directions(search), search.likelihood, search.point
    others = normalize(found.rows - found.rows.diagonal().diag()) * found.rows.diagonal().sign()[:, None]
    noise = (others @ point.scatter * others).sum(1) / likelihood.count
    followed = (likelihood.unexplained(point) * others).sum(1) / noise.clamp(min=1e-12).sqrt()
    local = (found.rows.abs() > len(others) ** -0.5).to(noise).mean(1) < _LOCAL
    hubs = (((found.lead >= 1) & local) | ((found.lead > _LEAD) & (found.lead * followed > _FOLLOWED))).nonzero()[:, 0]
    hubs = hubs[(followed + found.lead)[hubs].argsort(descending=True)]
    repeats = (found.rows[hubs] @ found.rows[hubs].T).abs().tril(-1).gt(0.5).any(1)
    if not len(hubs):
        return search
    trial = search.fork()
    _promote(trial, found, hubs[~repeats])
    return trial if trial.point.loss - point.loss < _SHOCK * likelihood.count * int((~repeats).sum()) else search


def try_hubs(search: Search[SoftLikelihood], n_trials: int) -> Search[SoftLikelihood]:
    """Try unperturbed genes as hubs one at a time, keeping each that explains the data more cheaply."""
    untried = ~search.likelihood.targeted
    for _ in range(n_trials):
        if not search.likelihood.n_factors:
            break
        found = _directions(search)
        merit = found.lead / found.rows.abs().sum(1) ** 2
        merit, hub = merit.where(untried & (found.lead > _LEAD), -1).max(0, keepdim=True)
        if merit < 0:
            break
        untried[hub] = False
        trial = search.fork()
        _promote(trial, found, hub)
        trial.run(_TRIAL_ROUNDS, at_least=3)
        search = min(search, trial, key=_price)
    return search


def _price(search: Search[SoftLikelihood]) -> float:
    loss, n_edges = search.history[-1]
    return loss + _EDGE_PRICE * n_edges + _LOADING_PRICE * search.likelihood.n_factors * len(search.allowed)


def _directions(search: Search[SoftLikelihood]) -> _Directions:
    likelihood, point = search.likelihood, search.point
    loadings = point.loadings(likelihood.n_factors)
    # Undoing the network turns what a factor does to expression into the push that it gives each gene.
    basis, sizes = torch.linalg.qr((loadings - loadings @ point.weights).T)
    mix = normalize(basis)
    for _ in range(10):
        mix = normalize(softshrink(mix @ basis.T, 0.8 / len(basis) ** 0.5) @ basis)
    rows = mix @ basis.T
    moves = (rows * likelihood.unit).abs()
    # A perturbed gene yields to an unperturbed one that leads, since it may be only that hub's regulator.
    eligible = ~likelihood.targeted | likelihood.targeted[moves.argmax(1)]
    return _Directions(
        rows=rows,
        lead=(moves.diagonal() / moves.amax(1)).nan_to_num(0) * eligible,
        variance=rows.diagonal() ** 2 / (mix @ torch.linalg.pinv(sizes).T).square().sum(1).clamp(min=1e-12),
    )


def _promote(search: Search[SoftLikelihood], found: _Directions, hubs: Tensor) -> None:
    """Give each hub its direction as edges, route its regulators' edges through it, and drop its factor."""
    weights, rows, real = search.point.weights, found.rows[hubs], search.odds > 0
    clear = rows.abs() > (0.1 * rows.abs().amax(1, keepdim=True)).clamp(min=0.9 / len(real) ** 0.5)
    gained = torch.where(clear & search.allowed[hubs], rows / found.rows[hubs, hubs, None], 0)
    weights = (weights - (weights * real)[:, hubs] @ gained * search.allowed).index_add(0, hubs, gained)
    nuisance = search.point.nuisance.view(4, -1).clone()
    # While a gene has next to no targets, its intrinsic noise cannot be told from measurement noise.
    idle = nuisance[2, hubs].clamp(min=0) * (real[hubs].sum(1) < 3)
    nuisance[0, hubs] += idle
    nuisance[2, hubs] += found.variance[hubs] - idle
    search.likelihood.drop_factors(len(hubs))
    search.jump(weights, nuisance.flatten())
