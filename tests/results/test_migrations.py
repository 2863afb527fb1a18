"""Files that release 0.1 wrote, with what its getters gave."""

from pathlib import Path

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import causal_sc as csc


def read(name):
    return ad.read_h5ad(Path(__file__).with_name("format_1") / f"{name}.h5ad")


@pytest.mark.parametrize(("name", "key"), [("tissue", "geass"), ("series", "geass"), ("screen", "nodags")])
@pytest.mark.parametrize("through_zarr", [False, True])
def test_the_edges_are_those_that_were_stored(name, key, through_zarr, tmp_path):
    adata = read(name)
    if through_zarr:
        with ad.settings.override(allow_write_nullable_strings=True):
            adata.write_zarr(tmp_path / "old.zarr")
        adata = ad.read_zarr(tmp_path / "old.zarr")
    expected, found = adata.uns["expected"]["edges"], csc.get.edges(adata, key)
    assert adata.uns[key]["format_version"] == 1
    assert len(expected) > 0
    pd.testing.assert_frame_equal(found[expected.columns].astype(str), expected.astype(str), check_index_type=False)
    assert f"{adata.n_obs:,} cells" in csc.get.summary(adata)


@pytest.mark.parametrize("name", ["tissue", "series"])
def test_geass_gains_the_new_columns_and_keeps_its_strength(name):
    adata = read(name)
    expected, edges = adata.uns["expected"], csc.get.edges(adata, "geass")
    assert set(edges["receiver"]) == {"all"}
    np.testing.assert_allclose(edges["weight"].abs() / edges["se"], edges["z"], rtol=1e-5)
    assert csc.get.associations(adata).empty
    assert csc.get.programmes(adata).empty
    strength = csc.get.strength(adata, expected["source"], expected["target"])
    np.testing.assert_allclose(strength, expected["strength"], atol=1e-4)


def test_every_table_and_plot_of_tissue_works():
    adata = read("tissue")
    adata.obs["time"] = np.linspace(0, 1, adata.n_obs)
    assert csc.get.senders(adata, "cell_type").to_numpy().sum() == pytest.approx(
        csc.get.strength(adata).mean(), rel=1e-3
    )
    assert len(csc.get.contrast(adata, "sample", "condition")) == len(csc.get.edges(adata, "geass"))
    arguments = {
        "geass_time": ["time"],
        "geass_regulator": ["time"],
        "geass_senders": ["cell_type"],
        "geass_samples": ["sample"],
    }
    for name in (name for name in csc.pl.__all__ if name.startswith("geass") and name != "geass_drivers"):
        ax = getattr(csc.pl, name)(adata, *arguments.get(name, ()), show=False)
        assert ax.has_data() or ax.texts
        plt.close(ax.figure)


def test_a_screen_predicts_as_before_and_can_be_evaluated(tmp_path):
    adata = read("screen")
    predicted = csc.tl.nodags_predict(adata, ["+".join(adata.var_names[:2])])
    np.testing.assert_allclose(predicted, adata.uns["expected"]["predicted"], atol=1e-4)
    assert csc.get.shifts(adata).empty
    assert csc.get.guides(adata).empty
    assert csc.get.interactions(adata).empty
    assert csc.get.graph(adata).number_of_edges() == len(csc.get.edges(adata, "nodags"))
    assert len(csc.get.loops(adata)) * len(csc.get.effects(adata)) * len(csc.tl.nodags_design(adata)) > 0
    assert len(csc.tl.nodags_rank(adata, down="GENE3", max_targets=2)) > 0
    assert csc.tl.nodags_predict(adata, "GENE1", n_cells=5).shape == (5, 6)
    csc.tl.nodags_evaluate(adata, n_folds=2)
    csc.tl.nodags_calibrate(adata, plot=False)
    for name in (name for name in csc.pl.__all__ if name.startswith("nodags")):
        ax = getattr(csc.pl, name)(adata, show=False)
        assert ax.has_data() or ax.texts
        plt.close(ax.figure)
    with ad.settings.override(allow_write_nullable_strings=True):
        adata.write_h5ad(tmp_path / "again.h5ad")
    again = csc.tl.nodags_predict(ad.read_h5ad(tmp_path / "again.h5ad"), predicted.index)
    np.testing.assert_allclose(again, predicted, atol=1e-6)
    csc.tl.nodags(adata, covariates="batch")
    assert "evaluation" not in adata.uns["nodags"]


def test_what_format_1_cannot_follow_is_refused():
    adata = read("tissue")
    with pytest.raises(ValueError, match="subset"):
        csc.get.strength(adata[:500])
    adata.var_names = adata.var_names + "_new"
    with pytest.raises(ValueError, match="renamed"):
        csc.get.edges(adata, "geass")


def test_a_new_fit_replaces_an_old_one():
    adata = read("series")
    csc.tl.geass(adata, "time_graph")
    assert adata.uns["geass"]["format_version"] == 2
