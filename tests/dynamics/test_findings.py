"""Edges from each source of rates, and nothing where nothing moves."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.integrate import odeint
from scipy.sparse import csgraph

import causal_sc as csc
from causal_sc._dynamics import rates


def called(adata):
    return np.sign(adata.varp["geass"].toarray())


def flagged(adata):
    return (adata.var["geass_source"] | adata.var["geass_sink"]).to_numpy()


def assert_recovers(adata, least):
    truth = adata.varp["truth"].toarray()
    assert ((called(adata) == truth) & (truth != 0)).sum() >= least
    # The start of the cascade and the choice of a branch have hidden causes, for which other genes stand in.
    hidden = (truth.any(1) & ~truth.any(0)) | truth[(truth != 0).sum(1) > 1].any(0)
    assert not (called(adata) * (called(adata) != truth))[:, ~hidden].any()


def edges(adata, **arguments):
    return csc.get.edges(csc.tl.geass(adata, "velocity_graph", stages="moments", copy=True, **arguments), "geass")


def along(x, time, **arguments):
    adata = ad.AnnData(np.asarray(x, "float32"))
    adata.obs["time"] = time
    csc.pp.time_graph(adata, "time")
    return csc.tl.geass(adata, "time_graph", copy=True, **arguments)


def test_splicing_gives_the_direct_links_with_their_signs(fitted):
    assert_recovers(fitted, 6)
    assert (csc.get.edges(fitted, "geass")["support"] > 0.7).all()
    assert not (flagged(fitted) & (abs(fitted.varp["truth"] + fitted.varp["truth"].T).sum(0).A1 == 0)).any()


def test_pseudotime_gives_them_without_unspliced_reads(cells):
    adata = cells.copy()
    del adata.layers["unspliced"]
    csc.pp.time_graph(adata, "pseudotime", groupby="lineage")
    csc.tl.geass(adata, "time_graph", stages="moments")
    assert_recovers(adata, 4)


def test_a_graph_alone_gives_the_order_and_says_why_it_gives_no_edges(cells):
    adata = cells.copy()
    del adata.layers["unspliced"]
    csc.tl.geass(adata, "velocity_graph")
    assert csc.get.edges(adata, "geass").empty
    assert "a graph alone" in csc.get.summary(adata)
    upstream = np.isfinite(csgraph.shortest_path(adata.varp["truth"] != 0))
    found, cascade = csc.get.associations(adata), (upstream | upstream.T).sum(0) > 1
    ends = tuple(adata.var_names.get_indexer(found[end]) for end in ("source", "target"))
    assert upstream[ends].sum() >= max(3, 2 * upstream.T[ends].sum())
    assert flagged(adata)[cascade].sum() >= 4
    assert flagged(adata)[~cascade].sum() <= 1  # dividing by the sum of so few genes mirrors the cascade
    assert len(csc.pl.geass_time(adata, "pseudotime", show=False).get_yticklabels()) == flagged(adata).sum()


def test_a_regulator_that_acts_only_in_a_product_is_found():
    rng = np.random.default_rng(0)
    x = odeint(
        lambda x, _: (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 12, rng.normal(size=16), np.arange(800) / 16
    )
    adata = along(x[100:] + rng.normal(0, 0.1, (700, 16)), np.arange(700), stages="moments")
    truth = sum(np.roll(np.eye(16), step, 0) for step in (1, -1, -2)) > 0
    assert (called(adata) != 0)[truth].mean() > 0.8
    assert not called(adata)[~truth].any()


def test_a_target_that_changes_with_its_regulator_alone_is_not_at_rest(cells):
    rng = np.random.default_rng(0)
    level = 2 + rng.normal(0, 0.4, cells.shape)
    spliced, unspliced = level.copy(), level - 1
    unspliced[:, 1] += level[:, 0] - 2
    adata = cells.copy()
    adata.layers["spliced"], adata.layers["unspliced"] = rng.poisson(np.exp([spliced, unspliced]))
    adata.X = adata.layers["spliced"]
    assert edges(adata)[["source", "target"]].to_numpy().tolist() == [list(adata.var_names[:2])]


def test_edges_depend_on_neither_the_graph_nor_the_error_rate(cells):
    other = cells.copy()
    other.uns["velocity_graph_neg"] = other.uns["velocity_graph_neg"] * 0
    pd.testing.assert_frame_equal(edges(other), expected := edges(cells))
    strict = edges(cells, fdr=expected["qvalue"].median())
    assert 0 < len(strict) < len(expected)
    np.testing.assert_array_equal(strict["qvalue"], expected["qvalue"][: len(strict)])


@pytest.mark.parametrize("form", ["divided", "logged", "dense", "kallisto"])
def test_layers_may_come_in_the_forms_that_tools_leave(cells, form):
    adata = cells.copy()
    for name, other in (("spliced", "mature"), ("unspliced", "nascent")):
        x = adata.layers.pop(name).toarray()
        x = x * (np.median(x.sum(1)) / x.sum(1))[:, None] if form in {"divided", "logged"} else x
        x = np.log1p(x) if form == "logged" else x
        adata.layers[other if form == "kallisto" else name] = x if form == "dense" else sparse.csc_matrix(x)
    pd.testing.assert_frame_equal(edges(adata), edges(cells), rtol=0.02)


def test_scaled_layers_are_refused(cells):
    adata = cells.copy()
    adata.layers["unspliced"] = adata.layers["unspliced"].toarray() - 1
    with pytest.raises(ValueError, match=r"'unspliced'.*negative"):
        csc.tl.geass(adata, "velocity_graph")


@pytest.mark.parametrize("reads", ["thinned", "shuffled", "none"])
def test_unspliced_reads_without_information_give_nothing(cells, reads):
    adata, rng = cells.copy(), np.random.default_rng(0)
    spliced = adata.layers["spliced"].toarray().astype(int)
    fifth = rng.binomial(spliced, 0.2) * (reads != "none")
    adata.X = adata.layers["spliced"] = spliced - fifth * (reads == "thinned")
    adata.layers["unspliced"] = rng.permutation(fifth) if reads == "shuffled" else fifth
    csc.tl.geass(adata, "velocity_graph")
    assert not flagged(adata).any()
    assert csc.get.associations(adata).empty


def test_a_pseudotime_through_separate_clusters_gives_nothing():
    rng = np.random.default_rng(0)
    kind = rng.integers(4, size=1200)
    counts = rng.poisson(np.exp(1 + rng.normal(size=(4, 80))[kind]))
    adata = along(counts, kind + rng.random(1200))
    assert not flagged(adata).any()
    assert csc.get.associations(adata).empty


@pytest.mark.parametrize("follow_time", [False, True])
def test_a_pseudotime_from_the_same_cells_joins_no_unrelated_genes(follow_time):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 12)) + follow_time * 2 * np.tanh(6 * (rng.random((1500, 1)) - rng.random(12)))
    adata = along(x, np.linalg.svd(x - x.mean(0), full_matrices=False)[0][:, 0], stages="moments")
    assert csc.get.edges(adata, "geass").empty
    assert csc.get.associations(adata).empty != follow_time


def test_sources_and_a_prior_narrow_the_edges(cells):
    pairs = edges(cells)[["source", "target"]]
    assert set(edges(cells, sources=[pairs["source"][0].upper(), "absent"])["source"]) == {pairs["source"][0]}
    prior = pd.concat([pairs[:2], pd.DataFrame({"source": cells.var_names[:3], "target": cells.var_names[1:4]})])
    assert set(map(tuple, edges(cells, prior=prior).to_numpy()[:, :2])) == set(map(tuple, pairs[:2].to_numpy()))


@pytest.mark.parametrize("seed", range(3))
def test_a_lasting_hidden_state_joins_no_genes_of_a_small_panel(seed):
    adata = csc.datasets.series(n_cells=3000, n_genes=15, n_links=0, rng=seed)
    assert not flagged(csc.tl.geass(adata, "time_graph", copy=True)).any()


def test_a_sample_of_a_long_series_gives_its_pairs_and_scores_every_row(monkeypatch):
    adata = csc.datasets.series(n_cells=3000, n_genes=12, n_links=3, effect=0.8)
    whole = csc.tl.geass(adata, "time_graph", stages="moments", copy=True)
    monkeypatch.setattr(rates, "TESTED_CELLS", 1000)
    csc.tl.geass(adata, "time_graph", stages="moments")
    assert "A random 1,0" in csc.get.summary(adata)
    np.testing.assert_array_equal(called(adata), called(whole))
    assert np.corrcoef(csc.get.strength(adata), csc.get.strength(whole))[0, 1] > 0.95
