"""Run jobs in processes with a set number of threads."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from multiprocessing import get_context
from pkgutil import walk_packages

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")


@contextmanager
def pool(*, workers: int = 1, threads: int = 1) -> Iterator[ProcessPoolExecutor]:
    """Yield new processes. The numerical libraries read their number of threads when they are first imported."""
    before = dict(os.environ)
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(threads)), MPLBACKEND="agg")
    executor = ProcessPoolExecutor(workers, get_context("spawn"), initializer=_start)
    try:
        yield executor
    finally:
        executor.shutdown(cancel_futures=True)
        os.environ.clear()
        os.environ.update(before)


def _start() -> None:
    """Import what a fit would otherwise import on the clock, and silence its summary."""
    import causal_sc

    for module in walk_packages(causal_sc.__path__, "causal_sc."):
        if not module.name.endswith("__main__"):
            import_module(module.name)
    logging.getLogger("causal_sc").setLevel("ERROR")
