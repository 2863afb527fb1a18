"""``causal-sc demo``: both methods on simulated data, judged against the truth."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

import numpy as np

from causal_sc import _files, datasets, get, tl

if TYPE_CHECKING:
    from pathlib import Path

    from anndata import AnnData

N_SHOWN = 8


def demo(folder: Path) -> None:
    """Fit a simulated tissue and a simulated screen, print what was found, and write the results to ``folder``."""
    tissue = datasets.tissue(n_cells=6000, n_genes=100)
    print(f"GEASS: which genes act on neighbouring cells? ({tissue.n_obs:,} simulated cells, {tissue.n_vars} genes)")
    start = time.perf_counter()
    tl.geass(tissue, cell_type_key="cell_type", sample_key="sample")
    _report(tissue, "geass", time.perf_counter() - start, folder)

    screen = datasets.screen(n_genes=30)
    print(f"NODAGS-Flow: which genes regulate which? ({screen.n_obs:,} simulated cells, {screen.n_vars} genes)")
    start = time.perf_counter()
    tl.nodags(screen, perturbation_key="perturbation", covariates=["batch"])
    _report(screen, "nodags", time.perf_counter() - start, folder)


def _report(adata: AnnData, key: str, seconds: float, folder: Path) -> None:
    edges, truth = get.edges(adata, key).drop_duplicates(["source", "target"]), adata.varp["truth"].toarray() != 0
    at = adata.var_names.get_indexer(edges["source"]), adata.var_names.get_indexer(edges["target"])
    # A pair whose direction cannot be told is listed both ways, and its second row is no mistake.
    undirected = ~edges["directed"].to_numpy(bool) if "directed" in edges else np.zeros(len(edges), bool)
    right = truth[at] | (truth.T[at] & undirected)
    for edge, is_right, both_ways in zip(edges.head(N_SHOWN).itertuples(), right, undirected, strict=False):
        print(
            f"  {edge.source:>8} {'--' if both_ways else '->'} {edge.target:<8} effect {edge.weight:+.2f}   "
            f"q {edge.qvalue:7.1e}   {'true' if is_right else 'FALSE'}"
        )
    if len(edges) > N_SHOWN:
        print(f"  ... and {len(edges) - N_SHOWN} more")
    print(f"  Found {truth[at].sum()} of {truth.sum()} true edges, and {(~right).sum()} false, in {seconds:.1f} s.")
    outputs = {"output": folder / f"{key}.h5ad", "edges": folder / f"{key}.csv", "figure": folder / f"{key}.png"}
    _files.check_outputs(outputs, ())
    with _files.staged(outputs) as drafts:
        _files.write_result(adata, key, drafts)
    print(f"  Wrote {', '.join(map(str, outputs.values()))}\n")
