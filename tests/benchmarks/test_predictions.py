from itertools import combinations

import anndata as ad
import numpy as np
import pandas as pd
import pytest

from benchmarks import predictions
from benchmarks.jobs import Settings
from benchmarks.programmes import sparse_cca


@pytest.fixture
def additive():
    """Means of singles and pairs whose effects add, without noise."""
    rng, targets = np.random.default_rng(0), list("ABCDEFGH")
    effects = dict(zip(targets, rng.normal(size=(8, 30)), strict=True))
    rows = (
        {"control": np.zeros(30)} | effects | {f"{a}+{b}": effects[a] + effects[b] for a, b in combinations(targets, 2)}
    )
    obs = pd.DataFrame({"perturbation": list(rows), "n_cells": 100}, index=list(rows))
    x = 5 + np.array(list(rows.values()))
    return ad.AnnData(x, obs, layers={"variance": np.zeros_like(x)})


def test_each_perturbation_is_held_out_once_and_a_new_target_is_in_no_training_row(additive):
    held_out = []
    for train, test in predictions.folds(additive, 1):
        held_out += test
        assert not set(test) & set(train.obs_names.str.split("+").to_series().explode())
    assert sorted(held_out) == list("ABCDEFGH")
    for train, test in predictions.folds(additive, 2):
        assert set(additive.obs_names) - set(train.obs_names) == set(test)


def test_errors_are_relative_to_no_change(additive, tmp_path):
    additive.write_h5ad(tmp_path / "replogle2020_doubles.h5ad")

    def error(predict):
        return predictions.replogle(2, predict, Settings(cache=tmp_path, data=tmp_path))["error"]

    assert error(lambda train, test, _: pd.DataFrame(index=test)) == pytest.approx(1)
    assert error(predictions.sum_of_singles) == pytest.approx(0)
    assert error(predictions.ridge) < 0.2 < error(predictions.mean_single)


def test_sparse_canonical_correlation_finds_a_planted_block():
    x, y = np.random.default_rng(0).normal(size=(2, 2000, 20))
    y[:, [7, 8]] += 0.5 * (x[:, [1]] - x[:, [2]])
    sources, a, sinks, b = sparse_cca(x, y, 2, 2, np.ones(20, bool))
    assert (set(sources), set(sinks)) == ({1, 2}, {7, 8})
    assert np.corrcoef(x[:, sources] @ a, y[:, sinks] @ b)[0, 1] == pytest.approx(0.5**0.5, abs=0.04)
