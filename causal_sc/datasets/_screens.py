"""Simulated perturbation experiments on gene networks with feedback loops."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

import h5py
import numpy as np
import pandas as pd
from anndata import AnnData, read_h5ad
from scipy import sparse

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from os import PathLike

    from numpy.typing import NDArray

T = TypeVar("T")
Mechanism = Literal["linear", "tanh", "relu", "softplus", "abs"]

# Each has a slope of at most 1, so a network whose absolute weights contract has one equilibrium.
_RESPONSES: dict[str, Callable[[NDArray], NDArray]] = {
    "linear": lambda level: level,
    "tanh": lambda level: 2 * np.tanh(level / 2),
    "relu": lambda level: np.maximum(level, 0),
    "softplus": lambda level: np.logaddexp(0, 1 + level) - np.logaddexp(0, 1).astype(level.dtype),
    "abs": np.abs,
}
# The range of the change in a target's log expression.
_STRENGTHS = {"knockdown": (-2.0, -1.0), "knockout": (-3.0, -2.0), "activation": (1.0, 2.0)}
_BLOCK = 8192


def sem(
    *,
    n_genes: int = 20,
    n_cells_per_perturbation: int = 500,
    n_controls: int = 0,
    n_combinations: int = 0,
    degree: float = 2.0,
    n_loops: int = 3,
    mechanism: Mechanism = "linear",
    rng: int | np.random.Generator = 0,
) -> AnnData:
    """Simulate the model of the NODAGS-Flow paper: exact measurements and one hard intervention a gene.

    Fit it with ``tl.nodags(adata, perturbation_key="perturbation", intervention="hard")``.

    Parameters
    ----------
    n_genes
        Number of genes.
    n_cells_per_perturbation
        Cells under each intervention.
    n_controls
        Cells under no intervention.
    n_combinations
        Further interventions, each on two genes.
    degree
        Mean number of regulators of a gene.
    n_loops
        Feedback loops of two to four genes added to the random graph, which may hold others.
    mechanism
        How a gene responds to each regulator. With ``"abs"`` the two are uncorrelated.
    rng
        Seed or generator.

    Returns
    -------
    Cells by genes, with ``obs["perturbation"]`` and the signed weights in ``varp["truth"]``.
    """
    respond = _choose(_RESPONSES, mechanism, "mechanism")
    rng = np.random.default_rng(rng)
    names = _gene_names(n_genes)
    weights = _network(rng, n_genes, degree, n_loops)
    labels, hits = _perturbations(rng, names, np.arange(n_genes), n_combinations)
    group = np.repeat(np.arange(len(labels)), [n_controls] + [n_cells_per_perturbation] * (len(labels) - 1))
    hit = hits[group]
    forced = rng.normal(rng.uniform(-0.5, 0.5, n_genes), 1.2, hit.shape)
    push = np.where(hit, forced, rng.normal(0, rng.uniform(0.4, 0.7, n_genes), hit.shape))
    adata = AnnData(_equilibrium(push.astype(np.float32), weights, respond, ~hit), var=pd.DataFrame(index=names))
    adata.obs["perturbation"] = pd.Categorical(labels[group])
    adata.varp["truth"] = weights
    return adata


def screen(
    *,
    n_genes: int = 50,
    n_cells_per_perturbation: int = 200,
    n_controls: int = 1000,
    n_targets: int | None = None,
    n_combinations: int = 0,
    n_unmeasured: int = 0,
    n_factors: int = 3,
    n_batches: int = 2,
    degree: float = 2.0,
    n_loops: int = 4,
    mechanism: Mechanism = "tanh",
    perturbation: Literal["knockdown", "knockout", "activation"] = "knockdown",
    escape: float = 0.2,
    failed: float = 0.0,
    counts: bool = False,
    path: str | PathLike | None = None,
    rng: int | np.random.Generator = 0,
) -> AnnData:
    """Simulate a pooled CRISPR screen read out by single-cell RNA sequencing.

    Gene activities settle at the equilibrium of the network, pushed by noise, hidden cell states and the
    perturbation. They are seen through overdispersed counts of uneven depth, in several batches. Fit it with
    ``tl.nodags(adata, perturbation_key="perturbation", covariates=["batch"])``.

    Parameters
    ----------
    n_genes
        Number of measured genes.
    n_cells_per_perturbation
        Mean number of cells that carry a perturbation.
    n_controls
        Cells labelled ``"control"``.
    n_targets
        How many of the measured genes are perturbed; all by default.
    n_combinations
        Further perturbations, each of two targets, labelled ``"A+B"``.
    n_unmeasured
        Further perturbed genes that are part of the network and are not measured.
    n_factors
        Hidden cell states, each of which moves about half of the genes.
    n_batches
        Batches, each with its own offset for every gene.
    degree
        Mean number of regulators of a gene. Use 0, with ``n_loops=0``, for no edges at all.
    n_loops
        Feedback loops of two to four genes added to the random graph, which may hold others.
    mechanism
        How a gene responds to each regulator.
    perturbation
        A ``"knockout"`` removes the gene's activity while its transcript falls little, or not at all.
    escape
        Share of cells that carry a guide and are not perturbed.
    failed
        Share of targets whose guides do nothing.
    counts
        Leave raw counts in ``X`` in place of log-normalised values.
    path
        For a screen too large for memory: write it to this new h5ad file, with a dense ``X``, and return it backed.
    rng
        Seed or generator.

    Returns
    -------
    Cells by genes (CSR), with ``obs["perturbation"]``, ``obs["batch"]``, ``obs["total_counts"]`` (the depth
    of the whole transcriptome) and, as the truth, ``varp["truth"]`` (signed weights), ``var["strength"]``
    (the push on each target) and ``obs["escaped"]``.
    """
    respond = _choose(_RESPONSES, mechanism, "mechanism")
    weakest, strongest = _choose(_STRENGTHS, perturbation, "perturbation")
    n_targets = n_genes if n_targets is None else n_targets
    if not 0 <= n_targets <= n_genes:
        raise ValueError(f"n_targets must be between 0 and n_genes={n_genes}; found {n_targets}.")
    rng = np.random.default_rng(rng)
    size = n_genes + n_unmeasured
    names = _gene_names(size)
    weights = _network(rng, size, degree, n_loops)
    targets = np.r_[np.sort(rng.choice(n_genes, n_targets, replace=False)), n_genes:size]
    labels, hits = _perturbations(rng, names, targets, n_combinations)
    sizes = np.maximum(np.rint(n_cells_per_perturbation * rng.gamma(6, 1 / 6, len(labels) - 1)), 1).astype(int)
    group = rng.permutation(np.repeat(np.arange(len(labels)), np.r_[n_controls, sizes]))
    escaped = (rng.random(len(group)) < escape) & (group > 0)
    batch = rng.integers(n_batches, size=len(group))
    depth = np.rint(rng.gamma(8, 1000, len(group))) + 1

    strength = rng.uniform(weakest, strongest, size) * (rng.random(size) >= failed) * hits.any(0)
    unseen = strength * rng.uniform(0.4, 1, size) * (perturbation == "knockout")
    noise = rng.uniform(0.3, 0.5, size)
    loadings = rng.normal(0, 0.2, (n_factors, size)) * (rng.random((n_factors, size)) < 0.5)
    baseline = np.log(rng.gamma(1.5, 3, size) + 0.3) + rng.normal(0, 0.1, (n_batches, size))

    def draw(rows: slice) -> NDArray:
        hit = hits[group[rows]] & ~escaped[rows, None]
        push = noise * rng.normal(size=hit.shape) + rng.normal(size=(len(hit), n_factors)) @ loadings + hit * strength
        level = _equilibrium(push.astype(np.float32), weights, respond, True) - hit * unseen + baseline[batch[rows]]
        scale = depth[rows, None] / 8000
        rate = scale * np.exp(np.minimum(level[:, :n_genes], 9))
        seen = rng.poisson(rng.gamma(20, rate / 20))
        return (seen if counts else np.log1p(seen / scale)).astype(np.float32)

    adata = AnnData(obs=pd.DataFrame(index=np.arange(len(group)).astype(str)), var=pd.DataFrame(index=names[:n_genes]))
    adata.obs["perturbation"] = pd.Categorical(labels[group])
    adata.obs["batch"] = pd.Categorical.from_codes(batch, [f"batch {k + 1}" for k in range(n_batches)])
    adata.obs["total_counts"] = depth
    adata.obs["escaped"] = escaped
    adata.var["strength"] = strength[:n_genes]
    adata.varp["truth"] = weights[:n_genes, :n_genes]
    blocks = [slice(start, start + _BLOCK) for start in range(0, len(group), _BLOCK)]
    if path is None:
        adata.X = sparse.vstack([sparse.csr_matrix(draw(rows)) for rows in blocks], format="csr")
        return adata
    Path(path).touch(exist_ok=False)
    adata.write_h5ad(path)
    with h5py.File(path, "a") as file:
        x = file.create_dataset("X", adata.shape, np.float32)
        x.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
        for rows in blocks:
            x[rows] = draw(rows)
    return read_h5ad(path, backed="r")


def _choose(options: Mapping[str, T], name: str, what: str) -> T:
    if name not in options:
        raise ValueError(f"{what} must be one of {list(options)}; found {name!r}.")
    return options[name]


def _gene_names(count: int) -> NDArray:
    return np.array([f"GENE{k + 1:0{len(str(count))}d}" for k in range(count)], dtype=object)


def _network(rng: np.random.Generator, size: int, degree: float, n_loops: int) -> sparse.csr_matrix:
    """Draw signed weights: regulators with a heavy-tailed number of targets, plus short feedback loops."""
    if size < 2:
        raise ValueError(f"A network needs at least 2 genes; found {size}.")
    reach = np.minimum(rng.pareto(2.5, size) + 0.3, 6)
    linked = rng.random((size, size)) < (degree * reach / reach.sum())[:, None]
    for length in rng.integers(2, min(size, 4) + 1, n_loops):
        ring = rng.choice(size, length, replace=False)
        linked[ring, np.roll(ring, 1)] = True
    np.fill_diagonal(linked, False)
    weights = linked * (0.25 + 0.5 * rng.beta(2, 3, linked.shape)) * np.where(rng.random(linked.shape) < 0.65, 1, -1)
    radius = np.abs(np.linalg.eigvals(np.abs(weights))).max()
    return sparse.csr_matrix((weights * 0.85 / max(radius, 0.85)).astype(np.float32))


def _perturbations(
    rng: np.random.Generator, names: NDArray, targets: NDArray, n_combinations: int
) -> tuple[NDArray, NDArray]:
    """Give each group's label and the genes that it hits: the control, single targets, then pairs."""
    first, second = np.triu_indices(len(targets), 1)
    if n_combinations > len(first):
        raise ValueError(f"{len(targets)} targets make only {len(first)} combinations; found {n_combinations}.")
    pairs = rng.choice(len(first), n_combinations, replace=False)
    first, second = targets[first[pairs]], targets[second[pairs]]
    single = np.eye(len(names), dtype=bool)
    hits = np.vstack([np.zeros(len(names), dtype=bool), single[targets], single[first] | single[second]])
    return np.concatenate([["control"], names[targets], names[first] + "+" + names[second]]), hits


def _equilibrium(
    push: NDArray, weights: sparse.csr_matrix, respond: Callable[[NDArray], NDArray], free: NDArray | bool
) -> NDArray:
    """Iterate ``x = free * (respond(x) @ weights) + push`` until it rests."""
    level, change = push, np.inf
    while change > 1e-3:
        moved = free * (respond(level) @ weights) + push
        level, change = moved, np.abs(moved - level).max(initial=0)
    return np.ascontiguousarray(level)
