"""Large inputs with a known answer in ``varp["truth"]``. Only one block of counts is in memory at a time."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial import KDTree

from .storage import Block, poisson, write

_BLOCK_VALUES = 2**20
_TILE_CELLS = 10_000


def slide(path: Path, n_cells: int, n_genes: int) -> None:
    """Write one slide with 10 cell types in niches, gradients, hidden states, 10% spill-over and 10 planted pairs.

    Cells are stored by square tile, as by field of view, and signals and spill-over stay within a tile.
    """
    rng, n_types, n_pairs = np.random.default_rng(0), 10, 10
    per_side = max(round(np.sqrt(n_cells / _TILE_CELLS)), 1)
    tile = np.arange(n_cells) * per_side**2 // n_cells
    xy = (np.column_stack(np.divmod(tile, per_side)) + rng.random((n_cells, 2))) * 15 * np.sqrt(n_cells) / per_side
    cell_type = np.argmax(1.5 * _fields(rng, xy, n_types, 400) + rng.gumbel(size=(n_cells, n_types)), axis=1)
    gradients = _fields(rng, xy, 3, 3000)
    loadings = np.vstack([_loadings(rng, n_types, n_genes, 0.8), _loadings(rng, 3 + 4, n_genes, 0.25)])
    baseline = rng.normal(-1, 1.1, n_genes).astype(np.float32)
    sources, sinks = rng.choice(n_genes, (2, n_pairs), replace=False)
    baseline[[sources, sinks]] = 1

    def blocks() -> Iterator[Block]:
        for cells in np.split(np.arange(n_cells), np.flatnonzero(np.diff(tile)) + 1):
            average = _nearest(xy[cells]) / np.float32(6)
            factors = [np.eye(n_types)[cell_type[cells]], gradients[cells], _normal(rng, len(cells), 4)]
            level = np.hstack(factors, dtype=np.float32) @ loadings + 0.5 * _normal(rng, len(cells), n_genes)
            signal = average @ level[:, sources]
            level[:, sinks] += 0.5 * np.tanh((signal - signal.mean(0)) / signal.std(0))
            rate = np.exp(level + baseline + 0.3 * _normal(rng, len(cells), 1))
            yield {"X": poisson(rng, 0.9 * rate + 0.1 * (average @ rate))}

    adata = _annotations(n_cells, n_genes, sources, sinks)
    adata.obs["cell_type"] = pd.Categorical.from_codes(cell_type, [f"type {k}" for k in range(n_types)])
    adata.obsm["spatial"], adata.obsp["spatial_connectivities"] = xy, _nearest(xy)
    write(path, adata, blocks())


def velocity(path: Path, n_cells: int, n_genes: int) -> None:
    """Write spliced and unspliced counts along one course, with a velocity graph as scVelo stores it.

    ``var["regulator"]`` marks 30% of the genes. One in 30 of those has about six targets, whose unspliced reads
    follow it more closely than their spliced reads do.
    """
    rng, n_regulators = np.random.default_rng(0), round(0.3 * n_genes)
    n_active = max(n_regulators // 30, 2)
    targets = n_regulators + np.arange(6 * n_active)
    sources = rng.integers(n_active, size=len(targets))
    baseline = rng.normal(-2.8, 1.3, n_genes).astype(np.float32)
    baseline[:n_active], baseline[targets] = 1.5, 1
    rank = rng.permutation(n_cells)
    time, onset = (rank / n_cells).astype(np.float32), rng.random(n_genes, np.float32)
    amplitude, loadings = _loadings(rng, 1, n_genes, 1), _loadings(rng, 6, n_genes, 0.2)

    def blocks() -> Iterator[Block]:
        for cells in _blocks(n_cells, n_genes):
            own = 0.5 * _normal(rng, len(cells), n_active)
            state = baseline + _normal(rng, len(cells), 6) @ loadings + 0.25 * _normal(rng, len(cells), 1)
            state[:, :n_active] += own
            counts = []
            for lead, pull, share in ((0, 0.3, 1), (0.06, 0.6, 0.3)):
                level = state + amplitude * np.tanh(6 * (time[cells, None] + lead - onset))
                level[:, targets] += pull * own[:, sources]
                counts.append(poisson(rng, share * np.exp(level)))
            yield {"X": counts[0], "layers/spliced": counts[0], "layers/unspliced": counts[1]}

    # Each cell has one neighbour in each of 30 bins of time around its own.
    width = max(n_cells // 2500, 1)
    step = width * np.arange(-15, 15) + rng.integers(width, size=(n_cells, 30))
    later = rank[:, None] + step
    kept = (step != 0) & (later >= 0) & (later < n_cells)
    cosine = (step / (30 * width) + rng.normal(0, 0.1, step.shape)).clip(-0.9, 0.9).astype(np.float32)
    graph = sparse.csr_matrix((cosine[kept], (kept.nonzero()[0], np.argsort(rank)[later[kept]])), (n_cells, n_cells))

    adata = _annotations(n_cells, n_genes, sources, targets)
    adata.obs["pseudotime"], adata.var["regulator"] = time, np.arange(n_genes) < n_regulators
    adata.obsm["X_umap"] = np.column_stack([time, rng.normal(0, 0.1, n_cells)])
    adata.uns.update(velocity_graph=graph.maximum(0), velocity_graph_neg=graph.minimum(0))
    write(path, adata, blocks())


def screen(path: Path, n_cells: int, n_genes: int, *, targeted: float = 1.0, dense: bool = False) -> None:
    """Write knock-downs of a share of the genes, with 10% controls, 15% escaping cells, hidden states and batches.

    A target has two targeted parents on average, which makes loops. The other genes are mostly rare, as in a
    transcriptome, and one in five of them is common and has a parent.
    """
    rng, n_targets = np.random.default_rng(0), round(targeted * n_genes)
    read_out = np.arange(n_targets, n_genes, 5)
    children = np.r_[rng.integers(n_targets, size=2 * n_targets), read_out]
    reach = rng.lognormal(0, 0.7, n_targets)
    parents = rng.choice(n_targets, len(children), p=reach / reach.sum())
    parents, children = np.unique(np.stack([parents, children])[:, parents != children], axis=1)
    effects = rng.uniform(0.25, 0.6, len(parents)) * rng.choice([-1, 1], len(parents), p=[0.35, 0.65])
    weights = sparse.csr_matrix((effects, (children, parents)), (n_genes, n_targets), dtype=np.float32)
    to_targets, to_read_out = weights[:n_targets], weights[read_out]

    baseline = rng.normal(-3.5, 1.2, n_genes)
    baseline[:n_targets], baseline[read_out] = rng.normal(0.5, 0.8, n_targets), rng.normal(-0.7, 0.7, len(read_out))
    loadings = np.vstack([baseline + rng.normal(0, 0.1, (3, n_genes)), _loadings(rng, 10, n_genes, 0.12)])
    loadings = loadings.astype(np.float32)
    target = np.where(rng.random(n_cells) < 0.1, -1, rng.integers(n_targets, size=n_cells))
    knock_down = rng.uniform(1, 2.2, n_targets)[target] * (target >= 0) * (rng.random(n_cells) > 0.15)
    batch, depth = rng.integers(3, size=n_cells), rng.lognormal(0, 0.3, n_cells).astype(np.float32)

    def blocks() -> Iterator[Block]:
        for cells in _blocks(n_cells, n_genes):
            push = 0.4 * _normal(rng, n_targets, len(cells))
            push[target[cells].clip(0), np.arange(len(cells))] -= knock_down[cells]
            activity = push
            for _ in range(6):  # a longer path carries under 1% of a push
                activity = push + to_targets @ (2 * np.tanh(activity / 2))
            level = np.hstack([np.eye(3)[batch[cells]], _normal(rng, len(cells), 10)], dtype=np.float32) @ loadings
            level[:, :n_targets] += activity.T
            level[:, read_out] += (to_read_out @ activity).T
            rate = depth[cells, None] * np.exp(level)
            yield {"X": rng.poisson(rate).astype(np.float32) if dense else poisson(rng, rate)}

    adata = _annotations(n_cells, n_genes, parents, children)
    adata.obs["perturbation"] = pd.Categorical.from_codes(target + 1, ["control", *adata.var_names[:n_targets]])
    adata.obs["batch"] = pd.Categorical.from_codes(batch, ["a", "b", "c"])
    adata.obs["total_counts"] = np.rint(depth * max(2 * np.exp(baseline).sum(), 10_000))
    write(path, adata, blocks())


def _annotations(n_cells: int, n_genes: int, sources: NDArray, targets: NDArray) -> AnnData:
    return AnnData(
        obs=pd.DataFrame(index=np.arange(n_cells).astype(str)),
        var=pd.DataFrame(index=[f"GENE{k:05}" for k in range(n_genes)]),
        varp={"truth": sparse.csr_matrix((np.ones(len(sources)), (sources, targets)), (n_genes, n_genes))},
    )


def _blocks(n_cells: int, n_genes: int) -> list[NDArray]:
    return np.array_split(np.arange(n_cells), 1 + n_cells * n_genes // _BLOCK_VALUES)


def _normal(rng: np.random.Generator, *shape: int) -> NDArray:
    return rng.standard_normal(shape, np.float32)


def _loadings(rng: np.random.Generator, n_factors: int, n_genes: int, size: float) -> NDArray:
    """Draw factors that each move 40% of the genes."""
    return size * _normal(rng, n_factors, n_genes) * (rng.random((n_factors, n_genes)) < 0.4)


def _fields(rng: np.random.Generator, xy: NDArray, n_fields: int, wavelength: float) -> NDArray:
    """Draw smooth fields of variance 1, each a sum of 8 plane waves."""
    waves = rng.normal(0, np.sqrt(2) * np.pi / wavelength, (n_fields, 2, 8))
    angles = (xy @ wave + rng.uniform(0, 2 * np.pi, 8) for wave in waves)
    return np.column_stack([np.cos(angle, dtype=np.float32).sum(1) / 2 for angle in angles])


def _nearest(xy: NDArray) -> sparse.csr_matrix:
    """Join each cell to its six nearest."""
    index = np.sort(KDTree(xy).query(xy, 7)[1][:, 1:], axis=1).ravel()
    return sparse.csr_matrix((np.ones(len(index), np.float32), index, np.arange(0, len(index) + 1, 6)), (len(xy),) * 2)
