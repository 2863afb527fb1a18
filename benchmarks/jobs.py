"""What every suite is made of."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Row = dict[str, Any]
OURS = "causal_sc"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of the command that a job may read."""

    cache: Path
    data: Path = Path()
    device: str = "cpu"
    scale: float = 1.0


@dataclass(frozen=True)
class Job:
    """One method on one problem, which gives one row of the results."""

    problem: str
    method: str
    run: Callable[[Settings], Row]
    prepare: Callable[[Settings], object] | None = None  # fills the cache, in a process that is not measured

    @property
    def name(self) -> str:
        return f"{self.problem}/{self.method}"


@contextmanager
def stopwatch() -> Iterator[Row]:
    """Yield a row that holds the block's wall and CPU seconds once the block has ended."""
    row: Row = {}
    wall, cpu = time.perf_counter(), time.process_time()
    yield row
    row.update(seconds=time.perf_counter() - wall, cpu_seconds=time.process_time() - cpu)


def total(rows: Sequence[Row]) -> Row:
    return {name: sum(row[name] for row in rows) for name in rows[0]}
