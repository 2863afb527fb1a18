"""Render results as the tables and the figure of the benchmarks page."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from .suites import CURVES, FOLLOW_UP_TARGET, OURS, SUITES

if TYPE_CHECKING:
    from collections.abc import Iterator
    from pathlib import Path

    from .suites import Job

START = "<!-- results: written by python -m benchmarks -->"
END = "<!-- end of results -->"
Row = dict[str, Any]
Measured = list[tuple["Job", Row]]


def write_page(page: Path, rows: list[Row]) -> None:
    """Replace what stands between the page's two markers, and draw the scaling figure beside the page."""
    before, _, rest = page.read_text(encoding="utf-8").partition(START)
    if END not in rest:
        raise ValueError(f"{page} needs the lines {START} and {END}.")
    machines = list(dict.fromkeys(row["machine"] for row in rows))
    parts = [] if rows else ["No results have been recorded."]
    curves = {}
    for machine in machines:
        found = {(row["suite"], row["job"]): row for row in rows if row["machine"] == machine}
        measured = {
            suite: [(job, found[suite, job.name]) for job in jobs if (suite, job.name) in found]
            for suite, jobs in SUITES.items()
        }
        curves[machine] = {job.problem.name: row for job, row in measured["scaling"] if "seconds" in row}
        parts += [
            f"### {machine}",
            *_peers(measured["peers"], "geass"),
            *_peers(measured["peers"], "nodags"),
            *_scale(measured["scale"]),
            *_follow_ups(measured["scale"]),
            *_scaling(measured["scaling"]),
        ]
    if any(curves.values()):
        _draw(curves).savefig(page.with_name("scaling.png"), dpi=130)
        parts += ["### Scaling plots", "![Time of each tool against cells and against genes](scaling.png)"]
    partial = page.with_suffix(".partial")
    partial.write_text("\n\n".join([before + START, *parts, END + rest.partition(END)[2]]), encoding="utf-8")
    partial.replace(page)


def _table(title: str, lines: list[dict[str, str]]) -> Iterator[str]:
    if lines:
        header = list(lines[0])
        cells = [header, ["---"] * len(header), *(line.values() for line in lines)]
        yield f"#### {title}"
        yield "\n".join(f"| {' | '.join(line)} |" for line in cells)


def _number(row: Row, name: str, decimals: int = 2) -> str:
    return f"{row[name]:,.{decimals}f}" if name in row else "n/a"


def _seconds(row: Row) -> str:
    if "seconds" not in row:
        return "failed"
    text = _number(row, "seconds", 3 if row["seconds"] < 0.1 else 2 if row["seconds"] < 10 else 0)
    return text if row["status"] == "finished" else f"{text}, {row['status']}"


def _size(row: Row) -> str:
    return f"{row['cells']:,} x {row['genes']:,}"


def _accuracy(row: Row) -> dict[str, str]:
    found = f"{row['found']:,} of {row['true']:,}" if row.get("true") else "n/a"
    return {"AP": _number(row, "average_precision"), "found": found, "false": _number(row, "false", 0)}


def _peers(measured: Measured, tool: str) -> Iterator[str]:
    lines, losses = [], []
    ours = {job.problem.name: row for job, row in measured if job.method == OURS}
    for job, row in measured:
        if job.problem.tool != tool:
            continue
        own, ratio = ours.get(job.problem.name, {}), ""
        if own is not row and own.get("status") == "finished" and "seconds" in row:
            times = row["seconds"] / own["seconds"]
            ratio = ("over " if row["status"] == "capped" else "") + f"{times:.{2 if times < 1 else 1}f}"
            if wins := _wins(row, own, tool):
                losses.append(f"- {job.method.name} on `{job.problem.name}`: {', '.join(wins)}.")
        lines.append(
            {
                "problem": f"`{job.problem.name}` ({_size(row)})" if own is row or not own else "",
                "method": f"**{OURS.name}**" if own is row else job.method.name,
                **({"gene F1": _number(row, "gene_f1")} if tool == "geass" else {}),
                **_accuracy(row),
                "seconds": _seconds(row),
                "times ours": ratio,
                "GB": _number(row, "gigabytes"),
            }
        )
    yield from _table(f"`tl.{tool}` and its peers", lines)
    if losses:
        yield "Where a peer does better:\n\n" + "\n".join(losses)


def _wins(peer: Row, own: Row, tool: str) -> list[str]:
    """List the ways in which a peer beat us."""
    higher = {"average_precision": "higher AP", "found": "more true edges"}
    higher |= {"gene_f1": "higher gene F1"} if tool == "geass" else {}
    lower = {"false": "fewer false edges"} | ({"seconds": "faster"} if peer["status"] == "finished" else {})
    both = peer.keys() & own.keys()
    return [text for name, text in higher.items() if name in both and round(peer[name], 2) > round(own[name], 2)] + [
        text for name, text in lower.items() if name in both and peer[name] < own[name]
    ]


def _scale(measured: Measured) -> Iterator[str]:
    lines = []
    for job, row in measured:
        call = f"tl.{job.problem.tool}" if job.method == OURS else f"causal-sc {job.problem.tool}"
        verdict = ""
        if job.targets:
            seconds, gigabytes = job.targets
            met = row["status"] == "finished" and row["seconds"] <= seconds and row["gigabytes"] <= gigabytes
            verdict = f"{seconds:g} s, {gigabytes:g} GB: {'met' if met else '**missed**'}"
        lines.append(
            {
                "call": f"`{call}`",
                "cells x genes": _size(row) + (", backed" if job.problem.backed else ""),
                "seconds": _seconds(row),
                "GB": _number(row, "gigabytes"),
                "target": verdict,
                **_accuracy(row),
            }
        )
    return _table("Large jobs", lines)


def _follow_ups(measured: Measured) -> Iterator[str]:
    lines = []
    for job, row in measured:
        if calls := row.get("follow_ups"):
            timed = {name: seconds for name, seconds in calls.items() if seconds is not None}
            slowest = sorted(timed, key=timed.__getitem__)[-1:]
            late = [f"`{name}` ({seconds:.1f} s)" for name, seconds in timed.items() if seconds > FOLLOW_UP_TARGET]
            late += [f"`{name}` (failed)" for name in calls if name not in timed]
            lines.append(
                {
                    "result": f"`tl.{job.problem.tool}`, {_size(row)}",
                    "calls": str(len(calls)),
                    "slowest": "".join(f"`{name}` ({timed[name]:.2f} s)" for name in slowest),
                    f"over the {FOLLOW_UP_TARGET} s target": ", ".join(late) or "none",
                }
            )
    return _table("Tables, plots and predictions from those results", lines)


def _scaling(measured: Measured) -> Iterator[str]:
    lines = [
        {
            "call": f"`tl.{job.problem.tool}`",
            "cells x genes": _size(row),
            "seconds": _seconds(row),
            "GB": _number(row, "gigabytes"),
            **_accuracy(row),
        }
        for job, row in measured
    ]
    return _table("Scaling", lines)


def _draw(machines: dict[str, dict[str, Row]]) -> Figure:
    figure = Figure(figsize=(8, 6.4), layout="constrained")
    legend = {}
    for ax, ((tool, axis), problems) in zip(figure.subplots(2, 2).flat, CURVES.items(), strict=True):
        fixed = "genes" if axis == "cells" else "cells"
        ax.set(xscale="log", yscale="log", xlabel=axis, ylabel="seconds", title=f"tl.{tool}")
        ax.spines[["top", "right"]].set_visible(False)
        for position, (machine, found) in enumerate(machines.items()):
            rows = [found[problem.name] for problem in problems if problem.name in found]
            if not rows:
                continue
            x, y = [row[axis] for row in rows], [row["seconds"] for row in rows]
            linear = [y[0] * size / x[0] for size in x]
            (legend["in proportion to size"],) = ax.plot(x, linear, ":", color="grey")
            (legend[machine],) = ax.plot(x, y, "o-", color=f"C{position}")
            for row in rows:
                point = row[axis], row["seconds"]
                ax.annotate(_seconds(row), point, (-3, 5), textcoords="offset points", ha="right", fontsize=8)
            ax.set_xticks(x, [f"{size:,}" for size in x])
            ax.set_title(f"tl.{tool}, {'about ' * (len({row[fixed] for row in rows}) > 1)}{rows[0][fixed]:,} {fixed}")
        ax.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.tick_params(axis="y", which="minor", labelleft=False)
        ax.margins(0.12)
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", frameon=False, fontsize=8)
    return figure
