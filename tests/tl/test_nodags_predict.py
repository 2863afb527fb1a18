import anndata as ad
import numpy as np
import pandas as pd
import pytest

import causal_sc as csc

UNSEEN = ["GENE03", "GENE07", "GENE11"]


@pytest.fixture(scope="module")
def whole():
    return csc.datasets.screen(n_genes=15, n_factors=1, n_cells_per_perturbation=500, n_combinations=4, n_unmeasured=1)


@pytest.fixture(scope="module")
def fitted(whole):
    label = whole.obs["perturbation"]
    return csc.tl.nodags(
        whole[~(label.isin(UNSEEN) | label.str.contains("+", regex=False))], covariates="batch", copy=True
    )


def observed(adata):
    means = adata.to_df().groupby(adata.obs["perturbation"].astype(str)).mean()
    return (means - means.loc["control"]).drop("control")


def test_unseen_and_combined_perturbations(whole, fitted):
    shifts = observed(whole)
    labels = [label for label in shifts.index if "+" in label or label in [*UNSEEN, "GENE16"]]
    predicted = csc.tl.nodags_predict(fitted, labels)
    others = np.array([[gene not in label for gene in whole.var_names] for label in labels])
    assert list(predicted.columns) == list(whole.var_names)
    assert np.corrcoef(predicted.to_numpy()[others], shifts.loc[labels].to_numpy()[others])[0, 1] > 0.8


def test_strength_scales_and_reverses_the_shift(fitted):
    down, up = (csc.tl.nodags_predict(fitted, "gene01", strength=strength) for strength in (-0.2, 0.4))
    np.testing.assert_allclose(up, -2 * down, atol=1e-5)
    assert down.iloc[0, 0] == pytest.approx(-0.2, abs=0.01)
    assert not csc.tl.nodags_predict(fitted, "control").to_numpy().any()


def test_drawn_cells_look_like_the_screen(whole, fitted):
    drawn = csc.tl.nodags_predict(fitted, ["control", "GENE01"], n_cells=3000)
    controls = whole.to_df()[whole.obs["perturbation"] == "control"]
    np.testing.assert_allclose(observed(drawn), csc.tl.nodags_predict(fitted, "GENE01"), atol=0.08)
    np.testing.assert_allclose(drawn.X[:3000].mean(0), controls.mean(), atol=0.1)
    np.testing.assert_allclose(drawn.X[:3000].std(0), controls.std(), rtol=0.2)


def test_rank_agrees_with_prediction(fitted):
    ranked = csc.tl.nodags_rank(fitted, up="GENE02", down=["GENE05"], n_top=16).set_index("perturbation")
    shifts = csc.tl.nodags_predict(fitted, ranked.index).drop(["GENE02", "GENE05"])
    np.testing.assert_allclose(ranked["score"][shifts.index], (shifts["GENE02"] - shifts["GENE05"]) / 2, atol=1e-6)
    assert ranked["score"].is_monotonic_decreasing
    assert not ranked["tested"][UNSEEN].any()


@pytest.mark.parametrize(
    ("call", "message"),
    [({"perturbations": "GENE99"}, "not in the model"), ({"perturbations": []}, "empty"),
     ({"perturbations": "GENE16", "strength": -1}, "not measured"),
     ({"perturbations": "GENE01", "strength": np.nan}, "finite"),
     ({"perturbations": "GENE01", "interval": 90}, "between 0 and 1"),
     ({"perturbations": "GENE01", "n_cells": 10**9}, "the limit is")],
)  # fmt: skip
def test_bad_requests(fitted, call, message):
    with pytest.raises(ValueError, match=message):
        csc.tl.nodags_predict(fitted, **call)


def test_a_neural_fit_with_every_option_survives_a_file(tmp_path):
    adata = csc.datasets.sem(n_genes=5, mechanism="relu", n_controls=200, n_cells_per_perturbation=200)
    adata.obs["perturbation"] = adata.obs["perturbation"].cat.rename_categories(
        {"GENE1": "drug 1/2", "control": "DMSO"}
    )
    adata.var["symbol"], adata.var_names = adata.var_names, [f"ENSG{k}" for k in range(5)]
    csc.tl.nodags(
        adata, intervention="hard", mechanism="neural", control="DMSO", gene_symbols="symbol",
        targets={"drug 1/2": "GENE1"}, prior=["GENE1", "GENE2", "GENE3"],
    )  # fmt: skip
    before = csc.tl.nodags_evaluate(adata, held_out="GENE2")
    adata.write_zarr(tmp_path / "saved")
    ad.read_zarr(tmp_path / "saved").write_h5ad(tmp_path / "saved.h5ad")
    again = ad.read_h5ad(tmp_path / "saved.h5ad")
    pd.testing.assert_frame_equal(csc.tl.nodags_evaluate(again, held_out="GENE2"), before)
    expected = csc.tl.nodags_predict(adata, ["ENSG0", "ENSG1+ENSG2"])
    predicted = csc.tl.nodags_predict(again[:0, ::-1], ["drug 1/2", "GENE2+GENE3"])
    np.testing.assert_array_equal(predicted[expected.columns], expected)
    assert csc.tl.nodags_rank(again, up="GENE4").equals(csc.tl.nodags_rank(adata, up="ENSG3"))


def test_every_prediction_says_what_it_rests_on(fitted, caplog):
    labels = ["control", "GENE01", "GENE01+GENE02", "GENE03"]
    table = csc.tl.nodags_predict(fitted, labels, interval=0.9)
    basis = table.groupby("perturbation")["basis"].first()[labels].tolist()
    assert basis == ["control", "observed", "targets observed apart", "untested: co-variation"]
    assert "'GENE03'" in caplog.text
    np.testing.assert_array_equal(table["shift"], csc.tl.nodags_predict(fitted, labels).to_numpy().ravel())
    assert ((table["low"] < table["shift"]) & (table["shift"] < table["high"])).all()
    se = table.groupby("perturbation")["se"].mean()
    assert se["GENE03"] > se["GENE01"]


def test_an_observed_perturbation_is_denoised():
    adata = csc.datasets.screen(n_genes=25, n_cells_per_perturbation=1200, n_controls=4000)
    few = np.arange(adata.n_obs) % 10 == 0
    part, truth = csc.tl.nodags(adata[few], copy=True), observed(adata[~few])
    errors = [
        np.square(guess - truth).mean(axis=None) for guess in (csc.tl.nodags_predict(part, truth.index), observed(part))
    ]
    assert errors[0] < 0.6 * errors[1]


def test_rank_finds_the_pair_that_moves_two_separate_genes(fitted):
    edges = csc.get.edges(fitted, "nodags").query("weight > 0").drop_duplicates("source").drop_duplicates("target")
    goal = list(edges["target"][:2])
    ranked = csc.tl.nodags_rank(fitted, down=goal, max_targets=2)
    best = ranked.iloc[0]
    assert "+" in best["perturbation"]
    assert best["score"] > 1.2 * csc.tl.nodags_rank(fitted, down=goal)["score"][0] > best["se"] > 0


def test_effects_put_tested_sources_first(fitted):
    effects = csc.get.effects(fitted)
    assert effects["tested"].is_monotonic_decreasing
    assert set(effects["source"][~effects["tested"]]) <= set(UNSEEN)
    assert not effects["tested"].all()
