"""Write the files beside this one. Run it with release 0.1 (commit ba70566) installed."""

from pathlib import Path

import numpy as np

import causal_sc as csc

if __name__ == "__main__":
    assert csc.__version__ == "0.1.0"
    tissue = csc.datasets.tissue(n_cells=1200, n_genes=12, n_pairs=2, effect=1.2, responses=["linear", "non-monotone"])
    csc.tl.geass(tissue, covariates="cell_type", sample_key="sample", stages="moments")
    series = csc.datasets.series(n_cells=300, n_genes=8, n_links=2, effect=0.8)
    csc.tl.geass(series, "time_graph")
    screen = csc.datasets.screen(n_genes=6, n_cells_per_perturbation=100, n_controls=200, n_loops=1)
    csc.tl.nodags(screen, covariates="batch")
    for adata in (tissue, series):
        edges = csc.get.edges(adata, "geass")
        source, target = edges[~edges["curved"]].iloc[0][["source", "target"]]
        strength = csc.get.strength(adata, source, target).to_numpy()
        adata.uns["expected"] = {"edges": edges, "source": source, "target": target, "strength": strength}
    predicted = np.asarray(csc.tl.nodags_predict(screen, ["+".join(screen.var_names[:2])]))
    screen.uns["expected"] = {"edges": csc.get.edges(screen, "nodags"), "predicted": predicted}
    for name, adata in {"tissue": tissue, "series": series, "screen": screen}.items():
        adata.write_h5ad(Path(__file__).with_name(f"{name}.h5ad"), compression="gzip")
