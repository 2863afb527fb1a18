"""One data set with a known network, and the scoring of answers to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from anndata import AnnData
from numpy.typing import NDArray
from sklearn.metrics import average_precision_score

from benchmarks.jobs import Row

Arrays = dict[str, NDArray]


@dataclass(frozen=True, kw_only=True)
class Case:
    """In every matrix of genes by genes, row acts on column."""

    adata: AnnData  # without the truth
    tool: str
    options: dict[str, Any]  # what a user would know to pass
    arrays: Arrays  # the same input, prepared for baselines and peers
    truth: NDArray[np.bool_]
    scored: NDArray[np.bool_]  # the pairs that are known to be true or false
    either_way: bool = False  # a pair counts whichever way it points


Problem = Callable[[Path], list[Case]]


def score_answers(cases: Sequence[Case], answers: Sequence[Arrays]) -> Row:
    """Average the cases' average precisions, and add up their counts.

    An answer has ``score``, which ranks the pairs. It may have ``called``, its edges; ``associated``, its weaker
    findings; and ``reported``, the genes of its edges and programmes.
    """
    rows = [_score(case, answer) for case, answer in zip(cases, answers, strict=True)]
    totals = {name: sum(row[name] for row in rows) for name in rows[0]}
    if "average_precision" in totals:
        totals["average_precision"] /= len(rows)
    return {"files": len(rows)} | totals


def _score(case: Case, answer: Arrays) -> Row:
    def pairs(name: str) -> NDArray:
        return (np.maximum(answer[name], answer[name].T) if case.either_way else answer[name])[case.scored]

    true = case.truth[case.scored]
    row: Row = {"true": true.sum()}
    if true.any():
        row["average_precision"] = average_precision_score(true, pairs("score"))
    if "called" in answer:
        row |= {"found": (pairs("called") & true).sum(), "false": (pairs("called") & ~true).sum()}
    if "associated" in answer:
        # A sink is truly associated with whatever goes with its source.
        unaffected = np.broadcast_to(~case.truth.any(0), case.truth.shape)[case.scored]
        row["false_associations"] = (pairs("associated") & unaffected).sum()
        row["associations"] = np.triu(answer["associated"] | answer["associated"].T, 1).sum()
    if "reported" in answer:
        involved = case.truth.any(0) | case.truth.any(1)
        row |= {"true_genes": involved.sum(), "found_genes": (answer["reported"] & involved).sum()}
        row["other_genes"] = (answer["reported"] & ~involved).sum()
    return row
