"""One pass over all candidate pairs at every range: associations, and the pairs that deserve the test of an edge."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from causal_sc._runtime import progress
from causal_sc._stats.curves import bump
from causal_sc._stats.regression import partial_out, standardize
from causal_sc._stats.robust import cross_variance
from causal_sc._stats.tables import stacked
from causal_sc._stats.testing import critical_z, under_dependence

from . import associations
from .cells import take_columns
from .exposure import Given
from .moments import Sinks, floored, passing, spectrum, z_of
from .samples import unlike_between_samples

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from numpy.typing import NDArray

    from causal_sc._stats.candidates import Candidates

    from .cells import Cells
    from .exposure import Exposure

#: How many pairs pass a screen by chance. They set its threshold, below that of any call at any usual ``fdr``.
CHANCE_ASSOCIATIONS, CHANCE_EDGES = 100, 30
KEYS = ["source", "target", "receiver", "scale"]


@dataclass(frozen=True)
class Family:
    """How many tests of each kind a scan makes."""

    edges: int
    genes: int
    cell_types: int

    @classmethod
    def of(cls, cells: Cells, candidates: Candidates) -> Family:
        """Count pairs times receivers times ranges. Associations are not tested at contact."""
        n_scales, n_receivers = len(cells.kernels), len(cells.receivers)
        by_type = len(candidates.cell_types) * len(candidates.targets)
        pairs, beyond_contact = candidates.n_pairs * n_receivers, n_scales - 1
        return cls(pairs * n_scales, pairs * beyond_contact, by_type * n_receivers * beyond_contact)

    def corrections(self) -> dict[str, float]:
        """Give the factor by which the best p-value of each claim is raised."""
        counts = {"edge": self.edges, "association": self.genes or self.cell_types}
        return {claim: under_dependence(max(count, 1)) for claim, count in counts.items()}


@dataclass(frozen=True)
class Scan:
    """Tables keyed by ``KEYS``. ``score`` holds each source's and target's largest z in the screen for edges."""

    associations: pd.DataFrame
    hopeful: pd.DataFrame
    uneven: pd.DataFrame
    score: NDArray[np.float32]


def scan(exposures: list[Exposure], candidates: Candidates) -> Scan:
    """Scan a block of sources at a time, so that no array holds cells by pairs."""
    cells = exposures[0].cells
    sinks, family, blocks = (
        Sinks(cells, candidates.targets),
        Family.of(cells, candidates),
        cells.blocks(candidates.sources),
    )
    found, hopeful, uneven = (list[pd.DataFrame]() for _ in range(3))
    scores = []
    with progress(len(blocks) * len(exposures), "GEASS pairs") as bar:
        for sources in blocks:
            source, allowed = cells.columns(sources).contiguous(), cells.tensor(candidates.mask(sources, sinks.genes))
            sent = cells.level(sources)
            scores.append(source.new_zeros(allowed.shape))
            for exposure in exposures:
                mean = exposure.mean(source)
                if exposure.scale:
                    threshold = _threshold(CHANCE_ASSOCIATIONS, family.genes)
                    found += associations.scan(exposure, sinks, sources, mean, allowed, threshold)
                region, threshold = exposure.region(source), _threshold(CHANCE_EDGES, family.edges)
                # A response that moves many genes is lost with the cell's own states, and shows as a line.
                for given, seen in {Given.STATES: exposure.mean(sent), Given.STATES_AROUND: None}.items():
                    curves = _local_curves(exposure, given, mean, region, seen)
                    hopeful += _screen_edges(exposure, given, sinks, sources, curves, allowed, threshold, scores[-1])
                uneven += unlike_between_samples(exposure, sinks, sources, curves[0], allowed)
                bar.update()
    types, threshold = (
        cells.residual.shape[1] + candidates.cell_types,
        _threshold(CHANCE_ASSOCIATIONS, family.cell_types),
    )
    for exposure in exposures[1:] if len(types) else ():
        allowed = torch.ones((len(types), len(sinks.genes)), dtype=torch.bool, device=cells.device)
        found += associations.scan(exposure, sinks, types, exposure.mean(cells.columns(types)), allowed, threshold)
    score = torch.cat(scores).cpu().numpy() if scores else np.zeros((0, len(sinks.genes)), np.float32)
    return Scan(
        joined(found, "weight", "se", "z"), joined(hopeful, "z").drop_duplicates(KEYS), joined(uneven, "z"), score
    )


def joined(tables: Iterable[pd.DataFrame], *values: str) -> pd.DataFrame:
    """Stack tables of pairs, the largest z first. There may be none."""
    empty = pd.DataFrame({**dict.fromkeys(KEYS, np.zeros(0, np.intp)), **dict.fromkeys(values, np.zeros(0))})
    table = stacked([empty, *tables])
    return table.sort_values("z", ascending=False, kind="stable", ignore_index=True)


def _threshold(n_by_chance: int, n_tests: int) -> float:
    return float(critical_z(min(n_by_chance / max(n_tests, 1), 0.2)))


def _local_curves(exposure: Exposure, given: Given, mean: Tensor, region: Tensor, seen: Tensor | None) -> Tensor:
    """Give a line in each ``mean`` and a bump in what is ``seen``, without covariates or the trend of the region."""
    curves = mean.new_empty((1 if seen is None else 2, *mean.shape))
    for stratum in exposure.cells.strata:
        rows = stratum.rows
        curves[0, rows] = line = partial_out(*(exposure.adjust(x[rows], stratum, given) for x in (mean, region)))
        if seen is not None:
            curves[1, rows] = partial_out(exposure.adjust(bump(standardize(seen[rows], 1e-6)), stratum, given), line)
    return curves


def _screen_edges(
    exposure: Exposure,
    given: Given,
    sinks: Sinks,
    sources: NDArray[np.intp],
    curves: Tensor,
    allowed: Tensor,
    threshold: float,
    score: Tensor,
) -> Iterator[pd.DataFrame]:
    """List the pairs whose line and bump together pass ``threshold``, and raise ``score`` to each pair's z."""
    cells = exposure.cells
    for screened in zip(*(sinks.screen(exposure, given, x) for x in curves), strict=True):
        receiver = screened[0][0]
        z, rows = _length(part for _, part in screened).mul_(allowed), cells.rows_of(receiver)
        own, columns = passing(z, threshold)
        at = cells.tensor(own)
        exposed = [take_columns(x[rows], at) for x in curves]
        spectra = [spectrum(cells, x, receiver) for x in exposed] if len(own) else []
        for run in cells.blocks(columns):
            y = exposure.adjust_all(cells.columns(sinks.genes[run], rows), receiver, given)
            place = at[:, None], cells.tensor(run)
            of_sinks, squares = spectrum(cells, y, receiver), y.square().sum(0)
            robust = (
                z_of(x.T @ y, floored(cross_variance(of_x, of_sinks), torch.outer(x.square().sum(0), squares)))
                for x, of_x in zip(exposed, spectra, strict=True)
            )
            z[place] = torch.minimum(z[place], _length(robust))
        torch.maximum(score, z, out=score)
        i, j = torch.nonzero(z > threshold).T
        yield pd.DataFrame({
            "source": sources[i.cpu().numpy()], "target": sinks.genes[j.cpu().numpy()],
            "receiver": receiver, "scale": exposure.scale, "z": z[i, j].cpu().numpy(),
        })  # fmt: skip


def _length(parts: Iterable[Tensor]) -> Tensor:
    return reduce(torch.hypot, parts).abs()
