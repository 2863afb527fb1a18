"""Candidates, receptors, sets of targets, named pairs, and the summary."""

import logging

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import causal_sc as csc

MOMENTS = {"stages": "moments", "cell_type_key": "type", "copy": True}


@pytest.fixture(scope="module")
def adata(slide):
    """g0 raises g1 clearly. g2 raises g3 weakly. g4 moves each of g10 to g29 by a trace. Only A has g8."""
    cells = slide(3000, 60)
    x = cells.x
    x[:, 1] += 0.5 * cells.seen(x[:, 0]) * (cells.kind == "A")
    x[:, 3] += 0.11 * cells.seen(x[:, 2])
    x[:, 10:30] += 0.04 * cells.seen(x[:, 4], 40)[:, None] * np.resize([1, -1], 20)
    x[:, 8] = np.abs(x[:, 8]) * (cells.kind == "A")
    x[:, 9] = -np.abs(x[:, 9])
    return cells.adata()


@pytest.fixture(scope="module")
def fitted(adata):
    return csc.tl.geass(adata, **MOMENTS)


def arrows(adata):
    return set(csc.get.edges(adata, "geass")[["source", "target"]].itertuples(index=False, name=None))


@pytest.mark.parametrize(
    "known",
    [
        {"sources": [" G2", "absent"], "targets": "g3"},
        {"prior": pd.DataFrame({"Source": ["g2", "absent"], "Target": ["g3", "g3"]})},
    ],
    ids=["lists", "table"],
)
def test_narrowing_gains_power_and_tests_nothing_else(adata, fitted, known):
    assert ("g2", "g3") not in arrows(fitted)
    narrowed = csc.tl.geass(adata, **known, **MOMENTS)
    assert arrows(narrowed) == {("g2", "g3")}
    assert "1 absent name" in csc.get.summary(narrowed)


@pytest.mark.parametrize("names", [("ligand", "receptor"), ("ligand_complex", "receptor_complex")])
def test_a_finding_lists_the_receptors_of_its_receivers(adata, names):
    table = pd.DataFrame([("g0", "g8_unmeasured"), ("g0", "g8_g9"), ("g2_g4", "unmeasured")], columns=names)
    edges = csc.get.edges(csc.tl.geass(adata, prior=table, **MOMENTS), "geass", uncalled=True)
    assert set(edges["source"]) <= {"g0", "g2", "g4"}
    assert edges.iloc[0][["source", "receiver", "receptors"]].tolist() == ["g0", "A", "g8_unmeasured (100%)"]
    assert set(edges.query("source != 'g0'")["receptors"]) == {"none measured"}


def test_a_set_of_targets_shows_what_no_single_one_does(adata):
    sets = pd.DataFrame({"target": adata.var_names[10:30], "weight": np.resize([1, -1], 20)})
    result = csc.tl.geass(adata, prior=pd.DataFrame({"source": ["g4", "g5", "g6"]}).merge(sets, how="cross"), **MOMENTS)
    found = csc.get.target_sets(result).query("qvalue < 0.05")
    assert len(csc.get.associations(result)) <= 2
    assert set(found["source"]) == {"g4"}
    assert found.iloc[0][["n_targets", "weight"]].tolist() == [20, pytest.approx(0.18, abs=0.05)]


@pytest.mark.parametrize(
    ("known", "message"),
    [
        ({"sources": ["absent"]}, "sources names no modelled gene"),
        ({"sources": "g0", "targets": "g0"}, "leave no pair"),
        ({"prior": pd.DataFrame({"gene": ["g0"], "pathway": ["g1"]})}, "'ligand' and 'receptor'"),
        ({"prior": pd.DataFrame({"source": ["g0"], "target": ["g1"], "weight": ["1,5"]})}, "must hold numbers"),
    ],
)
def test_knowledge_that_cannot_be_used_is_named(adata, known, message):
    with pytest.raises(ValueError, match=message):
        csc.tl.geass(adata, **known)


def test_a_named_pair_gets_an_interval_and_can_then_be_plotted(fitted, tmp_path):
    adata = fitted.copy()
    with pytest.raises(KeyError, match=r"tl\.geass_pairs"):
        csc.pl.geass_distances(adata, "g2", "g3")
    table = csc.tl.geass_pairs(adata, [("g2", "g3"), ("g40", "g41"), ("A", "g41"), ("g0", "g1")])
    contact = table.query("claim == 'edge' and receiver == 'all'").sort_values("range").drop_duplicates("source")
    weak, nothing = (contact.set_index("source").loc[gene] for gene in ("g2", "g40"))
    assert 0 < weak["low"] < 0.11 < weak["high"]
    assert weak["weight"] < weak["detectable"] < 0.15
    assert nothing["low"] < 0 < nothing["high"]
    assert set(table.query("source == 'A'")["claim"]) == {"association"}
    csc.tl.geass_pairs(adata, ("g2", "g3"))
    with ad.settings.override(allow_write_nullable_strings=True):
        adata.write_h5ad(tmp_path / "named.h5ad")
    adata = ad.read_h5ad(tmp_path / "named.h5ad")
    for plot in (csc.pl.geass_distances, csc.pl.geass_response, csc.pl.geass_cells, csc.pl.geass_senders):
        assert "tested as" in plot(adata, source="g2", target="g3", show=False).get_title().replace("\n", " ")
    plt.close("all")
    assert arrows(adata) == arrows(fitted)
    np.testing.assert_array_equal(csc.get.strength(adata), csc.get.strength(fitted))


@pytest.mark.parametrize(("pairs", "message"), [(("g0", "absent"), "absent"), (("g0", "g0"), "itself"), ("g0", "list")])
def test_a_bad_pair_is_named(fitted, pairs, message):
    with pytest.raises((KeyError, ValueError), match=message):
        csc.tl.geass_pairs(fitted.copy(), pairs)


def test_genes_that_only_fill_n_genes_are_shown_as_not_significant(adata):
    result = csc.tl.geass(adata, n_genes=6, **MOMENTS)
    assert (result.var["geass_source"] | result.var["geass_sink"]).sum() == 6
    assert result.var_names[result.var["geass_significant"]].tolist() == ["g0", "g1"]
    assert "2 are significant and 4 are not" in csc.get.summary(result)
    for plot in (csc.pl.geass, csc.pl.geass_genes):
        assert "not significant" in [text.get_text() for text in plot(result, show=False).get_legend().get_texts()]
    plt.close("all")


def test_a_fit_ends_with_its_summary(plain_screen, caplog, capsys, monkeypatch):
    logger = logging.getLogger("causal_sc")
    with caplog.at_level(logging.INFO, "causal_sc"):
        screen = csc.tl.nodags(plain_screen, copy=True)
    assert caplog.messages[-1] == csc.get.summary(screen)
    assert f"{screen.varp['nodags'].nnz} edges" in caplog.messages[-1]
    monkeypatch.setattr(logger, "propagate", False)  # as if logging had never been set up
    csc.tl.nodags(screen)
    assert capsys.readouterr().err == csc.get.summary(screen) + "\n"
    with caplog.at_level(logging.WARNING, "causal_sc"):
        csc.tl.nodags(screen)
    assert not capsys.readouterr().err
