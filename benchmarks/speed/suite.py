"""The large jobs and their targets."""

from __future__ import annotations

import hashlib
import resource
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import anndata as ad
import psutil

import causal_sc as csc
from benchmarks.jobs import OURS, Job, Row, Settings, stopwatch

from . import simulate
from .follow_ups import time_follow_ups

FOLLOW_UP_TARGET = 3  # seconds


@dataclass(frozen=True)
class Input:
    """A call of a simulator."""

    name: str
    simulator: Callable[[Path, int, int], None]
    n_cells: int
    n_genes: int
    backed: bool = False

    def file(self, settings: Settings) -> Path:
        """Give the h5ad file, and write it first unless the cache has it from the same simulators."""
        n_cells = max(round(self.n_cells * settings.scale), 4000)
        n_genes = max(round(self.n_genes * settings.scale), 40)
        recipe = hashlib.sha256(Path(simulate.__file__).read_bytes()).hexdigest()[:6]
        path = settings.cache / "inputs" / f"{self.name}-{n_cells}x{n_genes}-{recipe}.h5ad"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            unfinished = path.with_suffix(".partial.h5ad")
            self.simulator(unfinished, n_cells, n_genes)
            unfinished.replace(path)
        return path


@dataclass(frozen=True)
class Fit:
    """A default call on an input, with the seconds and gigabytes that it should stay within on two cores."""

    description: str
    input: Input
    tool: str
    options: dict[str, Any]
    seconds: float
    gigabytes: float | None = None

    def __call__(self, settings: Settings) -> Row:
        """Measure the call. The peak is that of the process, so each fit needs a new one."""
        adata = ad.read_h5ad(self.input.file(settings), backed="r" if self.input.backed else None)
        truth, options = adata.varp.pop("truth"), {**self.options, "device": settings.device}
        if "regulator" in adata.var:
            options["sources"] = list(adata.var_names[adata.var["regulator"]])
        before = psutil.Process().memory_info().rss
        with stopwatch() as row:
            getattr(csc.tl, self.tool)(adata, **options)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        called = adata.varp[self.tool] != 0
        row |= {"cells": adata.n_obs, "genes": adata.n_vars, "gigabytes": peak / 1e9, "gigabytes_before": before / 1e9}
        row |= {"true": truth.nnz, "called": called.nnz, "found": called.multiply(truth).count_nonzero()}
        return row | {"follow_ups": time_follow_ups(adata, self.tool)}


_TISSUE = Input("tissue", simulate.slide, 100_000, 1000)
_TYPES, _BATCH = {"cell_type_key": "cell_type"}, {"covariates": ["batch"]}
FITS = {
    "tissue": Fit("a slide, cell types as covariates", _TISSUE, "geass", {"covariates": ["cell_type"]}, 30),
    "tissue-types": Fit("a slide, 10 cell types", _TISSUE, "geass", _TYPES, 60, 3),
    "tissue-atlas": Fit(
        "a slide, 10 cell types, on disk",
        Input("tissue-atlas", simulate.slide, 1_000_000, 500, backed=True),
        "geass",
        _TYPES,
        300,
        4,
    ),
    "velocity": Fit(
        "velocity, 1,500 regulators",
        Input("velocity", simulate.velocity, 100_000, 5000),
        "geass",
        {"graph": "velocity_graph"},
        120,
        4,
    ),
    "screen": Fit("a screen of every gene", Input("screen", simulate.screen, 110_000, 1000), "nodags", _BATCH, 20),
    "screen-atlas": Fit(
        "a screen of every gene, on disk",
        Input("screen-atlas", partial(simulate.screen, dense=True), 1_000_000, 2000, backed=True),
        "nodags",
        _BATCH,
        180,
        4,
    ),
    "screen-transcriptome": Fit(
        "a screen of 2,000 targets, on disk",
        Input("screen-transcriptome", partial(simulate.screen, targeted=1 / 9), 300_000, 18_000, backed=True),
        "nodags",
        _BATCH,
        300,
        6,
    ),
}
JOBS = [Job(name, OURS, fit, fit.input.file) for name, fit in FITS.items()]
