"""A snapshot of cells passing through a branching gene cascade, with splicing kinetics."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from scipy.sparse.linalg import svds

from ._common import draw_genes, edge_matrix, nearest, neighbour_graph, numbered, require_at_least

if TYPE_CHECKING:
    from numpy.typing import NDArray

_N_NEIGHBOURS = 30
_N_COMPONENTS = 10
_N_PROGRAMMES = 3
_SPLICING_RATE = 2.0
_DELAY = 1.3  # about how long a gene takes to follow its regulator, at a decay rate of 1
_PULSE = 4 * _DELAY
_LEAK = 0.03  # transcription of a gene that is off
_BLOCK_VALUES = 2**22


def trajectory(
    *,
    n_cells: int = 3000,
    n_genes: int = 200,
    n_cascade: int = 18,
    random_velocity: bool = False,
    rng: int | np.random.Generator | None = 0,
) -> AnnData:
    """Simulate differentiating cells, each caught at a random moment.

    A pulse travels down a chain of genes, each transcribed according to the spliced level of the one before.
    After a third of the genes the chain forks, and a cell follows one branch. Every fourth gene dips where
    the others rise, so some links repress. Each cell has transcription rates of its own.

    Beside the cascade, three programmes that share 60% of the other genes differ from cell to cell but stand
    still: they shape the neighbour graph and cause nothing.

    Parameters
    ----------
    n_cells
        Cells. The simulation holds a few dense cells-by-genes arrays.
    n_genes
        Genes, in the cascade or not.
    n_cascade
        Genes in the cascade. With 0 nothing moves, and there is nothing to find.
    random_velocity
        Leave no sign of movement: the unspliced reads are drawn at rest, and the graph is built from velocities that
        are pure noise. The spliced counts and the truth stay the same, but no call can rightly be made.
    rng
        Seed or generator.

    Returns
    -------
    Spliced counts in a sparse ``X``, with

    ``layers["spliced"]``, ``layers["unspliced"]``
        Counts for scVelo.
    ``obs["pseudotime"]``, ``obs["lineage"]``, ``obs["clusters"]``
        True time from 0 to 1, the branch that the cell takes or will take, and its stage.
    ``obsm["X_pca"]``
        The components in which neighbours were found.
    ``uns["velocity_graph"]``, ``uns["velocity_graph_neg"]``, ``obs["velocity_self_transition"]``
        Cosines between each cell's velocity, estimated from the counts, and the steps to its 30 neighbours,
        as scVelo stores them.
    ``varp["truth"]``
        1 for activation and -1 for repression. Sparse; row acts on column.

    Examples
    --------
    >>> trajectory(n_cells=300, n_genes=40, n_cascade=9).varp["truth"].nnz
    8
    """
    require_at_least(0 if n_cascade == 0 else 3, n_cascade=n_cascade)
    require_at_least(_N_NEIGHBOURS + 1, n_cells=n_cells)
    require_at_least(_N_COMPONENTS + 1, n_genes=n_genes)
    rng = np.random.default_rng(rng)
    cascade = draw_genes(rng, n_genes, n_cascade)
    time, lineage = rng.random(n_cells), rng.integers(2, size=n_cells)
    decay = rng.uniform(0.8, 1.2, n_genes)
    steady_ratio = decay / _SPLICING_RATE

    programme = np.where(rng.random(n_genes) < 0.6, rng.integers(_N_PROGRAMMES, size=n_genes), -1)
    loadings = (programme == np.arange(_N_PROGRAMMES)[:, None]) * rng.choice([-1, 1], n_genes)
    states = rng.standard_normal((n_cells, _N_PROGRAMMES)) @ (loadings * rng.uniform(0.3, 0.6, n_genes))
    spliced = np.exp(states + rng.normal(0, 0.2, (n_cells, n_genes)) + rng.normal(1.2, 0.7, n_genes))
    unspliced = spliced * steady_ratio

    # Genes come trunk first, then from the two branches in turn.
    order, n_trunk = np.arange(n_cascade), n_cascade // 3
    parent = np.where(order <= n_trunk, order - 1, order - 2)
    polarity = np.where(order % 4 == 2, -1, 1)
    available = (order < n_trunk) | ((order - n_trunk) % 2 == lineage[:, None])
    duration = _DELAY * (n_trunk + (n_cascade - n_trunk) / 2 + 1)
    peak = rng.uniform(15, 40, n_cascade)
    levels = _run_cascade(rng, time * duration, parent, polarity, available, decay[cascade])
    unspliced[:, cascade], spliced[:, cascade] = peak * levels

    unspliced = spliced * steady_ratio if random_velocity else unspliced
    depth = rng.lognormal(0, 0.25, (n_cells, 1))
    spliced, unspliced = (rng.poisson(depth * level).astype(np.float32) for level in (spliced, unspliced))

    scaled = np.log1p(spliced / depth)
    left, strength, _ = svds(scaled - scaled.mean(axis=0), _N_COMPONENTS, v0=rng.normal(size=min(scaled.shape)))
    components = (left * strength)[:, np.argsort(-strength)].astype(np.float32)
    neighbours = nearest(components, _N_NEIGHBOURS)
    smooth = (neighbour_graph(neighbours) + sparse.identity(n_cells)) / (_N_NEIGHBOURS + 1)
    position = smooth @ (spliced / depth)
    velocity = smooth @ (unspliced / depth) - steady_ratio * position
    if random_velocity:
        velocity = rng.normal(0, velocity.std(axis=0), velocity.shape)
    cosines = _cosines(position, velocity, neighbours)
    best = cosines.max(axis=1).clip(0)

    fork = _DELAY * (n_trunk + 1) / duration if n_cascade else 0.5
    stage = np.digitize(time, [fork / 2, fork, (1 + fork) / 2])
    stages = pd.Index(["progenitor", "precursor", "early A", "late A", "early B", "late B"])
    obs = {
        "pseudotime": time,
        "lineage": pd.Categorical.from_codes(lineage, pd.Index(["A", "B"])),
        "clusters": pd.Categorical.from_codes(stage + 2 * lineage * (stage >= 2), stages),
        "velocity_self_transition": np.clip(np.percentile(best, 98) - best, 0, 1),
    }
    signs = (polarity[parent] * polarity).astype(float)
    graph = neighbour_graph(neighbours, cosines)
    return AnnData(
        sparse.csr_matrix(spliced),
        obs=pd.DataFrame(obs, index=numbered("cell", n_cells)),
        var=pd.DataFrame(index=numbered("gene", n_genes)),
        layers={"spliced": sparse.csr_matrix(spliced), "unspliced": sparse.csr_matrix(unspliced)},
        obsm={"X_pca": components},
        varp={"truth": edge_matrix(cascade[parent[1:]], cascade[1:], signs[1:], n_genes)},
        uns={
            "velocity_graph": graph.maximum(0),
            "velocity_graph_neg": graph.minimum(0),
            "velocity_params": {"mode": "deterministic", "mode_neighbors": "distances", "n_recurse_neighbors": 1},
        },
    )


def _run_cascade(
    rng: np.random.Generator, age: NDArray, parent: NDArray, polarity: NDArray, available: NDArray, decay: NDArray
) -> NDArray:
    """Integrate every cell up to its own age. Give unspliced and spliced levels, with 1 for a gene fully on.

    ``du/dt = transcription - splicing * u`` and ``ds/dt = splicing * u - decay * s``.
    """
    n_steps = 50 + int(10 * age.max())
    step = age[:, None] / n_steps
    rate = decay * rng.lognormal(0, 0.15, available.shape)

    def transcription(triggered: NDArray) -> NDArray:
        return rate * (_LEAK + np.where(polarity > 0, triggered, 1 - triggered))

    resting = transcription(np.zeros(available.shape))
    unspliced, spliced = resting / _SPLICING_RATE, resting / decay
    for now in range(n_steps):
        regulator = spliced[:, parent] ** 4
        bound = regulator / (regulator + 0.5**4)
        triggered = np.where(polarity[parent] > 0, bound, 1 - bound)
        triggered[:, :1] = now * step < _PULSE
        unspliced += step * (transcription(triggered * available) - _SPLICING_RATE * unspliced)
        spliced += step * (_SPLICING_RATE * unspliced - decay * spliced)
    return np.stack([unspliced, spliced])


def _cosines(position: NDArray, velocity: NDArray, neighbours: NDArray) -> NDArray[np.float32]:
    """Correlate, across genes, each cell's velocity with the step to each of its neighbours."""
    position, velocity = ((x - x.mean(axis=1, keepdims=True)).astype(np.float32) for x in (position, velocity))
    cosines = np.empty(neighbours.shape, np.float32)
    for cells in np.array_split(np.arange(len(position)), 1 + position.size * _N_NEIGHBOURS // _BLOCK_VALUES):
        steps = position[neighbours[cells]] - position[cells, None]
        lengths = np.linalg.norm(steps, axis=2) * np.linalg.norm(velocity[cells], axis=1, keepdims=True)
        cosines[cells] = np.einsum("ckg,cg->ck", steps, velocity[cells]) / np.maximum(lengths, 1e-12)
    return cosines
