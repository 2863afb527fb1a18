"""What is measured: the simulated problems, the methods, and which meet in each suite."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Problem:
    """A call of a simulator in ``causal_sc.datasets``."""

    name: str
    simulator: str
    arguments: dict[str, Any] = field(default_factory=dict)
    backed: bool = False

    @property
    def tool(self) -> str:
        """Name the function of ``causal_sc.tl`` that solves it."""
        return "nodags" if self.simulator in {"sem", "screen"} else "geass"

    @property
    def options(self) -> dict[str, Any]:
        """Give the arguments that describe the data to that function. All others keep their defaults."""
        return _OPTIONS[self.simulator]


@dataclass(frozen=True)
class Method:
    """A function in ``benchmarks.methods``, with the environment that it needs."""

    name: str
    function: str
    imports: tuple[str, ...] = ()  # loaded before the clock starts
    requirements: tuple[str, ...] = ()  # with none, it runs in the current environment


@dataclass(frozen=True)
class Job:
    """One fit in one process."""

    problem: Problem
    method: Method
    cap: float = 150
    targets: tuple[float, float] | None = None  # seconds and gigabytes
    follow_up: bool = False  # also time every table, plot and prediction of the result

    @property
    def name(self) -> str:
        """Give the name that ``--only`` matches."""
        return f"{self.problem.name}/{self.method.name}"


_OPTIONS: dict[str, dict[str, Any]] = {
    "series": {"graph": "time_graph"},
    "tissue": {"graph": "spatial_connectivities", "covariates": ["cell_type", "sample"], "sample_key": "sample"},
    "trajectory": {"graph": "velocity_graph"},
    "sem": {"perturbation_key": "perturbation", "intervention": "hard"},
    "screen": {"perturbation_key": "perturbation", "covariates": ["batch"]},
}

_TORCH = "torch==2.13.0"
OURS = Method("causal_sc", "ours.library", ("causal_sc", "torch"))
COMMAND_LINE = Method("command-line", "ours.command_line")
PCMCI = Method(
    "PCMCI",
    "graphs.pcmci",
    ("tigramite.pcmci", "tigramite.independence_tests.parcorr"),
    ("tigramite==5.2.10.1", "joblib"),
)
VARLINGAM = Method("VARLiNGAM", "graphs.varlingam", ("lingam",), ("lingam==1.13.0",))
MISTY = Method("MISTy", "graphs.misty", ("liana",), ("liana==1.10.0",))
LASSO_GRANGER = Method("Lasso-Granger", "graphs.lasso_granger", ("sklearn.linear_model",))
SDCD = Method("SDCD", "screens.sdcd", ("sdcd.models",), ("sdcd==0.1.4", "setuptools<80", _TORCH))
CASCADE = Method("CASCADE", "screens.cascade", ("cascade.model",), ("cascade-reg==0.5.1", _TORCH))
DAGMA = Method("DAGMA", "screens.dagma", ("dagma.linear",), ("dagma==1.1.1", _TORCH))
MEAN_DIFFERENCES = Method("mean-differences", "screens.mean_differences")
LLC = Method("LLC", "screens.llc")


def tissue(n_cells: int, n_genes: int, *, backed: bool = False) -> Problem:
    """Describe four slides with eight planted pairs."""
    return Problem(f"tissue-{n_cells}x{n_genes}", "tissue", {"n_cells": n_cells, "n_genes": n_genes}, backed)


def screen(n_cells: int, n_genes: int, *, backed: bool = False) -> Problem:
    """Describe a knock-down of every gene in about ``n_cells`` cells, a tenth of them controls."""
    arguments = {
        "n_genes": n_genes,
        "n_cells_per_perturbation": round(0.9 * n_cells / n_genes),
        "n_controls": n_cells // 10,
        "counts": True,
    }
    return Problem(f"screen-{n_cells}x{n_genes}", "screen", arguments, backed)


_ON_SERIES = (PCMCI, VARLINGAM, LASSO_GRANGER)
_ON_TISSUE = (MISTY, LASSO_GRANGER)
_ON_SCREENS = (MEAN_DIFFERENCES, LLC, DAGMA, SDCD)
_SEM = {"n_genes": 12, "n_cells_per_perturbation": 90, "n_controls": 200, "n_loops": 2, "mechanism": "relu"}
_CONTESTS = [
    (Problem("series-linear", "series"), _ON_SERIES),
    (Problem("series-curved", "series", {"response": "curved", "confounding": 1.5}), _ON_SERIES),
    (Problem("tissue", "tissue", {"n_cells": 5000, "n_genes": 80}), _ON_TISSUE),
    (Problem("tissue-null", "tissue", {"n_cells": 5000, "n_genes": 80, "n_pairs": 0}), _ON_TISSUE),
    (Problem("trajectory", "trajectory"), (LASSO_GRANGER,)),
    (Problem("sem", "sem", _SEM), _ON_SCREENS),
    (screen(1900, 15), (*_ON_SCREENS, CASCADE)),
    (screen(30_000, 150), (MEAN_DIFFERENCES, LLC)),
]
_LARGE = [
    (tissue(100_000, 1000), 90, 2),
    (screen(110_000, 1000), 120, 3),
    (tissue(20_000, 18_000), 180, 4),
    (tissue(1_000_000, 500, backed=True), 600, 4),
    (screen(1_000_000, 2000, backed=True), 900, 6),
]
CURVES = {
    ("geass", "cells"): [tissue(n, 200) for n in (5000, 50_000, 500_000)],
    ("geass", "genes"): [tissue(5000, n) for n in (200, 600, 2000)],
    ("nodags", "cells"): [screen(n, 50) for n in (10_000, 100_000, 1_000_000)],
    ("nodags", "genes"): [screen(30_000, n) for n in (50, 150, 500)],
}
FOLLOW_UP_TARGET = 3

SUITES = {
    "peers": [Job(problem, method) for problem, peers in _CONTESTS for method in (OURS, *peers)],
    "scale": [Job(problem, OURS, 2 * seconds, (seconds, size), follow_up=True) for problem, seconds, size in _LARGE]
    + [Job(problem, COMMAND_LINE, 2 * seconds) for problem, seconds, _ in _LARGE[:2]],
    "scaling": list({problem.name: Job(problem, OURS) for curve in CURVES.values() for problem in curve}.values()),
}
