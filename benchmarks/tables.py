"""Arrange the results as the tables of the docs. A job that has no row is left out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from .jobs import OURS, Job, Row
from .networks.slides import FILES
from .results import Results
from .speed.suite import FITS, FOLLOW_UP_TARGET
from .suites import SUITES

Line = dict[str, str]
_SPEED_UP_GOAL = 10
_HEADLINES = {
    "BEELINE": "regulators along pseudotime (BEELINE, simulated)",
    "SERGIO": "regulators from splicing (SERGIO, simulated)",
    "DREAM4 series": "regulators in short time series (DREAM4, simulated)",
    "hypothalamus planted": "pairs planted in real brain sections (MERFISH)",
    "breast planted": "pairs planted in a real breast tumour (Xenium)",
    "BoolODE knock-outs": "knock-outs in single cells (BoolODE, simulated)",
    "DREAM4 knock-outs": "knock-outs in bulk (DREAM4, simulated)",
    "yeast deletions": "promoters bound by deleted factors (yeast, real)",
}


def _number(row: Row, name: str, decimals: int = 2) -> str:
    return f"{row[name]:,.{decimals}f}" if name in row else ""


def _share(row: Row, part: str, whole: str) -> str:
    return f"{row[part]:,} of {row[whole]:,}" if part in row and row.get(whole) else ""


def _seconds(seconds: float) -> str:
    return "<0.1" if seconds < 0.1 else f"{seconds:,.{1 if seconds < 10 else 0}f}"


def _measured(results: Results, suites: Iterable[str]) -> list[tuple[Job, Row]]:
    jobs = (job for suite in suites for job in SUITES[suite])
    return [(job, results[job.name]) for job in jobs if job.name in results]


def _rivals(results: Results) -> Iterator[tuple[Job, Row, Row]]:
    """Yield each baseline's and peer's job, its row, and ours on the same problem."""
    for job, row in _measured(results, ["time", "slides", "screens", "predictions"]):
        if job.method != OURS and (own := results.get(f"{job.problem}/{OURS}")):
            yield job, row, own


def _line(job: Job, row: Row, **further: str) -> Line:
    return {
        "data": job.problem,
        "method": f"**{OURS}**" if job.method == OURS else job.method.removeprefix(f"{OURS}, "),
        "held out": _number(row, "held_out", 0),
        "error": _number(row, "error"),
        "AP": _number(row, "average_precision"),
        "true edges": _share(row, "found", "true"),
        "false edges": _number(row, "false", 0),
        "all edges": _number(row, "edges", 0),
        **{name.replace("_", " "): text for name, text in further.items()},
        "CPU s": _seconds(row["cpu_seconds"]),
    }


def _contests(suite: str, results: Results) -> Iterator[Line]:
    for job, row in _measured(results, [suite]):
        if "error" in row or "average_precision" in row:
            yield _line(job, row, false_associations=_share(row, "false_associations", "associations"))


def _nulls(results: Results) -> Iterator[Line]:
    for name in FILES:
        own, plain = (results.get(f"{name} leaking/{method}", {}) for method in (OURS, "correlation"))
        if own:
            yield {
                "slide": name,
                "false edges": _number(own, "false", 0),
                "false associations": _number(own, "false_associations", 0),
                "false correlations": _number(plain, "false", 0),
            }


def _peers(results: Results) -> Iterator[Line]:
    for job, row, own in sorted(_rivals(results), key=lambda rival: rival[0].method):
        if job.prepare:
            ratio = row["cpu_seconds"] / own["cpu_seconds"]
            ahead = round(own["average_precision"], 2) > round(row["average_precision"], 2)
            misses = ["speed"] * (ratio < _SPEED_UP_GOAL) + ["accuracy"] * (not ahead)
            yield {
                "peer": job.method,
                "data": job.problem,
                "its AP": _number(row, "average_precision"),
                "our AP": _number(own, "average_precision"),
                "its CPU s": _seconds(row["cpu_seconds"]),
                "our CPU s": _seconds(own["cpu_seconds"]),
                "times as fast": f"{ratio:,.{1 if ratio < 20 else 0}f}" if row["machine"] == own["machine"] else "",
                "goal": f"**missed** on {' and '.join(misses)}" if misses else "met",
            }


def _losses(results: Results) -> Iterator[Line]:
    """List where another method is at least as accurate, or calls more true edges."""
    for job, row, own in _rivals(results):
        where = {"data": job.problem, "method": job.method}
        for figure, name, sign in (("average_precision", "AP", 1), ("error", "error", -1)):
            if figure in row and sign * round(row[figure], 2) >= sign * round(own[figure], 2):
                yield where | {"measure": name, "theirs": _number(row, figure), "ours": _number(own, figure)}
        if row.get("found", 0) > own.get("found", 0):
            theirs, ours = (f"{side['found']:,} ({side['false']:,})" for side in (row, own))
            yield where | {"measure": "true edges (false ones)", "theirs": theirs, "ours": ours}


def _headlines(results: Results) -> Iterator[Line]:
    for problem, task in _HEADLINES.items():
        if rivals := [rival for rival in _rivals(results) if rival[0].problem == problem]:
            job, row, own = max(rivals, key=lambda rival: rival[1]["average_precision"])
            yield {
                "task": task,
                OURS: _number(own, "average_precision"),
                "best other that was run": f"{row['average_precision']:.2f} ({job.method})",
                "true edges called": _share(own, "found", "true"),
                "false": _number(own, "false", 0),
            }


def _ablation(problems: list[str], results: Results) -> Iterator[Line]:
    ours = [(job, row) for job, row in _measured(results, SUITES) if job.method.startswith(OURS)]
    for problem in problems:
        for job, row in ours:
            if job.problem == problem:
                genes = {"planted_genes": _share(row, "found_genes", "true_genes")}
                genes["other_genes"] = _number(row, "other_genes", 0)
                yield _line(job, row, **genes, flow_kept=_share(row, "flows_kept", "files"))


def _programmes(results: Results) -> Iterator[Line]:
    if row := results.get(f"left-out sections/{OURS}"):
        for name, suffix in {"within each cell type": "", "also beyond the neighbours' types": "_beyond_types"}.items():
            yield {
                "correlation in the section left out": name,
                f"programmes (mean of {row['confirmed']})": _number(row, f"programmes{suffix}"),
                "canonical correlation": _number(row, f"cca{suffix}"),
            }


def _recurrence(results: Results) -> Iterator[Line]:
    if row := results.get(f"left-out sections/{OURS}"):
        yield {
            "programmes of single sections": _number(row, "confirmed_alone", 0),
            "their genes that the most alike programme of another section has": _share(row, "recurring_genes", "genes"),
        }


def _design(results: Results) -> Iterator[Line]:
    if row := results.get(f"next experiments/{OURS}"):
        yield {"five more targets": "chosen by `tl.nodags_design`", "true edges added": _number(row, "chosen", 1)}
        yield {"five more targets": "drawn at random", "true edges added": _number(row, "random", 1)}


def _sizes(results: Results) -> Iterator[Line]:
    for job, row in _measured(results, ["speed"]):
        yield _size(job, row)


def _size(job: Job, row: Row) -> Line:
    return {
        "job": FITS[job.problem].description,
        "cells x genes": f"{row['cells']:,} x {row['genes']:,}",
        "seconds": _seconds(row["seconds"]),
        "peak GB": _number(row, "gigabytes", 1),
    }


def _speed(results: Results) -> Iterator[Line]:
    for job, row in _measured(results, ["speed"]):
        fit = FITS[job.problem]
        misses = ["time"] * (row["seconds"] > fit.seconds)
        misses += ["memory"] * (fit.gigabytes is not None and row["gigabytes"] > fit.gigabytes)
        target = f"{fit.seconds:g} s" + (f", {fit.gigabytes:g} GB" if fit.gigabytes else "")
        yield _size(job, row) | {
            "GB before": _number(row, "gigabytes_before", 1),
            "target": f"{target}: " + (f"**missed** on {' and '.join(misses)}" if misses else "met"),
            "true edges": _share(row, "found", "true"),
            "false edges": f"{row['called'] - row['found']:,}",
        }


def _follow_ups(results: Results) -> Iterator[Line]:
    for job, row in _measured(results, ["speed"]):
        timed = {name: seconds for name, seconds in row["follow_ups"].items() if seconds is not None}
        line = {"job": FITS[job.problem].description}
        for kind, prefix in {"table": "get.", "plot": "pl.", "prediction": "tl."}.items():
            name = max((name for name in timed if name.startswith(prefix)), key=timed.__getitem__, default=None)
            line[f"slowest {kind}"] = f"`{name}`, {_seconds(timed[name])} s" if name else ""
        late = [f"`{name}`" for name in timed if timed[name] > FOLLOW_UP_TARGET]
        late += [f"`{name}` (failed)" for name in row["follow_ups"] if name not in timed]
        yield line | {f"over {FOLLOW_UP_TARGET} s": ", ".join(late) or "none"}


def _hardware(results: Results) -> Iterator[Line]:
    setups: dict[tuple[str, int], dict[str, None]] = {}
    for suite in SUITES:
        for _, row in _measured(results, [suite]):
            setups.setdefault((row["machine"], row["threads"]), {})[suite] = None
    for (machine, threads), suites in setups.items():
        yield {"suites": ", ".join(suites), "machine": machine, "threads": str(threads)}


TABLES: dict[str, Callable[[Results], Iterator[Line]]] = {
    "headlines": _headlines,
    "time": partial(_contests, "time"),
    "planted": partial(_contests, "slides"),
    "nulls": _nulls,
    "screens": partial(_contests, "screens"),
    "predictions": partial(_contests, "predictions"),
    "design": _design,
    "peers": _peers,
    "losses": _losses,
    "gated-network": partial(_ablation, ["one section planted", "one section module", "BEELINE", "SERGIO"]),
    "programmes": _programmes,
    "recurrence": _recurrence,
    "flow": partial(_ablation, ["BoolODE knock-outs", "Frangieh", "Papalexi"]),
    "sizes": _sizes,
    "speed": _speed,
    "follow-ups": _follow_ups,
    "hardware": _hardware,
}
