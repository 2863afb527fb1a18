"""Run one job in a process of its own, and watch its time and memory from outside."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anndata as ad
import h5py
import numpy as np
import psutil

from .cache import input_file, interpreter, peer_arrays
from .scoring import accuracy

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .suites import Job

_GRACE = 300  # seconds beyond the cap for imports, reading and follow-up calls, after which a process is killed
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")


def measure(job: Job, cache: Path, *, device: str, threads: int) -> dict[str, Any]:
    """Give the job's size, status, seconds, gigabytes and accuracy. A method that fails has its output printed."""
    problem, method = job.problem, job.method
    python, path = interpreter(method, cache), input_file(problem, cache)
    with h5py.File(path) as file:
        truth = ad.io.read_elem(file["varp/truth"])
        row: dict[str, Any] = {"cells": len(ad.io.read_elem(file["obs"])), "genes": truth.shape[0]}
    task = {
        "function": method.function,
        "imports": method.imports,
        "path": str(path),
        "backed": problem.backed,
        "tool": problem.tool,
        "options": problem.options,
        "follow_up": job.follow_up,
        "device": device,
        "cap": job.cap,
    }
    with tempfile.TemporaryDirectory(dir=cache) as name:
        folder = Path(name)
        if not method.function.startswith("ours."):
            np.savez(folder / "arrays.npz", allow_pickle=False, **peer_arrays(problem, path))
        (folder / "steps.jsonl").touch()
        command = [str(python), "-m", "benchmarks.worker", json.dumps(task)]
        exit_code, times, sizes = _watch(command, folder, _variables(device, threads), job.cap + _GRACE)
        steps = [json.loads(line) for line in (folder / "steps.jsonl").read_text().splitlines()]
        if exit_code or any(step["status"] == "failed" for step in steps):
            print((folder / "log").read_text(errors="replace")[-3000:], file=sys.stderr)
        if not steps or steps[0]["status"] == "failed":
            return row | {"status": "failed"}
        if (folder / "answer.npz").exists():
            row |= accuracy(dict(np.load(folder / "answer.npz")), truth)

    fit, *follow_ups = (step | {"seconds": round(step["end"] - step["start"], 3)} for step in steps)
    first, last = np.searchsorted(times, [fit["start"], fit["end"]])
    during = sizes[first - 1 : last + 1]
    row |= {"status": fit["status"], "seconds": fit["seconds"], "gigabytes": round((during.max() - during[0]) / 1e9, 3)}
    if follow_ups:
        row["follow_ups"] = {
            step["name"]: None if step["status"] == "failed" else step["seconds"] for step in follow_ups
        }
    return row | ({"status": "failed"} if exit_code else {})


def _variables(device: str, threads: int) -> dict[str, str]:
    return {
        **os.environ,
        **dict.fromkeys(_THREAD_VARIABLES, str(threads)),
        **({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}),
        "PYTHONPATH": str(Path(__file__).parents[1]),
        "MPLBACKEND": "agg",
        "WANDB_MODE": "disabled",
        "CASCADE_NUM_WORKERS": "0",  # its loader processes would be threads beyond the others'
        "CASCADE_PERSISTENT_WORKERS": "false",
    }


def _watch(command: list[str], folder: Path, variables: dict[str, str], limit: float) -> tuple[int, NDArray, NDArray]:
    """Run a command for at most ``limit`` seconds. Give its exit code, and its resident bytes every 10 ms."""
    times, sizes = [], []
    deadline = time.time() + limit
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log)
        try:
            watched = psutil.Process(process.pid)
            while process.poll() is None and time.time() < deadline:
                sizes.append(watched.memory_info().rss)
                times.append(time.time())
                time.sleep(0.01)
        except psutil.ZombieProcess:  # macOS, when the process has just ended
            pass
        finally:
            process.kill()
    return process.wait(), np.array(times), np.array(sizes)
