"""Print the tables of docs/nodags.md. Run it as ``python -m benchmarks.nodags_ablation``."""

import argparse
import logging
import time
from contextlib import nullcontext
from functools import partial
from unittest.mock import patch

import networkx as nx
import numpy as np
import pandas as pd
import torch
from sklearn.metrics import average_precision_score

import causal_sc as csc
from causal_sc._nodags import linear, logdet, search, soft

SEEDS = range(5)
SCREENS = {
    "knock-down": {},
    "half targeted": {"n_targets": 25},
    "knock-out": {"perturbation": "knockout"},
}


def without_measurement_noise():
    natural, rates = soft.natural, soft._rates
    first = torch.tensor([0])
    return patch.multiple(
        soft,
        natural=lambda nuisance: natural(nuisance).index_fill(0, first, 1e-3),
        _rates=lambda nuisance: rates(nuisance).index_fill(0, first, 0),
    )


PARTS = {
    "the paper's model": (nullcontext, {"intervention": "hard"}),
    "no hidden factors": (nullcontext, {"n_factors": 0}),
    "no measurement noise": (without_measurement_noise, {}),
    "no transcript offset": (partial(patch.object, soft, "_OFFSET_SHARE", 1e-3), {}),
    "no hub moves": (
        partial(patch.multiple, linear, free_clear_hubs=lambda state: state, try_hubs=lambda state, _: state),
        {},
    ),
    "no margin beside paths": (partial(patch.multiple, search, BEND=0, _MOST_BEND=0), {}),
    "default": (nullcontext, {}),
}


def precision(adata, score):
    pairs = ~np.eye(adata.n_vars, dtype=bool)
    return average_precision_score(adata.varp["truth"].toarray()[pairs] != 0, score[pairs])


def figures(adata):
    truth, called = adata.varp["truth"].toarray() != 0, adata.varp["nodags"].toarray() != 0
    rings = nx.simple_cycles(nx.DiGraph(truth), length_bound=4)
    true_loops = {tuple(adata.var_names[np.roll(ring, -np.argmin(ring))]) for ring in rings}
    loops = set(csc.get.loops(adata, max_length=4)["genes"])
    return {
        "AP": precision(adata, adata.varp["nodags_score"]),
        "FDR": (called & ~truth).sum() / max(called.sum(), 1),
        "recall": called[truth].mean(),
        "loops listed": len(loops),
        "loops right": len(loops & true_loops),
        "loops true": len(true_loops),
    }


def mean_differences(adata):
    cells, label = adata.to_df(), adata.obs["perturbation"].astype(str)
    means = cells.groupby(label).mean()
    z = ((means - means.loc["control"]) / cells.std()).mul(np.sqrt(label.value_counts()), axis=0)
    return precision(adata, z.abs().reindex(adata.var_names, fill_value=0).to_numpy())


def parts():
    rows = []
    for screen, options in SCREENS.items():
        for seed in SEEDS:
            adata = csc.datasets.screen(**options, rng=seed)
            rows.append({"model": "mean differences", "screen": screen, "AP": mean_differences(adata)})
            for model, (change, call) in PARTS.items():
                with change():
                    csc.tl.nodags(adata, covariates="batch", mechanism="linear", rng=seed, **call)
                rows.append({"model": model, "screen": screen, **figures(adata)})
    grouped = pd.DataFrame(rows).groupby(["model", "screen"], sort=False)
    cells = (
        grouped[["AP", "FDR", "recall"]]
        .mean()
        .apply(lambda row: " / ".join(map("{:.2f}".format, row.dropna())), axis=1)
    )
    print(cells.unstack().loc[["mean differences", *PARTS], list(SCREENS)].to_string(), "\n")
    print(grouped[["loops true", "loops listed", "loops right"]].sum().loc["default"].to_string(), "\n")


def mechanisms():
    rows = []
    for truth in ("linear", "tanh", "relu", "abs"):
        for seed in SEEDS:
            adata = csc.datasets.sem(mechanism=truth, n_cells_per_perturbation=1000, rng=seed)
            for mechanism in ("linear", "auto"):
                csc.tl.nodags(adata, intervention="hard", mechanism=mechanism, rng=seed)
                kept = adata.uns["nodags"]["training"]["mechanism"] == "neural"
                nll = csc.tl.nodags_evaluate(adata, held_out=adata.var_names[:2]).loc["nodags", "nll"]
                rows.append({"truth": truth, "mechanism": mechanism, "flow kept": kept, "I-NLL": nll, **figures(adata)})
    table = pd.DataFrame(rows).groupby(["truth", "mechanism"], sort=False).mean().iloc[:, :5]
    print(table.reset_index().round(3).to_string(index=False), "\n")


def nulls():
    for name, options in {"no edges": {"degree": 0, "n_loops": 0}, "shuffled labels": {}}.items():
        called = []
        for seed in range(20):
            adata = csc.datasets.screen(**options, rng=seed)
            if not options:
                adata.obs["perturbation"] = np.random.default_rng(seed).permutation(adata.obs["perturbation"])
            csc.tl.nodags(adata, covariates="batch", rng=seed)
            called.append(adata.varp["nodags"].nnz)
        print(f"{name}: {sum(called)} edges called in {len(called)} screens")


def log_determinants():
    rng, stream = np.random.default_rng(0), torch.Generator().manual_seed(0)
    for size in (8, 16, 24, 32, 64, 128):
        parents = (torch.arange(size)[:, None] + torch.arange(1, 7)) % size
        slopes, seconds = torch.full((64, size, 6), 0.1, requires_grad=True), []
        for method in (logdet.exact, partial(logdet.series, rng=rng, stream=stream)):
            start = time.process_time()
            for _ in range(100):
                method(slopes, parents).sum().backward()
            seconds.append(time.process_time() - start)
        print(f"{size} genes: exact over series, in time: {seconds[0] / seconds[1]:.1f}")


if __name__ == "__main__":
    logging.getLogger("causal_sc").setLevel(logging.ERROR)
    tables = {"parts": parts, "mechanisms": mechanisms, "nulls": nulls, "logdet": log_determinants}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"any of {list(tables)}; all by default")
    for name in parser.parse_args().tables or tables:
        tables[name]()
