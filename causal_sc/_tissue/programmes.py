"""Programmes in tissue: proposed and trained on two thirds of it, and confirmed on the rest.

The held-out third lies in four large, unbroken pieces, so a programme must hold in another part of the tissue and not
only in other cells of the same niches.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from causal_sc._geass.programmes import Problem, Trained, train
from causal_sc._geass.seeds import Seed, distinct, find_seeds
from causal_sc._geass.settings import POOLED
from causal_sc._runtime import empty
from causal_sc._stats.regression import orthonormal, partial_out_, standardize, sum_squares
from causal_sc._stats.robust import Spectrum, cross_variance
from causal_sc._stats.testing import chi_sf, fdr_bh

from . import spillover
from .associations import associate
from .cells import BLOCK_VALUES, MIN_RECEIVERS
from .exposure import Given
from .moments import ROUNDING, z_of
from .pairs import Pairs, evaluate

if TYPE_CHECKING:
    from collections.abc import Iterator

    from numpy.typing import NDArray

    from causal_sc._stats.candidates import Candidates

    from .cells import Cells
    from .exposure import Exposure

#: How many programmes to propose under which covariates. The first two are at contact. A strong programme's sinks are
#: a hidden state themselves, and show only while the cell's own states stay in.
N_SEEDS = {Given.STATES: 3, Given.STATES_AROUND: 1, Given.TYPES: 6}
MAX_GENES = 1000
TRAINING_CELLS = 10_000
MIN_TRAINING_CELLS = 400  # in a rarer type, a search among so many genes finds mostly noise
N_PIECES = 12
MIDDLE = 2  # the range at which programmes are sought beyond contact
COLUMNS = {
    "receiver": int,
    "scale": int,
    "given": int,
    "weight": float,
    "se": float,
    "qvalue": float,
    "edge_pvalue": float,
}


class Context(NamedTuple):
    """A range, a receiver, and the covariates under which a programme is sought there."""

    exposure: Exposure
    receiver: int
    given: Given


@dataclass(frozen=True)
class Programmes:
    """One row of ``table`` for each proposed programme, best first, and one of ``members`` for each of its genes.

    ``sinks`` and ``sources`` are the cells' standardised scores f and g. ``gate`` is each gene's open probability.
    """

    table: pd.DataFrame
    members: pd.DataFrame
    sinks: Tensor
    sources: Tensor
    gate: NDArray[np.float32]
    trained: Trained | None
    inputs: tuple[tuple[NDArray[np.intp], Tensor], ...] = ()

    def scored_in(self, exposures: list[Exposure]) -> Programmes:
        """Score other cells with the same networks. ``inputs`` holds each network's genes and their scale."""
        cells = exposures[0].cells
        if self.trained is None or self.table.empty:
            return replace(self, sinks=cells.size.new_zeros((cells.n, 0)), sources=cells.size.new_zeros((cells.n, 0)))
        step = BLOCK_VALUES // (4 * self.trained.network.gates.mu[0].numel())
        parts = [
            self.trained.embed(
                [cells.columns(genes, slice(first, first + step)) * scale for genes, scale in self.inputs]
            )
            for first in range(0, cells.n, step)
        ]
        f, g = map(torch.cat, zip(*parts, strict=True))
        scores = [
            torch.cat(
                _standardized(
                    Context(exposures[0], row.receiver, Given.OWN),
                    g[:, [row.network]] * row.source_sign,
                    f[:, [row.network]] * row.sink_sign,
                ),
                1,
            )
            for row in self.table.itertuples()
        ]
        g, f = torch.stack(scores, 2).unbind(1)
        return replace(self, sinks=f, sources=g)

    @classmethod
    def none(cls, cells: Cells) -> Programmes:
        """Stand in where no network is trained."""
        table = pd.DataFrame({name: np.zeros(0, kind) for name, kind in COLUMNS.items()})
        kinds = {"programme": int, "gene": int, "is_sink": bool, "weight": float}
        members, nobody = (
            pd.DataFrame({name: np.zeros(0, kind) for name, kind in kinds.items()}),
            cells.size.new_zeros((cells.n, 0)),
        )
        return cls(table, members, nobody, nobody, np.zeros(cells.n_genes, np.float32), None)


def held_out(cells: Cells) -> NDArray[np.bool_]:
    """Mark every third of ``N_PIECES`` equal stretches of the curve."""
    return cells.layout.rank * N_PIECES // cells.n % 3 == 1


def find_programmes(
    exposures: list[Exposure], candidates: Candidates, stream: torch.Generator, penalty: float | None
) -> Programmes:
    """Propose, train and test. Programmes are sought at contact and at one middle range."""
    cells, seeds = exposures[0].cells, []
    for given, count in N_SEEDS.items():
        exposure = exposures[min(MIDDLE, len(exposures) - 1) if given == Given.TYPES else 0]
        if (given == Given.TYPES and not exposure.scale) or (
            given == Given.STATES_AROUND and not cells.states.shape[1]
        ):
            continue
        contexts = [Context(exposure, receiver, given) for receiver in cells.receivers]
        # The trend of every gene is pooled once for all receivers.
        pooled = None if exposure.scale else exposure.pooled(cells.residual)
        seeds += distinct((seed for context in contexts for seed in _seeds(context, candidates, pooled)), count)
    if not seeds:
        return Programmes.none(cells)
    scales = [_per_sd(cells, seed) for seed in seeds]
    inputs = [cells.columns(seed.genes) * scale for seed, scale in zip(seeds, scales, strict=True)]
    problems = [_problem(seed, x, candidates) for seed, x in zip(seeds, inputs, strict=True)]
    trained = train(problems, stream, discount=cells.discount, penalty=penalty)
    f, g = trained.embed(inputs)
    gate, rows, members, scores = np.zeros(cells.n_genes, np.float32), [], [], []
    sides = torch.stack(trained.sides(), 1).cpu().numpy()
    for at, (seed, p_open) in enumerate(zip(seeds, trained.network.gates.p_open().cpu().numpy(), strict=True)):
        gate[seed.genes] = p_open[: len(seed.genes)]
        sinks, sources = (seed.genes[side[: len(seed.genes)]] for side in sides[at])
        sinks, sources = sinks[np.isin(sinks, candidates.targets)], sources[np.isin(sources, candidates.sources)]
        if len(sinks) and len(sources):
            row, genes, score = _confirm(seed.context, sources, sinks, g[:, [at]], f[:, [at]])
            rows.append({**row, "network": at})
            members.append(genes)
            scores.append(score)
    if not rows:
        return replace(Programmes.none(cells), gate=gate, trained=trained)
    table = pd.DataFrame(rows).sort_values("pvalue", kind="stable")
    table["qvalue"] = fdr_bh(table.pop("pvalue").to_numpy(), len(seeds))
    genes = pd.concat(
        [members[at].assign(programme=number) for number, at in enumerate(table.index)], ignore_index=True
    )
    g, f = torch.stack([scores[at] for at in table.index], 2).unbind(1)
    # A gene behind a shut gate has no weight, and need not be read again: any other can take its place.
    read = (np.where(kept.any(0)[: len(s.genes)], s.genes, s.genes[0]) for s, kept in zip(seeds, sides, strict=True))
    return Programmes(table.reset_index(drop=True), genes, f, g, gate, trained, tuple(zip(read, scales, strict=True)))


def _training_rows(context: Context) -> Tensor:
    """Give positions within the receiver's rows, along the curve. Many cells are thinned in runs."""
    cells = context.exposure.cells
    rows = cells.rows_of(context.receiver)
    by_place = cells.curve_order(context.receiver) is not None
    order = np.argsort(cells.layout.rank) if by_place else np.arange(rows.stop - rows.start)
    order = order[~held_out(cells)[rows][order]]
    return cells.tensor(order[np.arange(len(order)) * 32 % max(len(order), 1) < TRAINING_CELLS])


def exposed(context: Context, x: Tensor, pooled: Tensor | None = None) -> Tensor:
    """Give the receivers' exposure to ``x`` as the test of an edge (at contact) or of an association sees it."""
    exposure, receiver, _ = context
    rows = exposure.cells.rows_of(receiver)
    mean = exposure.mean(x, rows)
    if exposure.scale:
        return exposure.adjust_(exposure.beyond_contact(x, mean, rows), receiver, context.given)
    trend = exposure.spread(exposure.pooled(x) if pooled is None else pooled, rows)
    return partial_out_(*(exposure.adjust_(v, receiver, context.given) for v in (mean, trend)))


def _seeds(context: Context, candidates: Candidates, pooled: Tensor | None) -> Iterator[Seed[Context]]:
    cells, rows, used = (
        context.exposure.cells,
        context.exposure.cells.rows_of(context.receiver),
        _training_rows(context),
    )
    if len(used) < (MIN_RECEIVERS // 4 if context.receiver == POOLED else MIN_TRAINING_CELLS):
        return
    genes = np.union1d(candidates.sources, candidates.targets)
    if len(genes) > MAX_GENES:
        spread = sum_squares(cells.residual[rows][used]).cpu().numpy()[genes]
        genes = np.sort(genes[np.argsort(-spread, kind="stable")[:MAX_GENES]])
    x, y = empty((2, len(used), len(genes)), cells.residual)
    for run in cells.blocks(np.arange(len(genes)), context.receiver):
        own, at = genes[run], slice(run[0], run[-1] + 1)
        trend = None if pooled is None else pooled[:, cells.positions(own)]
        x[:, at] = exposed(context, cells.block(own), trend).index_select(0, used)
        y[:, at] = context.exposure.adjust(cells.columns(own, rows), *context[1:]).index_select(0, used)
    product, gram = x.T @ y, y.T @ y
    if not context.exposure.scale and cells.discount:
        spilled = 2 * spillover.MAX_RATE / context.exposure.n_neighbours * gram
        product = product.sign() * (product.abs() - (product.sign() * spilled).clamp_min(0)).clamp_min(0)
    z = z_of(product, cross_variance(Spectrum.of(x), Spectrum.of(y))) * cells.tensor(candidates.mask(genes, genes))
    yield from find_seeds(z, _coexpression(y, gram, standardize(cells.states[rows][used])), genes, context)


def _coexpression(y: Tensor, gram: Tensor, states: Tensor) -> Tensor:
    """Give ``sqrt(n) r`` of each hidden state with the genes, then of each gene with the others given the states."""
    n, explained = len(y), orthonormal(states).T @ y
    scatter = gram - n * torch.outer(y.mean(0), y.mean(0))
    rest = scatter - explained.T @ explained
    floor = ROUNDING * gram.diagonal() + 1e-12 * n
    of_all, of_rest = (part.diagonal().rsqrt().masked_fill_(part.diagonal() <= floor, 0) for part in (scatter, rest))
    return torch.cat([states.T @ y * of_all, rest * torch.outer(of_rest, of_rest) * n**0.5])


def _per_sd(cells: Cells, seed: Seed[Context]) -> Tensor:
    """Give the factors that standardise the sources over all cells, and the sinks over the receivers."""
    spread = [
        cells.columns(seed.sources).std(0),
        cells.columns(seed.sinks, cells.rows_of(seed.context.receiver)).std(0),
    ]
    return 1 / torch.cat(spread).clamp_min(1e-6)


def _problem(seed: Seed[Context], x: Tensor, candidates: Candidates) -> Problem:
    cells, used = seed.context.exposure.cells, _training_rows(seed.context)
    exposure = exposed(seed.context, x)[used] * cells.tensor(np.isin(seed.genes, candidates.sources))
    here, is_sink = x[cells.rows_of(seed.context.receiver)][used], np.arange(len(seed.genes)) >= len(seed.sources)
    return Problem(here, exposure, cells.tensor(seed.weights), cells.tensor(is_sink))


def _standardized(context: Context, g: Tensor, f: Tensor) -> tuple[Tensor, Tensor]:
    """Adjust the scores, and give g unit variance in all cells and f in the receivers."""
    g, f = (context.exposure.adjust(score, POOLED, Given.OWN) for score in (g, f))
    return standardize(g, 1e-9), f / f[context.exposure.cells.rows_of(context.receiver)].std().clamp_min(1e-9)


def _confirm(
    context: Context, sources: NDArray[np.intp], sinks: NDArray[np.intp], g: Tensor, f: Tensor
) -> tuple[dict[str, Any], pd.DataFrame, Tensor]:
    """Test a trained programme on the held-out cells, and each of its genes against the other side's score."""
    exposure, receiver, _ = context
    cells, rows = exposure.cells, exposure.cells.rows_of(receiver)
    g, f = _standardized(context, g, f)
    loadings = torch.cat([standardize(cells.columns(sources), 1e-9).T @ g / cells.n, _loadings(cells, sinks, f, rows)])[
        :, 0
    ]
    # Most sinks rise with f, and f rises with g in the training cells.
    up, unseen = 1 if loadings[len(sources) :].sum() >= 0 else -1, cells.tensor(held_out(cells)[:, None])
    f, seen = up * f, exposed(context, g)
    along = 1 if (seen * (f * ~unseen)[rows]).sum() >= 0 else -1
    g, loadings = (
        along * g,
        loadings * cells.tensor(np.repeat(np.array([along, up], np.float32), [len(sources), len(sinks)])),
    )

    pairs, dilution = Pairs.of_scores(cells, g, f * unseen), float(unseen[rows].float().mean().clamp_min(1e-9)) ** 0.5
    edge = evaluate(exposure, receiver, pairs)
    weight, se, z = edge.weight[0], edge.se[0], min(edge.z[0], edge.check[0])
    edge_pvalue = chi_sf(z) if weight > 0 or edge.curved[0] else 1.0
    if exposure.scale:
        found = associate(exposure, receiver, g, pairs.sink[rows])
        weight, se, z = float(found.weight), float(found.se), float(found.z * (found.weight > 0))
    row = {
        "receiver": receiver, "scale": exposure.scale, "given": int(context.given),
        "weight": weight / dilution, "se": se / dilution,
        "pvalue": float((chi_sf(z) / 2 if z else 1) if exposure.scale else edge_pvalue),  # one-sided
        "edge_pvalue": float(edge_pvalue),
        "source_sign": along, "sink_sign": up,
    }  # fmt: skip
    genes = np.concatenate([sources, sinks])
    members = pd.DataFrame({"gene": genes, "is_sink": np.isin(genes, sinks), "weight": loadings.cpu().numpy()})
    return row, members, torch.cat([g, f], 1)


def _loadings(cells: Cells, genes: NDArray[np.intp], score: Tensor, rows: slice) -> Tensor:
    return standardize(cells.columns(genes, rows), 1e-9).T @ score[rows] / len(score[rows])
