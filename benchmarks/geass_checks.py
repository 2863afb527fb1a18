"""The tables of docs/geass.md: ``python -m benchmarks.geass_checks stages|nulls|stability [FILE.h5ad ...]``."""

from __future__ import annotations

import argparse
from functools import partial
from typing import TYPE_CHECKING, Any

import anndata as ad
import numpy as np

import causal_sc as csc

if TYPE_CHECKING:
    from collections.abc import Iterator

    from numpy.typing import NDArray

TISSUE = {"cell_type_key": "cell_type", "sample_key": "sample"}
PROBLEMS = {
    "series": (partial(csc.datasets.series, response="curved"), {"graph": "time_graph"}),
    "tissue pairs": (partial(csc.datasets.tissue, n_cells=20_000, n_genes=100), TISSUE),
    "tissue module": (partial(csc.datasets.tissue, n_cells=20_000, n_genes=100, n_pairs=0, n_module=8), TISSUE),
    "tissue null": (partial(csc.datasets.tissue, n_cells=20_000, n_genes=50, n_pairs=0), TISSUE),
    "velocity": (partial(csc.datasets.trajectory, n_genes=100), {"graph": "velocity_graph"}),
}
VARIANTS: dict[str, dict[str, Any]] = {
    "the paper's procedure": {"stages": "network", "adjust": False, "fdr": None, "penalty": 0.02},
    "network alone": {"stages": "network"},
    "moments alone": {"stages": "moments"},
    "transfer entropy in place of mTE": {"objective": "te"},
    "covariates only": {"adjust": False},
    "default": {},
}
NULL_SIZES = [(500, 30, 20), (500, 5000, 2), (2000, 200, 10), (5000, 2000, 3), (20_000, 30, 10), (20_000, 1000, 3)]
NULL_SIZES += [(100_000, 30, 4), (100_000, 300, 2)]


def selected(adata: ad.AnnData, **arguments: Any) -> NDArray[np.bool_]:
    csc.tl.geass(adata, **arguments)
    return (adata.var["geass_source"] | adata.var["geass_sink"]).to_numpy()


def stages(n_seeds: int = 3) -> Iterator[list[str]]:
    """Mean numbers of true and of false genes."""
    data = {name: [make(rng=seed) for seed in range(n_seeds)] for name, (make, _) in PROBLEMS.items()}
    real = {name: [np.isin(np.arange(a.n_vars), a.varp["truth"].nonzero()) for a in data[name]] for name in data}
    yield ["", *(f"{name} ({real[name][0].sum()})" for name in data)]
    for label, variant in VARIANTS.items():
        row = [label]
        for name, (_, call) in PROBLEMS.items():
            chosen, true = np.array([selected(a, **call, **variant) for a in data[name]]), np.array(real[name])
            row.append(f"{(chosen & true).sum() / n_seeds:.1f} / {(chosen & ~true).sum() / n_seeds:.1f}")
        yield row


def nulls() -> Iterator[list[str]]:
    """Runs with any call, among runs on confounders alone."""
    yield ["null", "cells", "genes", "with covariates", "without"]

    def row(name: str, data: list[ad.AnnData], *calls: dict[str, Any]) -> list[str]:
        counts = [f"{sum(selected(a, **call).any() for a in data)} of {len(data)}" for call in calls]
        return [name, f"{data[0].n_obs:,}", f"{data[0].n_vars:,}", *[""] * (2 - len(calls)), *counts]

    for n, p, runs in NULL_SIZES:
        data = [csc.datasets.tissue(n_cells=n, n_genes=p, n_pairs=0, rng=200 + seed) for seed in range(runs)]
        yield row("tissue", data, TISSUE, {})
    yield row("series", [csc.datasets.series(n_links=0, rng=200 + seed) for seed in range(20)], {"graph": "time_graph"})
    data = [csc.datasets.trajectory(random_velocity=True, rng=200 + seed) for seed in range(10)]
    yield row("random velocity", data, {"graph": "velocity_graph"})


def stability(files: list[str]) -> Iterator[list[str]]:
    """Jaccard overlap with the genes of seed 0. A file's ``uns["call"]`` holds the arguments; its graph is in obsp."""
    yield ["file", "genes asked for", "genes", "other seeds", "one cell less"]
    for file in files:
        adata = ad.read_h5ad(file)
        for top in (None, min(50, adata.n_vars // 3)):
            call = {**adata.uns["call"], "n_genes": top}
            first = selected(adata, **call)
            seeds = [selected(adata, **call, rng=seed) for seed in (1, 2)]
            fewer = [selected(adata[np.arange(adata.n_obs) != cell].copy(), **call) for cell in (0, adata.n_obs // 2)]
            worst = (
                min((first & x).sum() / (first | x).sum() if (first | x).any() else 1 for x in runs)
                for runs in (seeds, fewer)
            )
            yield [file.rpartition("/")[2], str(top or "by `fdr`"), str(first.sum()), *(f"{x:.2f}" for x in worst)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["stages", "nulls", "stability"])
    parser.add_argument("files", nargs="*")
    args = parser.parse_args()
    for number, cells in enumerate(
        {"stages": stages, "nulls": nulls, "stability": partial(stability, args.files)}[args.table]()
    ):
        print("|", " | ".join(cells), "|" + ("\n" + "|---" * len(cells) + "|") * (number == 0), flush=True)
