"""Published networks along time, beside two baselines: ``python -m benchmarks.along_time FOLDER``.

The folder holds h5ad files whose names start as in ``SETS``, each with its network in ``varp["truth"]``. Both baselines
regress a gene's rate on the levels: the unspliced reads, the next step less the gene's own past, or the slope of its
mean along pseudotime.
"""

from __future__ import annotations

import argparse
import logging
import time
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse, stats
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.metrics import average_precision_score

import causal_sc as csc
from causal_sc._stats.graphs import row_mean

#: The start of the files' names, their columns of time and of groups, and whether to draw counts from their levels.
SETS = {
    "BEELINE": ("beeline_", "pseudotime", "lineage", False),
    "SERGIO": ("sergio_dynamics_", "cell_type", None, False),
    "SERGIO counts": ("sergio_dynamics_", "cell_type", None, True),
    "DREAM4": ("dream4_ts_", "time", "series", False),
    "Lorenz-96": ("lorenz96_", "time", None, False),
    "Harissa": ("harissa_", "time", None, False),
}


def dense(x):
    return x.toarray() if sparse.issparse(x) else np.asarray(x)


def prepared(path, time_key, groupby, as_counts):
    """Read a file, and divide its layers by depth as scVelo does. With counts, the regulators are named."""
    adata, rng = ad.read_h5ad(path), np.random.default_rng(0)
    if "unspliced" in adata.layers:
        for name in ("spliced", "unspliced"):
            x = rng.poisson(dense(adata.layers[name])) if as_counts else dense(adata.layers[name])
            adata.layers[name] = x * (np.median(x.sum(1)) / x.sum(1))[:, None]
        adata.X = np.log1p(adata.layers["spliced"])
    csc.pp.time_graph(adata, time_key, groupby=groupby, tracked=False if "unspliced" in adata.layers else None)
    truth = dense(adata.varp["truth"]) != 0
    return adata, truth, truth.any(1) if as_counts else np.ones(adata.n_vars, bool)


def levels_and_rates(adata):
    x, graph = dense(adata.X), adata.obsp["time_graph"]
    if "unspliced" in adata.layers:
        return x, np.log1p(adata.layers["unspliced"])
    if adata.uns["time_graph_info"]["tracked"]:
        now = np.flatnonzero(graph.diagonal(1))
        before, after = stats.zscore(x[now]), stats.zscore(x[now + 1])
        return before, after - before * (before * after).mean(0)
    later, now = row_mean(graph), np.diff(graph.indptr) > 0
    return x[now], (later @ (x - row_mean(graph.T) @ x))[now]


def ridge(x, y, _own):
    return np.abs(np.linalg.solve(x.T @ x / len(x) + 0.1 * np.eye(x.shape[1]), x.T @ y / len(x)))


def trees(x, y, own):
    """Weigh the other genes' importances as GENIE3 does (Huynh-Thu et al. 2010)."""
    forest = ExtraTreesRegressor(100, max_features="sqrt", random_state=0, n_jobs=-1)
    fits = (forest.fit(x * ~itself, rate) for rate, itself in zip(y.T, own.T, strict=True))
    return np.column_stack([fit.feature_importances_ for fit in fits])


def measured(adata, truth, sources):
    pairs, start = ~np.eye(len(truth), dtype=bool), time.perf_counter()
    csc.tl.geass(adata, "time_graph", sources=adata.var_names[sources])
    row, called = {"seconds": time.perf_counter() - start}, dense(adata.varp["geass"]) != 0
    row |= {"called": called.sum(), "hits": (called & truth).sum(), "true": truth.sum()}
    row["GEASS"] = average_precision_score(truth[pairs], dense(adata.varp["geass_score"])[pairs])
    x, y = (np.nan_to_num(stats.zscore(values)) for values in levels_and_rates(adata))
    for baseline in (ridge, trees):
        score, start = np.zeros(truth.shape), time.perf_counter()
        score[sources] = baseline(x[:, sources], y, ~pairs[sources])
        row[baseline.__name__] = average_precision_score(truth[pairs], score[pairs])
    return row | {"seconds of the trees": time.perf_counter() - start}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    logging.getLogger("causal_sc").setLevel("WARNING")
    rows = [
        {"data": name, **measured(*prepared(path, *how))}
        for name, (prefix, *how) in SETS.items()
        for path in sorted(folder.glob(f"{prefix}*.h5ad"))
    ]
    if not rows:
        parser.error(f"{folder} holds none of the files")
    table = pd.DataFrame(rows).groupby("data", sort=False).mean()
    hits = table.pop("hits")
    print(table.assign(precision=hits / table.pop("called"), recall=hits / table.pop("true")).round(2).to_string())
