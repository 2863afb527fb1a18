"""Measure causal_sc on public data beside baselines and peers, and write the results into the docs."""

from __future__ import annotations

import argparse
import json
import sys
import traceback
from collections.abc import Iterator
from concurrent.futures import Future, as_completed
from fnmatch import fnmatch
from pathlib import Path

from . import results
from .jobs import OURS, Job, Row, Settings
from .pages import write_pages
from .processes import pool
from .suites import SUITES

_ROOT = Path(__file__).parents[1]
_RESULTS = _ROOT / "benchmarks/results.json"
_PAGES = [_ROOT / "docs/benchmarks.md", _ROOT / "README.md"]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add, public = parser.add_argument, [suite for suite in SUITES if suite != "speed"]
    add("--data", type=Path, help="the folder of public data, as docs/benchmarks.md describes it")
    add("--suite", nargs="+", choices=list(SUITES), default=public, help="default: all but speed")
    add("--only", nargs="+", default=["*"], metavar="PATTERN", help="problems, or jobs named PROBLEM/METHOD")
    add("--ours", action="store_true", help="run only causal_sc, and keep the rows of baselines and peers")
    add("--device", default="cpu", choices=["cpu", "cuda", "mps"], help="for causal_sc")
    add("--workers", type=int, default=1, help="jobs on public data at a time, each on one thread (default: 1)")
    add("--threads", type=int, default=2, help="for each job of the speed suite (default: 2)")
    add("--scale", type=float, default=1.0, help="shrink the speed suite's cells and genes, and record nothing")
    add("--cache", type=Path, default=_ROOT / ".benchmark_cache", help="keeps inputs and peers' environments")
    add("--results", type=Path, help="record in this file instead, and leave the docs alone")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--list", action="store_true", help="only name the jobs")
    mode.add_argument("--prepare", action="store_true", help="only fill the cache")
    mode.add_argument("--render", action="store_true", help="only rewrite the docs from the results")
    return parser


def main(argv: list[str] | None = None) -> int:
    """Run the chosen jobs, and record each as it ends. Give 1 if any failed."""
    parser = _parser()
    args = parser.parse_args(argv)
    if min(args.workers, args.threads, args.scale) <= 0:
        parser.error("--workers, --threads and --scale must be positive")
    jobs = [job for suite in args.suite for job in SUITES[suite] if _is_chosen(job, args)]
    if not jobs:
        parser.error("no job matches; see --list")
    path = args.results or _RESULTS
    if args.list:
        print(*(job.name for job in jobs), sep="\n")
        return 0
    if args.render:
        write_pages(_PAGES, results.read(path))
        return 0
    if not args.prepare and any(job not in SUITES["speed"] for job in jobs) and not (args.data and args.data.is_dir()):
        parser.error("--data must name the folder of public data; docs/benchmarks.md describes it")

    settings = Settings(cache=args.cache.resolve(), data=args.data or Path(), device=args.device, scale=args.scale)
    for job in jobs:
        if job.prepare:
            print(job.name, "uses", job.prepare(settings), flush=True)
    if args.prepare:
        return 0
    failed = False
    for job, outcome, threads in _started(jobs, settings, args):
        try:
            row = results.rounded(outcome.result()) | {"machine": results.machine(args.device), "threads": threads}
        except Exception:  # noqa: BLE001
            print(job.name, "failed, and its row is unchanged:", traceback.format_exc(), file=sys.stderr)
            failed = True
            continue
        print(job.name, json.dumps(row), flush=True)
        failed |= None in row.get("follow_ups", {}).values()
        if args.scale == 1:
            results.record(path, job.name, row)
            write_pages([] if args.results else _PAGES, results.read(path))
    return int(failed)


def _is_chosen(job: Job, args: argparse.Namespace) -> bool:
    matches = any(fnmatch(name, pattern) for pattern in args.only for name in (job.name, job.problem))
    return matches and (job.method.startswith(OURS) or not args.ours)


def _started(jobs: list[Job], settings: Settings, args: argparse.Namespace) -> Iterator[tuple[Job, Future[Row], int]]:
    """Yield each job with its outcome and threads. A speed job has a new process, and runs when no other does."""
    with pool(workers=args.workers) as executor:
        shared = {executor.submit(job.run, settings): job for job in jobs if job not in SUITES["speed"]}
        yield from ((shared[outcome], outcome, 1) for outcome in as_completed(shared))
    for job in jobs:
        if job in SUITES["speed"]:
            with pool(threads=args.threads) as executor:
                yield job, executor.submit(job.run, settings), args.threads


if __name__ == "__main__":
    sys.exit(main())
