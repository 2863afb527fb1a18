"""Measure accuracy, time and peak memory on the package's simulators, and write them into the docs."""

from __future__ import annotations

import argparse
import json
import os
import platform
import re
import sys
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import psutil

from .cache import input_file, interpreter
from .measure import measure
from .report import write_page
from .suites import SUITES

_ROOT = Path(__file__).parents[1]


def main(argv: list[str] | None = None) -> int:
    """Run the chosen jobs, saving after each. Give 1 if any failed."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--suite", nargs="+", choices=list(SUITES), default=list(SUITES), help="default: all")
    add("--only", nargs="+", default=["*"], metavar="PATTERN", help="jobs named PROBLEM/METHOD, such as '*/PCMCI'")
    add("--device", default="cpu", choices=["cpu", "cuda", "mps"])
    add("--threads", type=int, default=2, help="for every method (default: 2)")
    add("--cap", type=float, help="seconds for each fit (default: 150, or twice the target of a scale job)")
    add("--cache", type=Path, default=_ROOT / ".benchmark_cache", help="keeps inputs and peers' environments")
    add("--results", type=Path, default=_ROOT / "benchmarks/results.json", help="new rows are merged into this file")
    add("--page", type=Path, default=_ROOT / "docs/benchmarks.md", help="its results section is rewritten")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--list", action="store_true", help="only name the jobs")
    mode.add_argument("--prepare", action="store_true", help="only fill the cache")
    mode.add_argument("--render", action="store_true", help="only rewrite the page from the results")
    args = parser.parse_args(argv)
    if args.threads < 1 or (args.cap is not None and args.cap <= 0):
        parser.error("--threads and --cap must be positive")
    jobs = [(suite, job) for suite in args.suite for job in SUITES[suite]]
    jobs = [(suite, job) for suite, job in jobs if any(fnmatch(job.name, pattern) for pattern in args.only)]
    if not jobs:
        parser.error(f"no job matches {args.only}; see --list")
    if args.render:
        write_page(args.page, _read(args.results))
        return 0

    failed = False
    cache = args.cache.resolve()
    for suite, job in jobs:
        if args.list:
            print(suite, job.name)
        elif args.prepare:
            interpreter(job.method, cache)
            input_file(job.problem, cache)
        else:
            row = measure(replace(job, cap=args.cap or job.cap), cache, device=args.device, threads=args.threads)
            print(job.name, json.dumps(row), flush=True)
            failed |= row["status"] == "failed" or None in row.get("follow_ups", {}).values()
            key = {"machine": _machine(args.device, args.threads), "suite": suite, "job": job.name}
            write_page(args.page, _merge(args.results, key, row))
    return int(failed)


def _machine(device: str, threads: int) -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    host = f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores"
    if device == "cuda":
        import torch

        device = torch.cuda.get_device_name()
    return f"{host}, {psutil.virtual_memory().total / 2**30:.0f} GiB; device {device}, {threads} threads"


def _read(path: Path) -> list[dict[str, Any]]:
    return json.loads(path.read_text()) if path.exists() else []


def _merge(path: Path, key: dict[str, str], row: dict[str, Any]) -> list[dict[str, Any]]:
    """Put a row in the results file in place of any with the same key, and give all rows."""
    rows = [old for old in _read(path) if not key.items() <= old.items()] + [key | row]
    partial = path.with_suffix(".partial")
    partial.write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")
    partial.replace(path)
    return rows


if __name__ == "__main__":
    sys.exit(main())
