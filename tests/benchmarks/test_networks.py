import anndata as ad
import numpy as np
import pytest
from scipy import stats

from benchmarks.data import read
from benchmarks.jobs import Settings
from benchmarks.networks import along_time, methods, screens, slides
from benchmarks.networks.case import Case, score_answers
from benchmarks.networks.significance import ranked_and_called
from benchmarks.suites import PROBLEMS
from benchmarks.tissue import mean_over, neighbours

TRUTH = np.array([[0, 1, 0], [0, 0, 1], [0, 0, 0]], bool)


def case(**changes):
    fields = {"truth": TRUTH, "scored": ~np.eye(3, dtype=bool)} | changes
    return Case(adata=ad.AnnData(), tool="geass", options={}, arrays={}, **fields)


def test_precision_is_averaged_over_files_and_counts_are_added():
    right, backwards = ({"score": edges * 1.0, "called": edges} for edges in (TRUTH, TRUTH.T))
    row = score_answers([case(), case()], [right, backwards])
    assert row == {"files": 2, "true": 4, "found": 2, "false": 2, "average_precision": pytest.approx((1 + 2 / 6) / 2)}


def test_in_tissue_a_pair_counts_once_whichever_way_it_points():
    both = TRUTH | TRUTH.T
    for edges in (TRUTH.T, both):
        row = score_answers(
            [case(either_way=True, scored=np.triu(both | True, 1))], [{"score": edges, "called": edges}]
        )
        assert (row["found"], row["false"], row["average_precision"]) == (2, 0, 1)


def test_tests_that_were_not_made_are_neither_called_nor_counted():
    z = np.full((50, 2, 2), np.nan)
    z[0] = [[9, -2.1], [np.nan, 9]]
    answer = ranked_and_called(z)
    np.testing.assert_array_equal(answer["score"], [[0, 2.1], [0, 0]])
    np.testing.assert_array_equal(answer["called"], [[False, True], [False, False]])


@pytest.mark.parametrize(
    ("problem", "baseline"),
    [
        ("Lorenz-96", along_time.ridge),
        ("Lorenz-96", along_time.trees),
        ("BoolODE knock-outs", screens.differential_expression),
        ("BoolODE knock-outs", screens.fold_change),
        ("BoolODE knock-outs", screens.z_score),
        ("hypothalamus planted", slides.correlation),
    ],
)
def test_baselines_rank_far_above_chance(problem, baseline, folder):
    (one,) = PROBLEMS[problem](folder)
    row = methods.baseline(PROBLEMS[problem], baseline, Settings(cache=folder, data=folder))
    assert row["average_precision"] > 5 * one.truth[one.scored].mean()
    assert "truth" not in one.adata.varp or not one.adata.varp["truth"].nnz


def test_our_fit_finds_planted_pairs(folder):
    row = methods.ours(PROBLEMS["hypothalamus planted"], {}, Settings(cache=folder, data=folder))
    assert (row["true"], row["true_genes"]) == (9, 18)
    assert row["found"] > row["false"]
    assert row["found_genes"] >= 2 * row["found"]


def test_the_sinks_of_a_module_follow_its_sources(folder):
    (one,) = PROBLEMS["one section module"](folder)
    sources, sinks = (one.arrays["x"][:, one.truth.any(axis)].sum(1) for axis in (1, 0))
    assert one.truth.sum() == 36
    assert stats.pearsonr(mean_over(neighbours(one.adata, 6)) @ sources, sinks).statistic > 0.15


def test_turning_unlinks_the_halves_and_keeps_the_texture_of_each():
    rng = np.random.default_rng(0)
    xy = rng.random((4000, 2))
    before = rng.poisson(5 * np.exp(np.outer(np.sin(20 * xy[:, 0]), np.linspace(-1, 1, 20))))
    adata = ad.AnnData(before.astype(float), obsm={"spatial": xy})
    adata.obs["slide"] = adata.obs["cell_type"] = "only"
    counts, moved, _ = slides._unlink_halves(adata, rng)
    np.testing.assert_array_equal(counts[:, ~moved], before[:, ~moved])
    first, second = (np.log1p(counts[:, half][:, [0, -1]]) @ [1, -1] for half in (moved, ~moved))
    nearby = mean_over(neighbours(adata, 6)) @ first
    assert stats.pearsonr(nearby, first).statistic > 0.5
    assert abs(stats.pearsonr(nearby, second).statistic) < 0.1


def test_leaking_moves_transcripts_and_loses_none(folder):
    (adata,) = read(folder, slides.FILES["hypothalamus"])
    null = slides.leaking(adata.copy(), np.random.default_rng(0))
    np.testing.assert_array_equal(null.adata.X.sum(0), adata.X.sum(0))
    assert null.adata.X.nnz > adata.X.nnz
    assert not null.truth.any()
