"""The measured process. It also runs in the peers' environments, so it needs only NumPy."""

from __future__ import annotations

import json
import signal
import sys
import time
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .methods import Capped

if TYPE_CHECKING:
    from collections.abc import Iterator


@contextmanager
def clock(name: str, cap: float) -> Iterator[None]:
    """Append the start and end of a step to ``steps.jsonl``, interrupting it after ``cap`` seconds."""
    step: dict[str, Any] = {"name": name, "status": "finished"}

    def interrupt(*_: object) -> None:
        step["status"] = "capped"
        raise Capped

    signal.signal(signal.SIGALRM, interrupt)
    time.sleep(0.05)  # lets the parent read the memory that the step starts with
    step["start"] = time.time()
    signal.setitimer(signal.ITIMER_REAL, cap)
    try:
        with suppress(Capped):
            yield
    except Exception:
        step["status"] = "failed"
        raise
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        with Path("steps.jsonl").open("a") as steps:
            print(json.dumps(step | {"end": time.time()}), file=steps)


def main(task: dict[str, Any]) -> None:
    """Run one method in the current directory, and leave its answer in ``answer.npz``."""
    for name in task["imports"]:
        import_module(name)
    module, function = task["function"].split(".")
    method = getattr(import_module(f"benchmarks.methods.{module}"), function)
    if module == "ours":
        method(task, clock)
        return
    data = dict(np.load("arrays.npz"))
    with clock("fit", task["cap"]):
        score, called = method(data, task["device"])
        source, target = np.nonzero(~np.eye(len(score), dtype=bool))
        np.savez("answer.npz", source=source, target=target, score=score[source, target], called=called[source, target])


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
