"""Real slides, altered so that the answer is known, and the baseline that correlates neighbours."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np
from anndata import AnnData
from numpy.typing import NDArray
from scipy import sparse, special, stats

from benchmarks.data import dense, read
from benchmarks.tissue import OPTIONS, groups, mean_over, neighbours, residual_levels, with_graph

from .case import Arrays, Case
from .significance import ranked_and_called

FILES = {
    "hypothalamus": "merfish_hypothalamus_3sections",
    "breast": "xenium_breast_crop",
    "melanoma": "merscope_melanoma",
    "embryo": "seqfish_embryo2",
}
_LEAST_RECEIVERS = 200
Design = Callable[[AnnData, np.random.Generator], Case]


def altered(name: str, design: Design, folder: Path, *, one_section: bool = False) -> list[Case]:
    (adata,) = read(folder, FILES[name])
    if one_section:
        adata = adata[adata.obs["slide"] == adata.obs["slide"].iloc[0]].copy()
    return [design(adata, np.random.default_rng(0))]


def planted(adata: AnnData, rng: np.random.Generator) -> Case:
    """Plant a pair in each of the three commonest types over each of 6, 20 and 60 neighbours."""
    counts, moved, levels = _unlink_halves(adata, rng)
    truth = np.zeros((adata.n_vars,) * 2, bool)
    sources = iter(_common_genes(counts, ~moved, 9, rng))
    averages = [mean_over(neighbours(adata, k)) for k in (6, 20, 60)]
    for receiver in adata.obs["cell_type"].value_counts().index[:3]:
        cells = np.flatnonzero(adata.obs["cell_type"] == receiver)
        for sink, average in zip(_common_genes(counts[cells], moved & ~truth.any(0), 3, rng), averages, strict=True):
            source = next(sources)
            log_odds = 1.2 * rng.choice([-1, 1]) * stats.zscore(average[cells] @ levels[:, source])
            counts[cells, sink] = rng.binomial(counts[cells, sink], special.expit(log_odds))
            truth[source, sink] = True
    return _case(adata, counts, truth, np.outer(~moved, moved))


def module(adata: AnnData, rng: np.random.Generator) -> Case:
    """Make six sinks respond weakly, in every cell, to the sum of six sources in its six neighbours."""
    counts, moved, levels = _unlink_halves(adata, rng)
    sources, sinks = (_common_genes(counts, side, 6, rng) for side in (~moved, moved))
    signal = stats.zscore(mean_over(neighbours(adata, 6)) @ stats.zscore(levels[:, sources]).sum(1))
    counts[:, sinks] = rng.binomial(counts[:, sinks], special.expit(0.4 * signal)[:, None])
    truth = np.zeros((adata.n_vars,) * 2, bool)
    truth[np.ix_(sources, sinks)] = True
    return _case(adata, counts, truth, np.outer(~moved, moved))


def leaking(adata: AnnData, rng: np.random.Generator) -> Case:
    """Shuffle the cells of each type, and then move 5 to 25% of each gene's transcripts to the four nearest cells."""
    counts = np.rint(dense(adata.X)).astype(int)
    for cells in groups(adata, "slide", "cell_type"):
        counts[cells] = counts[rng.permutation(cells)]
    lost = rng.binomial(counts, rng.uniform(0.05, 0.25, adata.n_vars))
    counts -= lost
    for rank, receivers in enumerate(neighbours(adata, 4).T):
        share = rng.binomial(lost, 1 / (4 - rank))
        np.add.at(counts, receivers, share)
        lost -= share
    truth = np.zeros((adata.n_vars,) * 2, bool)
    return _case(adata, counts, truth, np.triu(~truth, 1))


def _unlink_halves(adata: AnnData, rng: np.random.Generator) -> tuple[NDArray, NDArray, NDArray]:
    """Take half of the genes from the cell of the same type that lies at the same place on a rotated slide.

    Both halves keep their texture, and nothing links them. Give the counts, the moved genes and the residual levels.
    """
    counts, moved = np.rint(dense(adata.X)).astype(int), rng.permutation(adata.n_vars) % 2 == 0
    place = adata.obsm["spatial"] @ np.array([1, 1j])
    for cells in groups(adata, "slide", "cell_type"):
        here, there = (cells[_by_strip(place[cells] * turn)] for turn in (1, np.exp(2j)))
        profiles, own_depth = counts[there][:, moved] + 1e-9, counts[here][:, ~moved].sum(1)
        # The counts are drawn again at the receiving cell's depth, or a shared size factor would link the halves.
        depth = rng.poisson(own_depth * profiles.sum() / max(own_depth.sum(), 1))
        counts[np.ix_(here, moved)] = rng.multinomial(depth, profiles / profiles.sum(1, keepdims=True))
    return counts, moved, residual_levels(AnnData(counts, obs=adata.obs))


def _by_strip(place: NDArray) -> NDArray:
    """Order n points of the complex plane by sqrt(n) vertical strips of equal count, and upward within each."""
    strip = place.real.argsort().argsort() // int(np.sqrt(len(place)))
    return np.lexsort((place.imag, strip))


def _common_genes(counts: NDArray, allowed: NDArray, n: int, rng: np.random.Generator) -> NDArray:
    """Draw ``n`` of the 15 allowed genes that most often have two counts or more."""
    return rng.choice(np.argsort(-np.where(allowed, (counts > 1).mean(0), -1))[:15], n, replace=False)


def _case(adata: AnnData, counts: NDArray, truth: NDArray, scored: NDArray) -> Case:
    adata.X = sparse.csr_matrix(counts, dtype=np.float32)
    kind = adata.obs.groupby("cell_type", observed=True).ngroup().to_numpy()
    arrays = {"x": residual_levels(adata), "neighbours": neighbours(adata, 40)}
    arrays["receiver"] = np.where(np.bincount(kind)[kind] >= _LEAST_RECEIVERS, kind, -1)  # rare types are pooled
    return Case(
        adata=with_graph(adata),
        tool="geass",
        options=OPTIONS,
        arrays=arrays,
        truth=truth,
        scored=scored,
        either_way=True,
    )


def correlation(data: Arrays) -> Arrays:
    """Correlate each gene with the means over 6 and 40 neighbours, in each cell type, as if cells were independent."""
    x, z = data["x"], []
    for k in (6, 40):
        nearby = mean_over(data["neighbours"][:, :k]) @ x
        for cells in (data["receiver"] == kind for kind in np.unique(data["receiver"])):
            source, sink = ((v - v.mean(0)) / np.maximum(v.std(0), 1e-6) for v in (nearby[cells], x[cells]))
            z.append(source.T @ sink / np.sqrt(cells.sum()))
    return ranked_and_called(np.stack(z))
