"""The process in a peer's environment. It reads arrays from the current directory, and leaves the answers there."""

from __future__ import annotations

import json
import sys
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks.jobs import stopwatch


def main(peer: str, n_inputs: int) -> None:
    answer = import_module(f"benchmarks.peers.{peer}").answer
    inputs = [dict(np.load(f"input{number}.npz")) for number in range(n_inputs)]
    with stopwatch() as times:
        answers = [answer(data) for data in inputs]
    for number, arrays in enumerate(answers):
        np.savez(f"answer{number}.npz", **arrays)
    Path("times.json").write_text(json.dumps(times))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
