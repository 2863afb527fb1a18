import anndata as ad
import numpy as np
import pandas as pd
import pytest

from causal_sc._inputs.expression import read_expression
from causal_sc._inputs.survey import signal_variance

RNG = np.random.default_rng(0)
DEPTH = np.round(RNG.lognormal(8, 0.4, 200))
COUNTS = RNG.poisson(DEPTH[:, None] / 3000 * RNG.lognormal(1, 1.3, 30)).astype(np.float32)


def lognorm(x, depth):
    return np.log1p(x * (np.median(depth) / depth)[:, None])


LOGGED = lognorm(COUNTS, DEPTH).astype(np.float32)


def cells_by_genes(x, **obs):
    adata = ad.AnnData(x.copy())
    adata.var_names = [f"G{j}" for j in range(x.shape[1])]
    adata.obs = adata.obs.assign(**obs)
    return adata


def read(adata, **options):
    return read_expression(adata, **{"layer": None, "mask_var": None, "max_genes": 1000, **options})


def assert_twins(found, clean):
    np.testing.assert_array_equal(found.matrix.dense(), clean.matrix.dense())
    for field in ["names", "mean", "variance", "detected", "depth"]:
        np.testing.assert_array_equal(getattr(found, field), getattr(clean, field))


@pytest.mark.parametrize("x", [COUNTS, LOGGED], ids=["counts", "logged"])
def test_every_storage_matches_dense_exactly(stored_as, x):
    adata = cells_by_genes(x, total_counts=DEPTH)
    adata.var["panel"] = np.arange(30) % 3 > 0
    options = {"mask_var": "panel", "max_genes": 12, "cells": np.arange(200) % 7 > 0}
    assert_twins(read(stored_as(adata), **options), read(adata, **options))


@pytest.mark.parametrize("dtype", ["uint16", "int32", "int64", "float16", "float64"])
def test_any_number_type(dtype):
    assert_twins(read(cells_by_genes(COUNTS.astype(dtype))), read(cells_by_genes(COUNTS)))


@pytest.mark.parametrize(
    ("x", "obs", "expected"),
    [
        pytest.param(COUNTS, {}, lognorm(COUNTS, COUNTS.sum(1)), id="counts"),
        pytest.param(COUNTS, {"total_counts": DEPTH}, LOGGED, id="panel"),
        pytest.param(COUNTS, {"total_counts": LOGGED.sum(1)}, lognorm(COUNTS, COUNTS.sum(1)), id="totals of logs"),
        pytest.param(COUNTS * 0.97, {}, lognorm(COUNTS * 0.97, COUNTS.sum(1)), id="fractional"),
        pytest.param(COUNTS * 0.97, {"total_counts": DEPTH}, lognorm(COUNTS * 0.97, DEPTH), id="fractional panel"),
        pytest.param(np.expm1(LOGGED), {"total_counts": DEPTH}, LOGGED, id="normalised but not logged"),
        pytest.param(LOGGED, {"total_counts": DEPTH}, LOGGED, id="logged"),
        pytest.param(LOGGED - 1, {}, LOGGED - 1, id="centred"),
        pytest.param(LOGGED + 100, {}, LOGGED + 100, id="far from zero"),
        pytest.param(LOGGED / 9, {}, LOGGED / 9, id="steady states"),
    ],
)
def test_only_unlogged_values_are_normalised(x, obs, expected):
    found = read(cells_by_genes(x, **obs))
    np.testing.assert_allclose(found.matrix.dense(), expected, atol=1e-5)
    np.testing.assert_allclose(found.mean, expected.mean(0, dtype=float), atol=1e-5)
    np.testing.assert_allclose(found.variance, expected.var(0, dtype=float), atol=1e-5)
    np.testing.assert_allclose(found.detected, (expected != 0).mean(0))
    assert found.report["normalised"] == (not np.array_equal(x, expected))


@pytest.mark.parametrize("x", [COUNTS, LOGGED], ids=["counts", "logged"])
def test_empty_cells_and_constant_genes_are_left_out_and_counted(x):
    padded = np.vstack([np.zeros((3, 32)), np.column_stack([x, np.zeros(200), np.full(200, 4)])])
    found = read(cells_by_genes(padded))
    assert_twins(found, read(cells_by_genes(x)))
    assert (found.report["n_empty_cells"], found.report["n_constant_genes"]) == (3, 2)
    assert found.cells[0] == 3


def test_zeros_in_a_tiny_panel_are_data():
    x = np.random.default_rng(0).poisson(0.5, (200, 3))
    assert len(read(cells_by_genes(x, total_counts=DEPTH)).cells) == 200


def test_a_layer_is_read_and_raw_is_not():
    adata = cells_by_genes(-COUNTS)
    adata.raw, adata.layers["counts"] = cells_by_genes(LOGGED), COUNTS
    assert_twins(read(adata, layer="counts"), read(cells_by_genes(COUNTS)))
    np.testing.assert_array_equal(read(adata).matrix.dense(), -COUNTS)


def test_a_mask_leaves_the_depth_alone_and_may_hide_bad_genes():
    adata = cells_by_genes(np.column_stack([COUNTS, np.full(200, np.nan)]))
    mask = pd.Series(np.arange(31) < 5, adata.var_names)[::-1]
    found = read(adata, mask_var=mask, keep_genes=[9])
    np.testing.assert_array_equal(found.matrix.dense(), read(cells_by_genes(COUNTS)).matrix.dense()[:, [*range(5), 9]])


@pytest.mark.parametrize("name", ["nCount_RNA", "ncounts", "n_counts", "UMI_count", "nUMI", "library_size"])
def test_depth_is_found_under_other_names_and_not_among_other_assays(name):
    others = {"nCount_ADT": DEPTH[::-1], "UMI count": np.arange(1, 201), "panel_counts": COUNTS.sum(1)}
    found = read(cells_by_genes(COUNTS, **others, **{name: DEPTH}))
    assert_twins(found, read(cells_by_genes(COUNTS, total_counts=DEPTH)))
    assert found.report["depth"] == f"obs[{name!r}]"
    np.testing.assert_array_equal(read(cells_by_genes(LOGGED, **{name: DEPTH})).depth, DEPTH)
    assert read(cells_by_genes(COUNTS, n_umis=DEPTH[::-1])).report["depth"] == "the sum over genes"


def test_depth_key_comes_before_all():
    adata = cells_by_genes(COUNTS, total_counts=COUNTS.sum(1), size=DEPTH / 1000)
    np.testing.assert_allclose(read(adata, depth_key="size", robust_depth=True).matrix.dense(), LOGGED, atol=1e-5)


@pytest.mark.parametrize(("column", "gene"), [("feature_types", "Gene Expression"), ("Modality", "rna"), ("x", "GEX")])
@pytest.mark.parametrize("total", [None, "genes", "all"])
def test_guides_and_antibodies_are_neither_genes_nor_depth(column, gene, total):
    others = np.random.default_rng(0).negative_binomial(1, 0.002, (200, 2))
    obs = {"total_counts": DEPTH + others.sum(1) * (total == "all")} if total else {}
    adata = cells_by_genes(np.column_stack([others, COUNTS]), **obs)
    adata.var = pd.DataFrame({column: ["CRISPR Guide Capture", "ADT"] + [gene] * 30}, [f"G{j}" for j in range(-2, 30)])
    found = read(adata, keep_genes=[0])
    assert_twins(found, read(cells_by_genes(COUNTS, **({"total_counts": DEPTH} if total else {}))))
    assert (found.genes[0], found.report["n_other_features"]) == (2, 2)


def test_scaling_is_judged_by_the_values_and_not_by_var():
    unlogged = cells_by_genes(np.expm1(LOGGED), total_counts=DEPTH)
    unlogged.var["std"] = 1.0
    assert read(unlogged).report["values"] == "unlogged"
    rare = np.random.default_rng(0).poisson(np.geomspace(0.001, 1, 30), (3000, 30))
    assert read(cells_by_genes(rare / rare.std(0))).report["values"] == "as given"


@pytest.mark.parametrize("logged", [False, True])
def test_a_perturbation_of_abundant_genes_moves_no_others(logged, stored_as):
    rng, group = np.random.default_rng(0), np.arange(1200) // 300
    rate = np.r_[40, 30, 30, np.full(27, 5)] * rng.lognormal(0, 0.3, (1200, 1))
    rate[group == 1, :3] /= 5
    x = rng.poisson(rate).astype(np.float32)
    adata = cells_by_genes(lognorm(x, x.sum(1)) if logged else x)

    def shift(**options):
        values = read(stored_as(adata), **options).matrix.dense()[:, 3:]
        return values[group == 1].mean() - values[group == 0].mean()

    assert shift() > 0.3
    assert abs(shift(robust_depth=True, groups=group, hidden_factors=True)) < 0.02


def test_a_strong_programme_hardly_moves_size_factors():
    rng = np.random.default_rng(0)
    on = rng.random(1000) < 0.5
    x = rng.poisson(np.where(on[:, None] & (np.arange(60) < 6), 80, 5) * rng.lognormal(0, 0.3, (1000, 1)))
    depth = read(cells_by_genes(x), robust_depth=True).depth
    assert x[on].sum(1).mean() / x[~on].sum(1).mean() > 2.4
    assert depth[on].mean() / depth[~on].mean() < 1.2


def transcriptome():
    """Twenty well expressed genes vary a little; the others, at about one count, vary more by noise alone."""
    rng = np.random.default_rng(1)
    rate = np.tile(rng.lognormal(0, 1.2, 200), (1500, 1))
    rate[:, :20] = 15 * rng.lognormal(0, 0.35, (1500, 20))
    return rng.poisson(rate)


@pytest.mark.parametrize("prepare", [np.array, lambda x: np.log1p(3.0 * x)], ids=["counts", "logged"])
def test_a_transcriptome_keeps_signal_rather_than_noise(prepare, caplog):
    adata = cells_by_genes(prepare(transcriptome()), total_counts=1000)
    found = read(adata, max_genes=25, keep_genes=[150])
    assert set(found.genes) >= {*range(20), 150}
    assert (len(found.genes), found.report["n_genes_over_limit"]) == (25, 175)
    assert "most informative" in caplog.text
    assert set(read(adata[:, ::-1], max_genes=25, keep_genes=[49]).names) == set(found.names)


def test_poisson_genes_have_no_signal():
    x = np.log1p(2.0 * np.random.default_rng(0).poisson(np.geomspace(0.02, 50, 40), (20000, 40)))
    assert np.abs(signal_variance(x.mean(0), x.var(0), (x > 0).mean(0))).max() < 0.03


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_values_that_are_not_finite_are_named(value):
    adata = cells_by_genes(LOGGED)
    adata.X[3, 7] = value
    with pytest.raises(ValueError, match="1 NaN or infinite values, in genes 'G7'"):
        read(adata)


def test_repeated_names_are_named():
    adata = cells_by_genes(LOGGED)
    adata.var.index = ["G1", *adata.var_names[1:]]
    with pytest.raises(ValueError, match=r"'G1'.*make_unique"):
        read(adata)


@pytest.mark.parametrize(
    ("adata", "options", "message"),
    [
        (cells_by_genes(COUNTS), {"layer": "spliced"}, "no 'spliced' in adata.layers; found none"),
        (cells_by_genes(COUNTS), {"mask_var": "hvg"}, "no column 'hvg' in adata.var"),
        (cells_by_genes(COUNTS), {"mask_var": ["G1", "G2"]}, "isin"),
        (cells_by_genes(COUNTS), {"mask_var": np.arange(30)}, "True or False"),
        (cells_by_genes(COUNTS), {"mask_var": np.zeros(30, bool)}, "0 genes are selected"),
        (cells_by_genes(COUNTS), {"depth_key": "size"}, "depth_key: no column 'size'"),
        (cells_by_genes(LOGGED, size=DEPTH), {"depth_key": "size"}, "already logged"),
        (cells_by_genes(COUNTS * 0), {}, "Only 0 cells"),
        (cells_by_genes(COUNTS, total_counts=np.r_[np.nan, DEPTH[1:]]), {}, "total_counts.*in 1 cells"),
    ],
)
def test_bad_input_names_its_cause(adata, options, message):
    with pytest.raises((KeyError, ValueError), match=message):
        read(adata, **options)
