"""Each target's production, regressed on its candidate regulators: all are weighed, and the best few are tested."""

from __future__ import annotations

from functools import reduce
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from causal_sc._runtime import block_values
from causal_sc._stats.regression import partial_out_, standardize, standardize_
from causal_sc._stats.testing import FOLLOW_UP_Q

from .parents import Parents
from .states import bend
from .terms import N_HALVES, N_RUNS, Shortlist, Tests, regress

if TYPE_CHECKING:
    from .block import Block
    from .rates import Rates
    from .states import States, Trim

N_SWEEPS = 3
N_CANDIDATES = 5
N_GATES = 3
PROMISING_Z = 3.0
CREDIBLE = 0.1  # the probability from which a candidate is always in the regression
BEND_SHARE = 0.2
MAX_NOISE = 2 / 3  # without any part of its own, a regulator could not be told from the state
N_PROBES = 32


def regulators(
    rates: Rates, trim: Trim, block: Block, log_odds: Tensor | None, rng: np.random.Generator
) -> tuple[Tensor, pd.DataFrame]:
    """Give a signed ranking as sources by targets, and the table of tests. Both number the genes within those.

    ``log_odds`` is as for ``Parents``. Only targets that change are tested.
    """
    on_track, states, (_, sources, targets, allowed) = rates.source == "track", rates.states, block
    x = trim(torch.cat([shape for level in rates.lags for shape in _shapes(rates, states, level, sources)], 1))
    own = standardize(trim(rates.level[:, targets])) if on_track else None
    parents, residual, n_cells = _fit_single_effects(
        x, trim.columns_(rates.production[:, targets]), own, allowed.T, log_odds
    )
    picked = parents.probability.topk(min(N_CANDIDATES, len(sources))).indices
    usable = forced = parents.probability.gather(1, picked) > CREDIBLE
    promising = forced.any(1) & torch.as_tensor(rates.at_rest <= FOLLOW_UP_Q, device=x.device)[targets]
    if on_track:  # values may have either sign, so a regulator may have no effect but to scale that of the others
        partners = torch.cat([sources[picked], targets[:, None]], 1).T
        scans = (standardize(rates.level[:, genes] * residual).T @ x[:, : len(sources)] for genes in partners)
        gating = reduce(torch.maximum, map(torch.abs, scans)) * allowed.T
        promising |= gating.amax(1) > PROMISING_Z * len(x) ** 0.5
        size, gates = gating.scatter_(1, picked, 0).topk(min(N_GATES, len(sources)))
        picked, usable = torch.cat([picked, gates], 1), torch.cat([allowed.T.gather(1, picked), size > 0], 1)
        forced = pad(forced, (0, gates.shape[1]))
    del x, residual
    line = parents.effect().unflatten(1, (-1, len(sources))).abs().argmax(1).gather(1, picked) // 2 * 2
    at = torch.nonzero(promising)[:, 0]
    forced, usable = (pad(marks[at], (0, 1), value=on_track) for marks in (forced, usable))
    shortlist = Shortlist(pad(line[at], (0, 1)), forced, usable, n_cells[at])
    genes = torch.cat([sources[picked], targets[:, None]], 1)[at]
    trim = states.removal(rates.lags) if on_track and trim.dof else trim
    tests = _tested(rates, genes, shortlist, trim, rng)
    rows, columns = torch.nonzero(tests.n_terms[:, :-1]).T
    found = {"source": picked[at][rows, columns], "target": at[rows]}
    found["probability"] = parents.probability[found["target"], found["source"]]
    found |= {name: values[rows, columns] for name, values in tests._asdict().items()}
    return parents.ranking().T, pd.DataFrame({name: values.cpu().numpy() for name, values in found.items()})


def _fit_single_effects(
    x: Tensor, y: Tensor, own: Tensor | None, allowed: Tensor, log_odds: Tensor | None
) -> tuple[Parents, Tensor, Tensor]:
    """Fit as if cells were independent, then with the effective numbers that the residuals show. Also give both.

    ``y`` is overwritten with the residuals.
    """
    n, n_sources = len(x), allowed.shape[1]
    lags = range(1, x.shape[1] // n_sources // 2 + 1)
    shapes = x.new_tensor([share / lag for lag in lags for share in (1, BEND_SHARE)])
    y = standardize_(y if own is None else partial_out_(y, own))
    moments = x.T @ x / n, y.T @ x / n, None if own is None else own.T @ x / n
    parents, n_cells = Parents(*moments, allowed, shapes / shapes.sum(), log_odds), torch.full_like(y[:1].T, n)
    residual, removed = y, torch.zeros_like(moments[1])
    for _ in range(2):
        for _ in range(N_SWEEPS):
            parents.sweep(n_cells)
        effect = parents.effect()
        residual, removed = residual.addmm_(x, removed.sub_(effect).T), effect
        residual = residual if own is None else partial_out_(residual, own)
        n_cells = n / _design_effect(x[:, :n_sources], residual)[:, None]
    return parents, residual, n_cells


def _shapes(rates: Rates, states: States, level: Tensor, sources: Tensor) -> tuple[Tensor, Tensor]:
    """Give the regulators' lines and bends. A line is the level that its counts suggest (Carroll et al. 2006).

    That is ``s + (1 - noise / var(x - s)) (x - s)``, where s is what the cell's state predicts of x.
    """
    x = level[:, sources]
    own = x - states.expected(level, sources)
    noise = (rates.noise[sources] / own.square().mean(0).clamp_min(1e-6)).clamp_max(MAX_NOISE)
    return torch.addcmul(x, own, noise, value=-1), bend(x)


def _design_effect(x: Tensor, residual: Tensor) -> Tensor:
    """Say by what factor dependence between cells, and unequal variances, raise each target's variance (Kish 1965).

    It is ``sum over runs of (x'e)^2 / e'e``, averaged over ``N_PROBES`` standardised sources, and at least 1.
    """
    x = standardize(x[:, :: -(-x.shape[1] // N_PROBES)])
    size = len(x) // min(N_RUNS, len(x))
    x, residual = (v[: len(x) // size * size].unflatten(0, (-1, size)) for v in (x, residual))
    total = (x.mT @ residual).square().sum(0).mean(0)
    return (total / residual.flatten(0, 1).norm(dim=0).square().clamp_min(1e-12)).clamp_min(1)


def _tested(rates: Rates, genes: Tensor, shortlist: Shortlist, trim: Trim, rng: np.random.Generator) -> Tests:
    """Run the tests in blocks of targets. A row of ``genes`` holds a target's candidates, and last itself."""
    y, change = (trim(values[:, genes[:, -1]]).T for values in (rates.production, rates.change))
    n, (distinct, genes) = len(rates.level), genes.unique(return_inverse=True)
    lines = [level[:, distinct] for level in rates.lags]
    blocks = torch.stack([shape.T for x in lines for shape in (x, bend(x))], 1)
    halves = y.new_tensor(rng.permuted(np.tile(np.arange(N_RUNS)[:, None] % 2, N_HALVES), axis=0))
    step = max(block_values(y.device) // (n * genes.shape[1] * (blocks.shape[1] + genes.shape[1] // 2)), 1)
    parts = [
        regress(y[at], change[at], blocks[genes[at]], Shortlist(*(part[at] for part in shortlist)), trim, halves)
        for at in (slice(first, first + step) for first in range(0, max(len(y), 1), step))
    ]
    return Tests(*map(torch.cat, zip(*parts, strict=True)))
