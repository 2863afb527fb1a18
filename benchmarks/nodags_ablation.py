"""Print the tables of docs/nodags.md and docs/prediction.md. Run it as ``python -m benchmarks.nodags_ablation``."""

import logging
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

import causal_sc as csc
from causal_sc._screen import activity, covariation, network

SEEDS = range(3)
SCREENS = {
    "knock-down": {},
    "half targeted": {"n_targets": 25},
    "knock-out": {"perturbation": "knockout"},
    "10,000 cells a target": {"n_genes": 20, "n_cells_per_perturbation": 10_000, "n_controls": 10_000},
}
VARIANTS = {
    "default": nullcontext,
    "links never trusted": lambda: patch.object(network, "CONFIRMED", 2),
    "no hidden factors": lambda: patch.object(covariation, "MAX_FACTORS", 0),
    "push read off the transcript": lambda: patch.object(
        activity.Activities, "_fitted_push", lambda self, *_: self.push
    ),
    "least kappa halved": lambda: patch.object(network, "LEAST_KAPPA", network.LEAST_KAPPA / 2),
    "least kappa doubled": lambda: patch.object(network, "LEAST_KAPPA", network.LEAST_KAPPA * 2),
}
N_NEW = 5  # experiments that are added to a half-targeted screen


def fitted(adata):
    return csc.tl.nodags(adata, covariates="batch", copy=True)


def scores(adata):
    """Give the average precision, the false discovery rate and the recall."""
    truth, called = (adata.varp[key].toarray() != 0 for key in ("truth", "nodags"))
    pairs = ~np.eye(adata.n_vars, dtype=bool)
    precision = average_precision_score(truth[pairs], adata.varp["nodags_score"][pairs])
    return precision, (called & ~truth).sum() / max(called.sum(), 1), (called & truth).sum() / truth.sum()


def ablation():
    table = pd.DataFrame(index=list(VARIANTS), columns=list(SCREENS))
    for name, options in SCREENS.items():
        screens = [csc.datasets.screen(rng=seed, **options) for seed in SEEDS]
        for variant, change in VARIANTS.items():
            with change():
                means = np.mean([scores(fitted(adata)) for adata in screens], 0)
            table.loc[variant, name] = " / ".join(f"{value:.2f}" for value in means)
    return table


def false_edges(n_screens=10):
    """Count the calls in screens without edges, and in screens with shuffled labels."""
    counts = {"no edges": 0, "shuffled": 0}
    for seed in range(n_screens):
        counts["no edges"] += fitted(csc.datasets.screen(degree=0, n_loops=0, rng=seed)).varp["nodags"].nnz
        adata = csc.datasets.screen(rng=seed)
        adata.obs["perturbation"] = np.random.default_rng(seed).permutation(adata.obs["perturbation"])
        counts["shuffled"] += fitted(adata).varp["nodags"].nnz
    return counts


def design(seed, n_random=3):
    """Count the true edges that further experiments add, when they are chosen and when they are drawn at random."""
    whole, rng = csc.datasets.screen(rng=seed), np.random.default_rng(seed)
    left = rng.choice(whole.var_names, whole.n_vars // 2, replace=False)

    def having(added):
        return fitted(whole[~whole.obs["perturbation"].isin(set(left) - set(added))])

    def found(adata):
        return scores(adata)[2] * whole.varp["truth"].nnz

    first = having([])
    chosen = csc.tl.nodags_design(first).query("not tested")["perturbation"][:N_NEW]
    drawn = np.mean([found(having(rng.choice(left, N_NEW, replace=False))) for _ in range(n_random)])
    return {"chosen": found(having(chosen)) - found(first), "random": drawn - found(first)}


if __name__ == "__main__":
    logging.getLogger("causal_sc").setLevel("ERROR")
    print(pd.DataFrame(map(design, range(5))).round(1).T.to_string(), false_edges(), sep="\n\n", flush=True)
    print(ablation().to_string())
