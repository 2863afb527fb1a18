import anndata as ad
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

import causal_sc as csc
from causal_sc.tl import _nodags_inputs


def rates(adata):
    """Give the false discovery rate and the recall, counting an edge with the wrong sign as false."""
    called, truth = adata.varp["nodags"].toarray(), adata.varp["truth"].toarray()
    right = (called * truth > 0).sum()
    return 1 - right / max((called != 0).sum(), 1), right / (truth != 0).sum()


def small(**options):
    return csc.datasets.screen(**{"n_genes": 12, "n_factors": 1, "n_controls": 400} | options)


def fitted(adata, **options):
    return csc.tl.nodags(adata, covariates="batch" if "batch" in adata.obs else None, copy=True, **options)


@pytest.fixture(scope="module")
def reference():
    return fitted(small())


@pytest.mark.parametrize("intervention", ["soft", "hard"])
def test_row_acts_on_column(intervention):
    rng, label = np.random.default_rng(0), np.repeat(["control", "cause", "effect"], 1500)
    cause = rng.normal(size=4500) - 2 * (label == "cause")
    effect = -3 * cause * ((label != "effect") | (intervention == "soft")) + 4 * (
        rng.normal(size=4500) - 2 * (label == "effect")
    )
    adata = ad.AnnData(pd.DataFrame({"effect": effect, "cause": cause}, index=np.arange(4500).astype(str)))
    adata.obs["perturbation"] = label
    csc.tl.nodags(adata, intervention=intervention)
    np.testing.assert_allclose(adata.varp["nodags"].toarray(), [[0, 0], [-3, 0]], rtol=0.1)
    assert csc.get.edges(adata, "nodags")[["source", "target", "evidence"]].to_numpy().tolist() == [
        ["cause", "effect", "perturbation"]
    ]


@pytest.mark.parametrize(
    "options",
    [{}, {"n_controls": 0}, {"perturbation": "activation"}, {"perturbation": "knockout"}, {"counts": True},
     {"n_combinations": 20, "n_unmeasured": 2}, {"mechanism": "softplus"}],
    ids=str,
)  # fmt: skip
def test_recovers_a_screen(options):
    fdr, recall = rates(fitted(csc.datasets.screen(n_genes=30, **options)))
    assert fdr <= 0.1
    assert recall > 0.7


def test_edges_of_untargeted_genes_are_ranked_and_never_called():
    adata = fitted(csc.datasets.screen(n_genes=30, n_targets=15, n_cells_per_perturbation=400))
    table = csc.get.edges(adata, "nodags", uncalled=True)
    blind = table[~table["source"].isin(adata.obs["perturbation"]) & (table["probability"] > 0.8)]
    truth = pd.DataFrame(adata.varp["truth"].toarray(), adata.var_names, adata.var_names).stack()
    assert len(blind) > 5
    assert not blind["called"].any()
    assert (blind["evidence"] == "co-variation").all()
    assert (truth[list(zip(blind["source"], blind["target"], strict=True))] != 0).mean() > 0.7


def test_an_unperturbed_hub_is_not_taken_for_a_factor():
    rng, label = np.random.default_rng(0), np.repeat(["control", "g0", "g20", "g21"], 1000)
    x = 0.5 * rng.normal(size=(4000, 24)) - 1.5 * (label[:, None] == [f"g{k}" for k in range(24)])
    x[:, 1] += 0.7 * x[:, 0] + 0.5 * rng.normal(size=4000)
    x[:, 2:12] += 0.5 * x[:, [1]]
    adata = ad.AnnData(x + 0.4 * rng.normal(size=x.shape))
    adata.var_names, adata.obs["perturbation"] = [f"g{k}" for k in range(24)], label
    csc.tl.nodags(adata)
    assert csc.get.edges(adata, "nodags")[["source", "target"]].to_numpy().tolist() == [["g0", "g1"]]


@pytest.mark.parametrize("seed", range(3))
def test_nothing_is_called_when_nothing_is_there(seed):
    assert fitted(small(degree=0, n_loops=0, n_factors=2, rng=seed)).varp["nodags"].nnz == 0
    for adata, intervention in ((small(rng=seed), "soft"), (csc.datasets.sem(n_genes=8, rng=seed), "hard")):
        adata.obs["perturbation"] = np.random.default_rng(seed).permutation(adata.obs["perturbation"])
        assert fitted(adata, intervention=intervention).varp["nodags"].nnz == 0


def test_rare_genes_and_drifting_groups_are_not_edges():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(41), 80)
    level = np.log(np.r_[np.full(40, 8.0), np.full(60, 0.02)]) + rng.normal(0, 0.05, (41, 100))[group]
    adata = ad.AnnData(np.log1p(1.1 * rng.poisson(np.exp(level - 1.5 * np.eye(41, 100, -1)[group]))))
    adata.obs["perturbation"] = np.array(["control", *adata.var_names[:40]])[group]
    assert fitted(adata).varp["nodags"].nnz == 0


@pytest.mark.parametrize(("mechanism", "kept"), [("linear", "linear"), ("relu", "neural")])
def test_hard_interventions_choose_their_mechanism(mechanism, kept):
    adata = fitted(csc.datasets.sem(n_genes=10, mechanism=mechanism, n_combinations=3), intervention="hard")
    fdr, recall = rates(adata)
    assert adata.uns["nodags"]["training"]["mechanism"] == kept
    assert fdr <= 0.1
    assert recall > 0.9


def test_the_flow_finds_edges_with_no_correlation():
    adata = csc.datasets.sem(n_genes=10, mechanism="abs", n_cells_per_perturbation=1000)
    truth = adata.varp["truth"].toarray() != 0
    linear, neural = (
        fitted(adata, intervention="hard", mechanism=name).varp["nodags"].toarray() != 0 for name in ("linear", "auto")
    )
    assert neural[truth].mean() > max(0.8, linear[truth].mean())
    assert truth[neural].mean() > truth[linear].mean()


def test_the_flow_under_soft_interventions_learns_a_saturating_response():
    rng, label = np.random.default_rng(0), np.repeat(["control", "a", "b"], 4000)
    cause = rng.normal(size=len(label)) - 1.5 * (label == "a")
    effect = np.maximum(cause, 0) + 0.4 * rng.normal(size=len(label)) - (label == "b")
    x = np.column_stack([cause, effect]) + 0.1 * rng.normal(size=(len(label), 2))
    adata = ad.AnnData(x, var=pd.DataFrame(index=["a", "b"]))
    adata.obs["perturbation"] = label
    csc.tl.nodags(adata)
    down, up = (csc.tl.nodags_predict(adata, "a", strength=strength).loc["a", "b"] for strength in (-2, 2))
    assert adata.uns["nodags"]["training"]["mechanism"] == "neural"
    assert up > -2 * down > 0


def test_the_series_trains_a_larger_flow_and_global_state_is_untouched():
    adata = csc.datasets.sem(n_genes=18, mechanism="abs", n_cells_per_perturbation=300)
    before = torch.get_rng_state(), torch.is_grad_enabled()
    first = fitted(adata, intervention="hard", rng=1)
    with torch.inference_mode():
        second = fitted(adata, intervention="hard", rng=1)
    assert first.uns["nodags"]["training"]["mechanism"] == "neural"
    np.testing.assert_allclose(first.varp["nodags_score"], second.varp["nodags_score"], rtol=1e-4)
    assert torch.equal(torch.get_rng_state(), before[0])
    assert torch.is_grad_enabled() == before[1]


@pytest.mark.parametrize("intervention", ["soft", "hard"])
def test_one_row_a_perturbation(intervention):
    def pooled(adata):
        means = adata.to_df().groupby(adata.obs["perturbation"], observed=True).mean()
        bulk = ad.AnnData(means.to_numpy(), var=adata.var, varp=dict(adata.varp))
        bulk.obs["perturbation"] = means.index.to_numpy()
        return fitted(bulk, intervention=intervention)

    fdr, recall = rates(pooled(csc.datasets.screen(n_genes=40)))
    assert fdr <= 0.1
    assert recall > 0.25
    assert pooled(csc.datasets.screen(n_genes=40, degree=0, n_loops=0)).varp["nodags"].nnz == 0


def test_storage_does_not_matter(stored_as, reference):
    adata = stored_as(small())
    csc.tl.nodags(adata, covariates="batch")
    np.testing.assert_allclose(adata.varp["nodags"].toarray(), reference.varp["nodags"].toarray(), rtol=1e-5)


def test_order_of_genes_and_cells_does_not_matter(reference):
    rng, adata = np.random.default_rng(0), small()
    shuffled = fitted(adata[rng.permutation(adata.n_obs), rng.permutation(adata.n_vars)].copy())[:, adata.var_names]
    np.testing.assert_allclose(shuffled.varp["nodags"].toarray(), reference.varp["nodags"].toarray(), atol=1e-3)
    np.testing.assert_allclose(shuffled.varp["nodags_score"], reference.varp["nodags_score"], atol=0.05, rtol=0.01)


def test_prior_and_mask_restrict_the_search():
    adata = small(n_targets=6)
    targets = adata.var_names[adata.var["strength"] != 0]
    assert set(csc.get.edges(fitted(adata, prior=targets[:3]), "nodags", uncalled=True)["source"]) <= set(targets[:3])
    masked = fitted(adata, mask_var=np.zeros(12, bool), key_added="part")
    assert sparse.issparse(masked.varp["part_score"])
    assert (
        set(adata.var_names[masked.varp["part_score"].nonzero()[0]]) == set(targets) == set(masked.uns["part"]["genes"])
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [({"intervention": "perfect"}, "'soft' or 'hard'"), ({"mechanism": "mlp"}, "mechanism must"),
     ({"fdr": 5}, "fdr must"),
     ({"n_factors": 7}, "too many"), ({"n_factors": 1, "intervention": "hard"}, "no hidden factors"),
     ({"replicate_key": "perturbation"}, "repeats of the screen"), ({"n_cells_key": "batch"}, "number of cells"),
     ({"annotations": {"set": ["X", "Y"]}}, "two perturbed genes"),
     ({"covariates": "perturbation"}, "single perturbation"), ({"perturbation_key": "batch"}, "No label names")],
)  # fmt: skip
def test_bad_input_is_refused_and_leaves_no_trace(options, message):
    adata = small(n_cells_per_perturbation=20)
    with pytest.raises(ValueError, match=message):
        csc.tl.nodags(adata, **options)
    assert not adata.uns
    assert list(adata.varp) == ["truth"]


def test_too_many_targets_are_refused_before_the_matrix_is_read():
    n_genes = _nodags_inputs.MAX_TARGETS + 1
    adata = ad.AnnData(sparse.csr_matrix((6 * n_genes, n_genes)))
    adata.var_names = [f"GENE{k}X" for k in range(n_genes)]
    adata.obs["perturbation"] = np.repeat(adata.var_names, 6)
    with pytest.raises(ValueError, match="the limit is"):
        csc.tl.nodags(adata)


@pytest.mark.parametrize("intervention", ["soft", "hard"])
def test_no_tensor_relies_on_the_default_device_or_type(intervention):
    adata = small(n_genes=8, n_targets=6, n_unmeasured=1, n_cells_per_perturbation=60)
    options = {"intervention": intervention, "mechanism": "neural", "device": "cpu"}
    expected = fitted(adata, **options)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"):
            found = fitted(adata, **options)
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_allclose(found.varp["nodags"].toarray(), expected.varp["nodags"].toarray(), atol=1e-3)
