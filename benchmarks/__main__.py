"""Measure accuracy, time and peak memory."""

from __future__ import annotations

import argparse
import json
import sys
import traceback
from concurrent.futures import Future
from fnmatch import fnmatch
from pathlib import Path

from . import results
from .jobs import Job, Row, Settings
from .processes import pool
from .speed import suite as speed

SUITES = {"speed": speed.JOBS}
_ROOT = Path(__file__).parents[1]


def main(argv: list[str] | None = None) -> int:
    """Run the chosen jobs, saving after each. Give 1 if any failed."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--suite", nargs="+", choices=list(SUITES), default=list(SUITES))
    add("--only", nargs="+", default=["*"], metavar="PATTERN", help="problems, or jobs named PROBLEM/METHOD")
    add("--device", default="cpu", choices=["cpu", "cuda", "mps"])
    add("--threads", type=int, default=2, help="for the speed suite (default: 2)")
    add("--scale", type=float, default=1.0, help="shrink the speed suite's cells and genes, and record nothing")
    add("--cache", type=Path, default=_ROOT / ".benchmark_cache", help="keeps inputs and peers' environments")
    add("--results", type=Path, default=_ROOT / "benchmarks/results.json", help="new rows are merged into this file")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--list", action="store_true", help="only name the jobs")
    mode.add_argument("--prepare", action="store_true", help="only fill the cache")
    args = parser.parse_args(argv)
    if min(args.threads, args.scale) <= 0:
        parser.error("--threads and --scale must be positive")
    jobs = [job for suite in args.suite for job in SUITES[suite] if _matches(job, args.only)]
    if not jobs:
        parser.error(f"no job matches {args.only}; see --list")
    if args.list:
        print(*(job.name for job in jobs), sep="\n")
        return 0

    settings = Settings(cache=args.cache.resolve(), device=args.device, scale=args.scale)
    failed = False
    for job in jobs:
        if job.prepare:
            print(job.name, "uses", job.prepare(settings), flush=True)
        if args.prepare:
            continue
        with pool(threads=args.threads) as executor:
            row = _outcome(executor.submit(job.run, settings))
        row = results.rounded(row) | {"machine": results.machine(args.device), "threads": args.threads}
        print(job.name, json.dumps(row), flush=True)
        failed |= "failed" in row or None in row.get("follow_ups", {}).values()
        if args.scale == 1:
            results.record(args.results, job.name, row)
    return int(failed)


def _matches(job: Job, patterns: list[str]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns for name in (job.name, job.problem))


def _outcome(future: Future[Row]) -> Row:
    try:
        return future.result()
    except Exception as error:  # noqa: BLE001
        traceback.print_exc()
        return {"failed": type(error).__name__}


if __name__ == "__main__":
    sys.exit(main())
