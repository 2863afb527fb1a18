import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import causal_sc as csc


@pytest.fixture(scope="module")
def adata():
    """Gene a lowers b everywhere. Gene c, made by senders, raises d in the receivers of treated samples."""
    base = csc.datasets.tissue(n_cells=8000, n_genes=2, n_pairs=0, n_samples=8)
    rng, obs = np.random.default_rng(0), base.obs
    mean = sparse.csr_array(base.obsp["spatial_connectivities"] / 6)
    obs["role"] = pd.Categorical(rng.choice(["sender", "receiver"], 8000), ["sender", "receiver"])
    x = rng.normal(size=(8000, 5))
    x[:, 2] = np.abs(x[:, 2]) * (obs["role"] == "sender")
    x[:, 1] -= mean @ x[:, 0]
    responds = ((obs["role"] == "receiver") & (obs["condition"] == "treated")).to_numpy()
    x[:, 3] += responds * stats.zscore(mean @ x[:, 2]) * 1.5
    adata = ad.AnnData(x, obs=obs, var=pd.DataFrame(index=list("abcde")), obsp=dict(base.obsp))
    csc.tl.geass(adata, covariates="role", sample_key="sample", stages="moments")
    return adata


def test_strength_is_high_only_where_the_pair_acts(adata):
    means = csc.get.strength(adata, "c", "d").groupby([adata.obs["role"], adata.obs["condition"]], observed=True).mean()
    assert means["receiver", "treated"] > 0.6
    assert means.drop(("receiver", "treated")).abs().max() < 0.1


def test_the_response_curve_has_the_planted_slope(adata):
    curve, weight = csc.get.response(adata, "a", "b"), csc.get.edges(adata, "geass").set_index("source")["weight"]["a"]
    assert curve["n_cells"].sum() == adata.n_obs
    assert np.polyfit(curve["exposure"], curve["response"], 1)[0] == pytest.approx(weight, abs=0.02)
    assert weight == pytest.approx(-(7**-0.5), abs=0.07)


def test_senders_name_the_types_that_send_and_receive(adata):
    weight, qvalue = (csc.get.senders(adata, "role", "c", "d", value=value) for value in ("weight", "qvalue"))
    assert weight.index.tolist() == ["sender", "receiver"]
    assert weight.loc["sender", "receiver"] > 0.3
    assert qvalue.loc["sender", "receiver"] < 1e-6 < 0.01 < qvalue.loc["sender", "sender"]
    assert qvalue.loc["receiver"].isna().all()  # they never make the source


def test_the_contrast_is_a_t_test_over_samples(adata):
    effects = csc.get.by_sample(adata, "sample").query("source == 'c' and target == 'd'")
    treated = effects["sample"].isin(adata.obs.query("condition == 'treated'")["sample"].astype(str))
    table = csc.get.contrast(adata, "sample", "condition").set_index(["source", "target"])
    expected = stats.ttest_ind(effects["effect"][treated], effects["effect"][~treated], equal_var=False).pvalue
    assert table.loc[("c", "d"), "pvalue"] == pytest.approx(expected)
    assert table.loc[("c", "d"), "difference"] > 0.3
    assert table.loc[("a", "b"), "qvalue"] > 0.05


def test_mistakes_are_named(adata):
    with pytest.raises(KeyError, match="a -> b"):
        csc.get.strength(adata, "e", "a")
    with pytest.raises(ValueError, match="at least two samples"):
        csc.get.contrast(adata, "condition", "condition")
    with pytest.raises(ValueError, match="one condition"):
        csc.get.contrast(adata, "sample", "role")


def test_an_empty_result_gives_empty_tables(adata):
    empty = csc.tl.geass(adata, mask_var=adata.var_names.isin(["a", "e"]), stages="moments", copy=True)
    assert not csc.get.strength(empty).any()
    assert not csc.get.senders(empty, "role").any(axis=None)
    assert csc.get.by_sample(empty, "sample").empty
    assert csc.get.contrast(empty, "sample", "condition").empty
