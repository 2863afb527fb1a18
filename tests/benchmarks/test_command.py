import json
import sys

import numpy as np
import pytest

from benchmarks import suites
from benchmarks.__main__ import main
from benchmarks.cache import input_file, peer_arrays
from benchmarks.measure import _watch, measure
from benchmarks.methods import graphs, screens
from benchmarks.report import END, START, write_page
from benchmarks.suites import Job, Problem
from causal_sc import datasets


@pytest.fixture
def page(tmp_path):
    path = tmp_path / "page.md"
    path.write_text(f"before\n{START}\nold figures\n{END}\nafter\n")
    return path


@pytest.mark.parametrize(
    ("peer", "simulator", "arguments"),
    [
        (graphs.lasso_granger, "series", {"n_genes": 16}),
        (screens.llc, "sem", {"n_genes": 8, "n_controls": 100, "n_cells_per_perturbation": 2000}),
        (screens.llc, "screen", {"n_genes": 8, "n_cells_per_perturbation": 2000, "counts": True}),
        (screens.mean_differences, "screen", {"n_genes": 20, "degree": 0.5, "n_loops": 0, "counts": True}),
    ],
)
def test_peers_written_here_rank_true_edges_first(peer, simulator, arguments, tmp_path):
    adata = getattr(datasets, simulator)(**arguments)
    adata.write_h5ad(tmp_path / "input.h5ad")
    score, _ = peer(peer_arrays(Problem("small", simulator), tmp_path / "input.h5ad"), "cpu")
    np.fill_diagonal(score, 0)
    truth = adata.varp["truth"].toarray() != 0
    assert truth.ravel()[np.argsort(-score, axis=None)[: truth.sum()]].mean() > 0.7


def test_inputs_are_kept_until_their_arguments_change(tmp_path):
    first = input_file(Problem("small", "series"), tmp_path)
    first.write_text("kept")
    assert input_file(Problem("small", "series"), tmp_path).read_text() == "kept"
    assert input_file(Problem("small", "series", {"n_links": 1}), tmp_path) != first


def test_memory_is_seen_from_outside_and_a_stuck_process_is_killed(tmp_path):
    program = "import time; block = b'x' * 200_000_000; time.sleep(0.3)"
    exit_code, _, sizes = _watch([sys.executable, "-c", program], tmp_path, {}, 60)
    assert exit_code == 0
    assert 2e8 < sizes.max() < 3e8
    assert _watch([sys.executable, "-c", "import time; time.sleep(60)"], tmp_path, {}, 0.1)[0] != 0


def test_runs_merge_and_capped_or_failed_fits_are_marked(monkeypatch, tmp_path, page):
    problem = Problem("small", "sem", {"n_genes": 200, "n_controls": 100, "n_cells_per_perturbation": 100})
    jobs = [Job(problem, method) for method in (suites.LLC, suites.MEAN_DIFFERENCES, suites.LASSO_GRANGER)]
    monkeypatch.setitem(suites.SUITES, "peers", jobs)
    results = tmp_path / "results.json"
    common = ["--suite", "peers", "--threads", "1", f"--cache={tmp_path}", f"--results={results}", f"--page={page}"]

    assert main([*common, "--only", "*/LLC", "*/mean*"]) == 0
    assert main([*common, "--only", "*/LLC", "--cap", "0.03"]) == 0
    assert main([*common, "--only", "*/Lasso*"]) == 1
    rows = {row["job"]: row for row in json.loads(results.read_text())}
    assert {job: row["status"] for job, row in rows.items()} == {
        "small/mean-differences": "finished",
        "small/LLC": "capped",
        "small/Lasso-Granger": "failed",
    }
    assert "average_precision" in rows["small/mean-differences"].keys() - rows["small/LLC"].keys()
    assert ", capped" in page.read_text()
    assert "| failed |" in page.read_text()


def test_the_page_shows_losses_and_missed_targets(page):
    common = {"machine": "host", "cells": 10, "genes": 5, "status": "finished", "gigabytes": 1, "true": 4, "found": 4}
    rows = [
        {"suite": "peers", "job": "sem/causal_sc", "seconds": 2, "average_precision": 0.8, "false": 0},
        {"suite": "peers", "job": "sem/LLC", "seconds": 1, "average_precision": 0.9, "false": 3},
        {"suite": "scale", "job": suites.SUITES["scale"][0].name, "seconds": 91, "follow_ups": {"a": 4, "b": None}},
        {"suite": "scaling", "job": suites.SUITES["scaling"][0].name, "seconds": 1},
    ]
    write_page(page, [common | row for row in rows])
    text = page.read_text()
    assert text.startswith("before\n")
    assert text.endswith("\nafter\n")
    assert "old figures" not in text
    assert "- LLC on `sem`: higher AP, faster." in text
    assert "90 s, 2 GB: **missed**" in text
    assert "`a` (4.0 s), `b` (failed)" in text
    assert page.with_name("scaling.png").stat().st_size > 0


@pytest.mark.parametrize(
    ("problem", "expected"),
    [
        (suites.tissue(6000, 30, backed=True), {"get.edges", "get.contrast", "pl.geass_cells"}),
        (suites.screen(3000, 10, backed=True), {"get.loops", "pl.nodags", "tl.nodags_predict"}),
    ],
)
def test_our_fit_is_scored_and_everything_that_reads_it_is_timed(problem, expected, tmp_path):
    row = measure(Job(problem, suites.OURS, follow_up=True), tmp_path, device="cpu", threads=1)
    assert row["status"] == "finished"
    assert row["found"] > row["false"]
    assert expected <= row["follow_ups"].keys()
    assert None not in row["follow_ups"].values()
