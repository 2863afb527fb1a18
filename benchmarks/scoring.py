"""Accuracy of an answer against a simulator's truth."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from sklearn.metrics import average_precision_score

if TYPE_CHECKING:
    from collections.abc import Mapping

    from numpy.typing import NDArray
    from scipy import sparse


def accuracy(answer: Mapping[str, NDArray], truth: sparse.csr_matrix) -> dict[str, float]:
    """Score directed edges, and the genes at their ends. Edges that the answer does not list tie for last."""
    n_genes = truth.shape[0]
    source, target, called = answer["source"].astype(int), answer["target"].astype(int), answer["called"]
    true_source, true_target = truth.nonzero()
    is_true = np.isin(source * n_genes + target, true_source.astype(int) * n_genes + true_target)
    n_true, n_found = len(true_source), int((is_true & called).sum())
    scores: dict[str, float] = {"true": n_true, "found": n_found, "false": int(called.sum()) - n_found}
    if n_true:
        missed = n_true - is_true.sum()
        unlisted = [missed, n_genes * (n_genes - 1) - len(source) - missed]
        last = answer["score"].min(initial=0) - 1
        scores["average_precision"] = average_precision_score(
            np.r_[is_true, True, False],
            np.r_[answer["score"], last, last],
            sample_weight=np.r_[np.ones(len(source)), unlisted],
        )
        genes = answer.get("genes", np.union1d(source[called], target[called]))
        true_genes = np.union1d(true_source, true_target)
        scores["gene_f1"] = 2 * np.isin(genes, true_genes).sum() / (len(genes) + len(true_genes))
    return {name: round(value, 3) for name, value in scores.items()}
