"""Run causal_sc, a baseline or a peer on every case of a problem."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import causal_sc as csc
from benchmarks.data import dense
from benchmarks.jobs import Row, Settings, stopwatch, total
from benchmarks.peers.environments import Peer

from .case import Arrays, Case, Problem, score_answers


def ours(problem: Problem, changes: dict[str, Any], settings: Settings) -> Row:
    """Make the default call, or with ``changes`` a variant of it."""
    cases = problem(settings.data)
    answers, figures = zip(*(_fit(case, changes | {"device": settings.device}) for case in cases), strict=True)
    return score_answers(cases, answers) | total(figures)


def baseline(problem: Problem, method: Callable[[Arrays], Arrays], settings: Settings) -> Row:
    cases = problem(settings.data)
    with stopwatch() as times:
        answers = [method(case.arrays) for case in cases]
    return score_answers(cases, answers) | times


def peer(problem: Problem, method: Peer, settings: Settings) -> Row:
    cases = problem(settings.data)
    answers, times = method.answer([case.arrays for case in cases], settings)
    return score_answers(cases, answers) | times


def _fit(case: Case, changes: dict[str, Any]) -> tuple[Arrays, Row]:
    adata, tool = case.adata.copy(), case.tool
    with stopwatch() as figures:
        getattr(csc.tl, tool)(adata, **case.options | changes)
    answer = {"score": dense(adata.varp[f"{tool}_score"]), "called": dense(adata.varp[tool]) != 0}
    if tool == "nodags":
        figures["flows_kept"] = int(adata.uns[tool]["training"]["mechanism"] == "neural")
    elif "spatial" in adata.obsm:
        table = csc.get.associations(adata).query("source_kind == 'gene'")
        answer["associated"] = np.zeros_like(answer["called"])
        answer["associated"][tuple(adata.var_names.get_indexer(table[end]) for end in ("source", "target"))] = True
        answer["reported"] = adata.var.eval("geass_source | geass_sink | (geass_programme >= 0)").to_numpy(bool)
    return answer, figures
