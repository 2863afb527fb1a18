"""Regulons, activity, fates, drivers and knock-outs, with their plots."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.sparse import csgraph

import causal_sc as csc


def branch_genes(cells):
    """The cascade's genes that stay as they were in one lineage, by the fate in which they change."""
    late = cells.to_df().groupby(cells.obs["clusters"], observed=True).mean()
    apart = np.log((late.loc["early A"] + 1) / (late.loc["early B"] + 1))
    return {"late A": set(apart.index[apart > 0.4]), "late B": set(apart.index[apart < -0.4])}


def test_activity_is_the_weighted_sum_of_a_regulons_targets(fitted):
    net, activity = csc.get.regulons(fitted), csc.get.activity(fitted)
    assert list(net) == ["source", "target", "weight"]
    assert list(activity) == list(net["source"].unique())
    x = fitted.to_df()
    x = np.log1p(x.mul(x.sum(axis=1).median() / x.sum(axis=1), axis=0)).apply(stats.zscore)
    own = net[net["source"] == activity.columns[0]]
    np.testing.assert_allclose(
        activity.iloc[:, 0], stats.zscore(x[own["target"]] @ own["weight"].to_numpy()), atol=1e-3
    )


def test_each_fate_has_the_genes_and_edges_of_its_own_branch(fitted):
    drivers, genes = csc.get.drivers(fitted).query("significant and weight > 0"), branch_genes(fitted)
    for fate, own in genes.items():
        assert drivers[drivers["fate"] == fate]["gene"].iloc[0] in own
    for fate, other in (("late A", "late B"), ("late B", "late A")):
        cells = csc.get.strength(fitted, receiver=fate).ne(0).groupby(fitted.obs["clusters"], observed=True).mean()
        assert cells[["progenitor", fate, other]].tolist() == [1, 1, 0]
    early = csc.get.fates(fitted).groupby(fitted.obs["clusters"], observed=True).mean()
    assert early.loc["early A", "late A"] > 0.7 > 0.3 > early.loc["early B", "late A"]


@pytest.mark.parametrize("form", ["table", "saved by CellRank"])
def test_given_probabilities_are_used_as_they_are(fitted, form):
    adata, chance = fitted.copy(), csc.get.fates(fitted).iloc[:, ::-1]
    adata.obsm["lineages_fwd"] = chance if form == "table" else chance.to_numpy()
    adata.obs["term_states_fwd"] = pd.Categorical([None] * adata.n_obs, list(chance))
    csc.tl.geass(adata, "velocity_graph", fates="lineages_fwd", cell_type_key="clusters", stages="moments")
    pd.testing.assert_frame_equal(csc.get.fates(adata), chance)
    assert csc.get.drivers(adata)["gene"][0] in branch_genes(adata)["late B"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"fates": ["late A", "late B"]}, "cell_type_key"),
        ({"fates": "late A", "cell_type_key": "clusters"}, "2 to 30"),
        ({"fates": ["late A", "late C"], "cell_type_key": "clusters"}, "late C"),
        ({"fates": "X_pca"}, "probabilities"),
        ({"fates": ["A", "b "], "cell_type_key": "lineage"}, "only 0 cells"),
    ],
)
def test_unusable_fates_are_named(cells, arguments, message):
    with pytest.raises((ValueError, KeyError), match=message):
        csc.tl.geass(cells, "velocity_graph", **arguments)
    assert "geass" not in cells.uns


def test_a_knock_out_moves_what_lies_downstream_and_nothing_else(fitted):
    edge = csc.get.regulons(fitted).iloc[0]
    table = csc.tl.geass_knockout(fitted, edge["source"].upper()).set_index("target")
    reach = csgraph.shortest_path(fitted.varp["geass"] != 0)[fitted.var_names.get_loc(edge["source"])]
    assert set(table.index) == set(fitted.var_names[np.isfinite(reach) & (reach > 0)])
    assert table.loc[edge["target"], "shift"] * edge["weight"] < 0
    with pytest.raises(KeyError, match="No edge starts at 'absent'"):
        csc.tl.geass_knockout(fitted, "absent")


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_the_tables_survive_saving_renaming_and_a_subset(fitted, tmp_path, suffix):
    getattr(fitted.copy(), f"write_{suffix}")(path := tmp_path / f"fit.{suffix}")
    adata = getattr(ad, f"read_{suffix}")(path)[::2].copy()
    adata.var_names = [f"$\\{name}^$" for name in adata.var_names]
    np.testing.assert_array_equal(csc.get.activity(adata), csc.get.activity(fitted)[::2])
    assert list(csc.get.activity(adata)) == [f"$\\{name}^$" for name in csc.get.activity(fitted)]
    assert list(csc.get.drivers(adata)["gene"]) == [f"$\\{name}^$" for name in csc.get.drivers(fitted)["gene"]]
    assert "drivers of late A: $" in csc.get.summary(adata)
    for ax in (csc.pl.geass_drivers(adata, show=False), csc.pl.geass_regulator(adata, "pseudotime", show=False)):
        ax.figure.canvas.draw()


def test_the_plots_show_the_tables(fitted):
    top = csc.get.drivers(fitted).groupby("fate", sort=False).head(2)
    ax = csc.pl.geass_drivers(fitted, n_genes=2, show=False)
    assert [label.get_text() for label in ax.get_yticklabels()] == list(top["gene"])
    assert [bar.get_width() for bar in ax.patches] == pytest.approx(top["weight"])
    ax = csc.pl.geass_regulator(fitted, "pseudotime", show=False)
    assert {"toward late A", "toward late B"} < {text.get_text() for text in ax.get_legend().get_texts()}
    assert ax.get_title().startswith(csc.get.regulons(fitted)["source"][0])
    ax = csc.pl.geass(fitted, fate="late A", show=False)
    assert ax.get_title().startswith(f"late A: {len(csc.get.regulons(fitted, fate='late A'))} pair")
