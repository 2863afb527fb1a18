"""Renaming genes, taking some cells, and joining data sets."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import causal_sc as csc


@pytest.fixture(scope="module")
def tissue(plain_tissue):
    return csc.tl.geass(plain_tissue, covariates="cell_type", sample_key="sample", copy=True)


@pytest.mark.parametrize("rename", [lambda names: "ENSG" + names, lambda names: names[::-1]], ids=["new", "swapped"])
def test_tables_follow_renamed_genes(tissue, plain_screen, rename):
    screen = csc.tl.nodags(plain_screen, copy=True)
    for adata, key in [(tissue.copy(), "geass"), (screen, "nodags")]:
        before, names = csc.get.edges(adata, key), dict(zip(adata.var_names, rename(adata.var_names), strict=True))
        source, target = before.iloc[0][["source", "target"]]
        read = csc.get.strength if key == "geass" else lambda adata, source, _: csc.tl.nodags_predict(adata, [source])
        values = np.asarray(read(adata, source, target))
        adata.var_names = rename(adata.var_names)
        after = csc.get.edges(adata, key)
        assert (
            after[["source", "target"]].to_numpy().tolist()
            == before[["source", "target"]].map(names.get).to_numpy().tolist()
        )
        np.testing.assert_array_equal(read(adata, names[source], names[target]), values)


@pytest.mark.parametrize("along_time", [False, True])
def test_cells_keep_their_strength_in_any_subset(tissue, along_time):
    adata = csc.tl.geass(csc.datasets.series(n_genes=15), "time_graph", copy=True) if along_time else tissue
    some = np.random.default_rng(0).permutation(adata.n_obs)[:200]
    whole = csc.get.strength(adata)
    assert whole.std() > 0
    pd.testing.assert_series_equal(csc.get.strength(adata[some].copy()), whole.iloc[some])


def test_a_sample_keeps_its_effect_without_the_others(tissue):
    first = tissue.obs["sample"].iloc[0]
    whole = csc.get.by_sample(tissue, "sample").query("sample == @first")
    np.testing.assert_array_equal(
        csc.get.by_sample(tissue[tissue.obs["sample"] == first], "sample")["effect"], whole["effect"]
    )


def test_parts_of_one_fit_can_be_joined_again(tissue):
    joined = ad.concat([tissue[:300], tissue[300:]], uns_merge="first")
    np.testing.assert_array_equal(csc.get.strength(joined), csc.get.strength(tissue))
    with pytest.raises(KeyError, match="concat"):
        csc.pl.geass_genes(joined)


@pytest.mark.parametrize("uns_merge", [None, "same", "first"])
def test_joined_fits_name_the_cause(plain_tissue, uns_merge):
    parts = [
        csc.tl.geass(plain_tissue[plain_tissue.obs["sample"] == name], stages="moments", copy=True)
        for name in plain_tissue.obs["sample"].unique()
    ]
    for part in parts:
        part.obsm = {name: np.asarray(values)[:, :1] for name, values in part.obsm.items()}
    with pytest.raises((KeyError, ValueError), match="concat"):
        csc.get.strength(ad.concat(parts, uns_merge=uns_merge))
