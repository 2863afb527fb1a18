"""Counts on several slides, with the confounders of real tissue and planted signalling between neighbours."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from ._common import draw_genes, edge_matrix, nearest, neighbour_graph, numbered, require_at_least, standardised

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

_N_NEIGHBOURS = 6
_N_TYPES = 6
_N_GRADIENTS = 3
_N_STATES = 4
_SPACING = 15.0  # micrometres between cells
_NICHE_WAVELENGTH = 25 * _SPACING
_BLOCK_VALUES = 2**23
_RESPONSES = {
    "linear": lambda z: z,
    "saturating": lambda z: -np.logaddexp(0, -2 * z),
    "threshold": lambda z: np.tanh(4 * (z - 0.5)),
    "non-monotone": lambda z: -np.exp(-(z**2) / 2),
}


def tissue(
    *,
    n_cells: int = 6000,
    n_genes: int = 200,
    n_samples: int = 4,
    n_pairs: int = 8,
    n_treated_pairs: int = 0,
    n_module: int = 0,
    responses: Sequence[str] = tuple(_RESPONSES),
    effect: float = 0.35,
    spillover: float = 0.1,
    rng: int | np.random.Generator | None = 0,
) -> AnnData:
    """Simulate an imaging experiment in which some genes respond to genes of the neighbouring cells.

    Much else makes neighbours alike: six cell types gather in niches, three gradients cross each slide,
    four cell states are not annotated (two come in small clumps), depth varies by cell, region and slide,
    each slide shifts each gene, and transcripts spill over into neighbours. With ``n_pairs=0`` only these
    remain, and there is nothing to find. Counts are made a block of genes at a time, so memory peaks at
    about twice the size of the sparse result.

    Parameters
    ----------
    n_cells
        Cells on all slides together.
    n_genes
        Genes. The more there are, the fewer counts each has; planted genes keep a few counts a cell.
    n_samples
        Slides, alternately ``"control"`` and ``"treated"``. Their coordinates overlap.
    n_pairs
        Pairs in which a sink responds to its source's mean log level in the six nearest cells.
    n_treated_pairs
        Further pairs that act on treated slides only.
    n_module
        Plant a module of this many sources and as many sinks. Each sink responds to the sum of the sources
        with half of ``effect``, so no single pair stands out.
    responses
        The shapes that pairs take in turn: ``"linear"``, ``"saturating"``, ``"threshold"`` and
        ``"non-monotone"`` (a valley if the effect is positive, a peak if it is negative).
    effect
        Change in the sink's log level for one standard deviation of the response, give or take 15%.
    spillover
        The share of a cell's transcripts that come from its neighbours.
    rng
        Seed or generator.

    Returns
    -------
    Raw counts in a sparse ``X``, with

    ``obs["cell_type"]``, ``obs["sample"]``, ``obs["condition"]``
        The annotation that a user would have.
    ``obsm["spatial"]``, ``obsp["spatial_connectivities"]``
        Coordinates in micrometres, and each cell's (row) six nearest cells on its slide.
    ``varp["truth"]``
        Signed effects. Sparse; row acts on column.
    ``uns["planted"]``
        The same as a table: ``source``, ``target``, ``effect``, ``response`` (``"module"`` in the module)
        and ``condition`` (``"both"`` or ``"treated"``).

    Examples
    --------
    >>> tissue(n_cells=500, n_genes=30, n_pairs=2).uns["planted"]["response"].tolist()
    ['linear', 'saturating']
    """
    if not responses or not set(responses) <= set(_RESPONSES):
        raise ValueError(f"responses must be a list drawn from {list(_RESPONSES)}; got {responses!r}.")
    if not 0 <= spillover < 1:
        raise ValueError(f"spillover is a share, from 0 to below 1; got {spillover}.")
    require_at_least(0, n_pairs=n_pairs, n_treated_pairs=n_treated_pairs, n_module=n_module)
    require_at_least(1, n_genes=n_genes)
    require_at_least(2 if n_treated_pairs else 1, n_samples=n_samples)
    require_at_least(n_samples * (_N_NEIGHBOURS + 1), n_cells=n_cells)
    rng = np.random.default_rng(rng)
    n_single = n_pairs + n_treated_pairs
    sources, sinks = draw_genes(rng, n_genes, 2 * (n_single + n_module)).reshape(2, -1)

    slide = np.arange(n_cells) * n_samples // n_cells
    xy, neighbours, fields = _lay_out(rng, np.bincount(slide))
    graph = neighbour_graph(neighbours)
    average = graph / np.float32(_N_NEIGHBOURS)
    niches, gradients, depth_field = np.split(fields, [_N_TYPES, _N_TYPES + _N_GRADIENTS], axis=1)
    cell_type = np.argmax(1.5 * niches + rng.gumbel(size=niches.shape), axis=1)
    states = rng.standard_normal((n_cells, _N_STATES))
    states[:, :2] = standardised(states[:, :2] + 2 * (average @ states[:, :2]))
    factors = np.hstack([np.eye(_N_TYPES)[cell_type], gradients, states], dtype=np.float32)
    loadings = _loadings(rng, n_genes)
    noise = rng.uniform(0.4, 0.7, n_genes).astype(np.float32)

    def draw_levels(genes: NDArray) -> NDArray:
        return factors @ loadings[:, genes] + noise[genes] * rng.standard_normal((n_cells, len(genes)), np.float32)

    source_levels = draw_levels(sources)
    pushes, planted = _signalling(rng, standardised(average @ source_levels), n_single, responses, effect)
    pushes[slide % 2 == 0, n_pairs:n_single] = 0

    baseline = rng.normal(np.log(16 / np.sqrt(n_genes)), 1, n_genes)
    baseline[[sources, sinks]] = np.maximum(baseline[[sources, sinks]], np.log(rng.uniform(2, 4, (2, len(sinks)))))
    baseline = (baseline + rng.normal(0, 0.15, (n_samples, n_genes))).astype(np.float32)
    depth = np.exp(rng.normal(0, 0.3, (n_cells, 1)) + 0.15 * depth_field + rng.normal(0, 0.2, (n_samples, 1))[slide])
    depth = depth.astype(np.float32)

    def draw_counts(genes: NDArray) -> sparse.csc_matrix:
        levels = draw_levels(genes)
        is_source, is_sink = np.isin(sources, genes), np.isin(sinks, genes)
        levels[:, sources[is_source] - genes[0]] = source_levels[:, is_source]
        levels[:, sinks[is_sink] - genes[0]] += pushes[:, is_sink]
        made = np.exp(levels + baseline[:, genes][slide])
        seen = depth * ((1 - spillover) * made + spillover * (average @ made))
        return sparse.csr_matrix(rng.poisson(seen).astype(np.float32)).tocsc()

    blocks = np.array_split(np.arange(n_genes), min(n_genes, 1 + n_cells * n_genes // _BLOCK_VALUES))
    counts = sparse.hstack([draw_counts(genes) for genes in blocks], format="csc").tocsr()

    names = numbered("gene", n_genes)
    row, column = sources[planted["source"]], sinks[planted["target"]]
    condition = np.where(planted["target"].between(n_pairs, n_single - 1), "treated", "both")
    obs = {
        "cell_type": pd.Categorical.from_codes(cell_type, numbered("type", _N_TYPES)),
        "sample": pd.Categorical.from_codes(slide, numbered("slide", n_samples)),
        "condition": pd.Categorical.from_codes(slide % 2, pd.Index(["control", "treated"])).remove_unused_categories(),
    }
    planted = planted.assign(source=names[row], target=names[column], condition=condition)
    return AnnData(
        counts,
        obs=pd.DataFrame(obs, index=numbered("cell", n_cells)),
        var=pd.DataFrame(index=names),
        obsm={"spatial": xy},
        obsp={"spatial_connectivities": graph},
        varp={"truth": edge_matrix(row, column, planted["effect"].to_numpy(), n_genes)},
        uns={"planted": planted.astype(dict.fromkeys(["source", "target", "response", "condition"], "category"))},
    )


def _lay_out(rng: np.random.Generator, sizes: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Scatter cells on square slides. Give coordinates, neighbours, and fields for niches, gradients and depth."""
    coordinates, neighbours, fields = [], [], []
    for size, first in zip(sizes, np.cumsum(sizes) - sizes, strict=True):
        side = _SPACING * np.sqrt(size)
        xy = rng.uniform(0, side, (size, 2))
        wavelengths = [_NICHE_WAVELENGTH] * _N_TYPES + [1.5 * side] * (_N_GRADIENTS + 1)
        coordinates.append(xy)
        neighbours.append(first + nearest(xy, _N_NEIGHBOURS))
        fields.append(np.column_stack([_smooth_field(rng, xy, wavelength) for wavelength in wavelengths]))
    return np.vstack(coordinates), np.vstack(neighbours), np.vstack(fields)


def _smooth_field(rng: np.random.Generator, xy: NDArray, wavelength: float, n_waves: int = 16) -> NDArray:
    """Sum random plane waves into a field of variance 1."""
    angles = xy @ rng.normal(0, np.sqrt(2) * np.pi / wavelength, (2, n_waves)) + rng.uniform(0, 2 * np.pi, n_waves)
    return np.cos(angles, dtype=np.float32).sum(axis=1) * np.sqrt(2 / n_waves)


def _loadings(rng: np.random.Generator, n_genes: int) -> NDArray:
    """Draw how each cell type, gradient and hidden state (rows) moves the log level of each gene."""
    repeats = [_N_TYPES, _N_GRADIENTS, _N_STATES]
    size, share_moved = np.repeat([[0.8, 0.25, 0.3], [0.4, 0.4, 0.4]], repeats, axis=1)[..., None]
    shape = (sum(repeats), n_genes)
    return (rng.normal(0, size, shape) * (rng.random(shape) < share_moved)).astype(np.float32)


def _signalling(
    rng: np.random.Generator, signals: NDArray, n_single: int, responses: Sequence[str], effect: float
) -> tuple[NDArray, pd.DataFrame]:
    """Turn each source's neighbour mean into each sink's change in log level, and list the edges by column.

    The first ``n_single`` columns are pairs, and the rest are the module.
    """
    column = np.arange(signals.shape[1])
    pairs, module = column[:n_single], column[n_single:]
    turn, shape = np.divmod(column, len(responses))
    effects = effect * (-1.0) ** (turn + shape) * rng.uniform(0.85, 1.15, len(column))
    pushes = np.empty_like(signals)
    for position, name in enumerate(responses):
        chosen = pairs[shape[pairs] == position]
        pushes[:, chosen] = effects[chosen] * standardised(_RESPONSES[name](signals[:, chosen]))

    mixing = np.outer(rng.choice([-1.0, 1.0], len(module)), np.ones(len(module)))
    mixing *= effects[module] / 2 / (signals[:, module] @ mixing).std(axis=0)
    pushes[:, module] = signals[:, module] @ mixing
    edges = {
        "source": np.r_[pairs, np.repeat(module, len(module))],
        "target": np.r_[pairs, np.tile(module, len(module))],
        "effect": np.r_[effects[pairs], mixing.ravel()],
        "response": np.r_[np.array(responses)[shape[pairs]], np.full(mixing.size, "module")],
    }
    return pushes, pd.DataFrame(edges)
