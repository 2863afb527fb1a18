import re
from pathlib import Path

import pytest

from benchmarks import results
from benchmarks.__main__ import main
from benchmarks.pages import write_pages
from benchmarks.suites import SUITES
from benchmarks.tables import TABLES

ROOT = Path(__file__).parents[2]


def rendered(tmp_path, table, rows):
    page = tmp_path / "page.md"
    page.write_text(f"before\n<!-- results: {table} -->\nold figures\n<!-- end -->\nafter\n")
    write_pages([page], {name: {"machine": "host", "threads": 1} | row for name, row in rows.items()})
    text = page.read_text()
    assert text.startswith("before\n")
    assert text.endswith("\nafter\n")
    assert "old figures" not in text
    return text


def test_our_rows_are_refreshed_alone_and_a_failed_job_keeps_its_row(folder, tmp_path, capsys):
    path, old = tmp_path / "results.json", {"average_precision": -1}
    for name in ("Lorenz-96/causal_sc", "Lorenz-96/PCMCI", "Harissa/causal_sc"):
        results.record(path, name, old)
    arguments = [f"--data={folder}", f"--results={path}", f"--cache={tmp_path}", "--ours"]
    assert main([*arguments, "--only", "Lorenz-96", "Harissa"]) == 1
    rows = results.read(path)
    assert rows.pop("Lorenz-96/causal_sc")["average_precision"] > 0.8
    assert rows == {"Lorenz-96/PCMCI": old, "Harissa/causal_sc": old}
    assert "has no harissa_*.h5ad" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"), [([], "--data must name"), (["--only", "x"], "no job"), (["--scale", "0"], "positive")]
)
def test_bad_arguments_are_refused(arguments, message, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    assert message in capsys.readouterr().err


def test_losses_and_missed_goals_are_shown(tmp_path):
    rows = {
        "Lorenz-96/causal_sc": {"average_precision": 0.8, "found": 3, "false": 0, "cpu_seconds": 2},
        "Lorenz-96/ridge": {"average_precision": 0.7, "cpu_seconds": 0.01},
        "Lorenz-96/PCMCI": {"average_precision": 0.9, "found": 4, "false": 7, "cpu_seconds": 10},
    }
    losses = rendered(tmp_path, "losses", rows)
    assert "| PCMCI | AP | 0.90 | 0.80 |" in losses
    assert "| 4 (7) | 3 (0) |" in losses
    assert "ridge" not in losses
    assert "| 5.0 | **missed** on speed and accuracy |" in rendered(tmp_path, "peers", rows)


def test_missed_speed_targets_and_slow_or_failed_follow_ups_are_shown(tmp_path):
    row = {"cells": 9, "genes": 5, "seconds": 59, "gigabytes": 3.5, "true": 4, "called": 5, "found": 3}
    rows = {"tissue-types/causal_sc": row | {"follow_ups": {"get.a": 1, "get.b": 4, "pl.c": None}}}
    assert "60 s, 3 GB: **missed** on memory | 3 of 4 | 2 |" in rendered(tmp_path, "speed", rows)
    assert "| `get.b`, 4.0 s | `get.b`, `pl.c` (failed) |" in rendered(tmp_path, "follow-ups", rows)


def test_the_docs_show_the_recorded_results_and_every_table(tmp_path):
    rows, shown = results.read(ROOT / "benchmarks/results.json"), set()
    assert rows.keys() <= {job.name for jobs in SUITES.values() for job in jobs}
    for name in ("README.md", "docs/benchmarks.md"):
        text, copy = (ROOT / name).read_text(encoding="utf-8"), tmp_path / "copy.md"
        copy.write_text(text, encoding="utf-8")
        write_pages([copy], rows)
        assert copy.read_text(encoding="utf-8") == text, "run python -m benchmarks --render"
        shown |= set(re.findall(r"<!-- results: (\S+) -->", text))
    assert shown == TABLES.keys()
