import numpy as np
import pytest
from scipy.stats import multivariate_normal

import causal_sc as csc


def fitted(**options):
    adata = csc.datasets.screen(**{"n_genes": 12, "n_factors": 1, "n_cells_per_perturbation": 300} | options)
    return csc.tl.nodags(adata, copy=True)


def test_the_model_beats_the_baselines_where_there_is_a_network():
    adata = fitted(n_cells_per_perturbation=600)
    table = csc.tl.nodags_evaluate(adata, n_folds=3)
    assert table["shift_rmse"].sort_values().index[:2].tolist() == ["noise floor", "nodags"]
    assert table["nll"].idxmin() == "nodags"
    assert "the model beats" in table.attrs["verdict"]
    assert sorted(adata.uns["nodags"]["evaluation"]["perturbations"]) == list(adata.var_names)


def test_it_says_so_where_there_is_none(caplog):
    table = csc.tl.nodags_evaluate(fitted(degree=0, n_loops=0), n_folds=2)
    assert table.loc["no change", "shift_rmse"] == pytest.approx(table.loc["noise floor", "shift_rmse"], rel=0.3)
    assert "does not" in caplog.text


def test_predictions_use_nothing_of_the_held_out_cells():
    adata = fitted()
    spoiled, held = adata.copy(), (adata.obs["perturbation"] == "GENE01").to_numpy()
    spoiled.X = spoiled.X.toarray() + 3 * held[:, None]
    for each in (adata, spoiled):
        csc.tl.nodags_evaluate(each, held_out="GENE01")
    first, second = adata.uns["nodags"]["evaluation"], spoiled.uns["nodags"]["evaluation"]
    np.testing.assert_allclose(second["predicted"], first["predicted"], atol=1e-3)
    np.testing.assert_allclose(second["observed"], first["observed"] + 3, atol=1e-3)


def test_the_baseline_density_is_scipys_over_the_untargeted_genes():
    adata = fitted()
    x, label = adata.to_df().iloc[:, 1:], adata.obs["perturbation"].astype(str)
    within = (x - x.groupby(label).transform("mean"))[label != "GENE01"]
    gaussian = multivariate_normal(x[label == "control"].mean(), within.cov())
    expected = -gaussian.logpdf(x[label == "GENE01"]).mean() / adata.n_vars
    assert csc.tl.nodags_evaluate(adata, held_out="GENE01").loc["no change", "nll"] == pytest.approx(expected, abs=5e-3)


def test_unseen_pairs_are_scored_beside_ridge_with_honest_intervals():
    adata = fitted(n_combinations=20)
    table, evaluation = csc.tl.nodags_evaluate(adata, n_folds=3), adata.uns["nodags"]["evaluation"]
    assert all("+" in label for label in evaluation["perturbations"])
    assert table.loc["nodags", "excess"] < table.loc["ridge", "excess"]
    assert 0.83 < table.loc["nodags", "coverage"] < 0.96
    rows = zip(evaluation["predicted"], evaluation["observed"], ~evaluation["targeted"], strict=True)
    expected = np.mean([np.corrcoef(one[free], other[free])[0, 1] for one, other, free in rows])
    assert table.loc["nodags", "shift_r"] == pytest.approx(expected, abs=1e-4)


def test_the_additive_baseline_predicts_combinations_from_their_parts():
    adata = fitted(n_combinations=3)
    pairs = [label for label in adata.obs["perturbation"].unique() if "+" in label]
    error = csc.tl.nodags_evaluate(adata, held_out=pairs)["shift_rmse"]
    assert error["additive"] < 0.6 * error["mean perturbation"]
    with pytest.raises(ValueError, match="one left to learn from"):
        csc.tl.nodags_evaluate(adata, held_out=[*pairs, *adata.var_names])


def test_the_flow_has_the_lower_interventional_nll_on_a_bent_mechanism():
    adata = csc.datasets.sem(n_genes=8, mechanism="abs", n_cells_per_perturbation=1000)
    nll = {}
    for mechanism in ("linear", "neural"):
        csc.tl.nodags(adata, intervention="hard", mechanism=mechanism)
        nll[mechanism] = csc.tl.nodags_evaluate(adata, held_out=["GENE1", "GENE2"]).loc["nodags", "nll"]
    assert nll["linear"] - 0.2 < nll["neural"] < nll["linear"]
