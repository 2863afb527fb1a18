import anndata as ad
import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.spatial import KDTree

import causal_sc as csc
from causal_sc._geass import programmes
from causal_sc._runtime import DivergenceError

TISSUE = {"covariates": "cell_type", "sample_key": "sample"}


def selected(adata):
    return (adata.var["geass_source"] | adata.var["geass_sink"]).to_numpy()


def planted(adata):
    truth = adata.varp["truth"].toarray() != 0
    return truth.any(0) | truth.any(1)


def on_neighbours(points, k, values=None):
    nearest = KDTree(points).query(points, k + 1)[1][:, 1:]
    data = np.ones(nearest.shape) if values is None else values(nearest)
    return sparse.csr_matrix((data.ravel(), nearest.ravel(), np.arange(0, nearest.size + 1, k)), (len(points),) * 2)


def in_space(rng, n=1500, p=2):
    graph = on_neighbours(rng.random((n, 2)), 6)
    return ad.AnnData(rng.normal(size=(n, p)), obsp={"spatial_connectivities": graph}), graph / 6


def two_in_space(rng):
    adata, mean = in_space(rng)
    adata.X[:, 0] += 1.5 * mean @ adata.X[:, 1]
    return adata, "spatial_connectivities"


def two_on_a_track(rng):
    x = rng.normal(size=(500, 2))
    x[2:, 0] += 0.7 * x[:-2, 1]
    return ad.AnnData(x, obsp={"next": sparse.eye(500, k=1, format="csr")}), "next"


def two_pulses(rng):
    offset = rng.random((1000, 1)) - [0.55, 0.45]
    level = np.exp(-((offset / 0.15) ** 2))
    adata = ad.AnnData(level + rng.normal(0, 0.1, level.shape), obs={"time": offset[:, 0]})

    def cosines(nearest):
        step, velocity = adata.X[nearest] - adata.X[:, None], -offset * level
        return np.einsum("ikg,ig->ik", step, velocity / np.linalg.norm(velocity, axis=1)[:, None]) / np.hypot(*step.T).T

    return adata, on_neighbours(adata.X, 20, cosines)


def two_with_velocity(rng):
    adata, cosines = two_pulses(rng)
    adata.uns.update(velocity_graph=cosines.maximum(0), velocity_graph_neg=cosines.minimum(0))
    return adata, "velocity_graph"


def two_with_transitions(rng):
    adata, cosines = two_pulses(rng)
    cosines.data = np.exp(4 * cosines.data)
    adata.obsp["T_fwd"] = sparse.csr_matrix(cosines / cosines.sum(1))
    return adata, "T_fwd"


def two_in_pseudotime(rng):
    adata = two_pulses(rng)[0]
    csc.pp.time_graph(adata, "time")
    return adata, "time_graph"


@pytest.mark.parametrize("make", [two_in_space, two_on_a_track])
def test_row_acts_on_column(make):
    adata, graph = make(np.random.default_rng(0))
    csc.tl.geass(adata, graph)
    np.testing.assert_array_equal(np.sign(adata.varp["geass"].toarray()), [[0, 0], [1, 0]])
    assert adata.var["geass_source"].tolist() == [False, True]
    assert adata.var["geass_sink"].tolist() == [True, False]


@pytest.mark.parametrize("make", [two_with_velocity, two_with_transitions, two_in_pseudotime])
def test_a_gene_that_only_comes_first_leads_and_is_no_edge(make):
    adata, graph = make(np.random.default_rng(0))
    csc.tl.geass(adata, graph)
    assert csc.get.associations(adata)[["source", "target"]].to_numpy().tolist() == [["1", "0"]]
    assert csc.get.edges(adata, "geass").empty
    assert adata.varp["geass_score"][1, 0] > adata.varp["geass_score"][0, 1]
    assert adata.var["geass_source"].tolist() == [False, True]
    assert adata.var["geass_sink"].tolist() == [True, False]


def test_a_series_gives_its_direct_links_with_sign_and_lag():
    adata = csc.datasets.series(n_cells=1500, n_genes=30)
    csc.tl.geass(adata, "time_graph")
    np.testing.assert_array_equal(np.sign(adata.varp["geass"].toarray()), np.sign(adata.varp["truth"].toarray()))
    edges = csc.get.edges(adata, "geass")
    at = tuple(adata.var_names.get_indexer(edges[end]) for end in ("source", "target"))
    np.testing.assert_array_equal(edges["lag"], adata.varp["lag"].toarray()[at])


@pytest.mark.parametrize("arguments", [TISSUE, {}], ids=["covariates", "none"])
def test_tissue_gives_its_pairs_and_nothing_else(arguments):
    adata = csc.datasets.tissue(n_cells=5000, n_genes=100, n_pairs=4, effect=0.7)
    csc.tl.geass(adata, **arguments)
    np.testing.assert_array_equal(selected(adata), planted(adata))
    called, truth = (adata.varp[key].toarray() != 0 for key in ("geass", "truth"))
    assert called[truth].all()
    assert not (called & ~truth & ~truth.T).any()


@pytest.mark.parametrize(
    ("make", "arguments"),
    [
        (lambda: csc.datasets.tissue(n_cells=3000, n_genes=100, n_pairs=0), TISSUE),
        (lambda: csc.datasets.tissue(n_cells=3000, n_genes=100, n_pairs=0), {}),
        (lambda: csc.datasets.tissue(n_cells=300, n_genes=600, n_pairs=0, n_samples=1), {}),
        (lambda: csc.datasets.tissue(n_cells=25_000, n_genes=30, n_pairs=0), TISSUE),
        (lambda: csc.datasets.tissue(n_cells=8000, n_genes=500, n_pairs=0), {"stages": "moments", **TISSUE}),
        (lambda: csc.datasets.series(n_links=0, n_genes=20), {"graph": "time_graph"}),
        (lambda: csc.datasets.trajectory(n_cells=1500, n_genes=80, random_velocity=True), {"graph": "velocity_graph"}),
    ],
    ids=[
        "tissue",
        "no covariates",
        "more genes than cells",
        "small panel",
        "sparse genes",
        "series",
        "random velocity",
    ],
)
def test_confounders_alone_give_nothing(make, arguments):
    adata = make()
    csc.tl.geass(adata, **arguments)
    assert not selected(adata).any()
    assert csc.get.edges(adata, "geass").empty


def test_a_patchy_cell_state_is_discounted_by_mte_alone():
    rng = np.random.default_rng(0)
    adata, mean = in_space(rng, 6000, 40)
    state = rng.normal(size=6000)
    adata.X[:, :2] += 0.8 * (state + 1.5 * mean @ state)[:, None]
    assert not selected(csc.tl.geass(adata, stages="moments", copy=True)).any()
    assert selected(csc.tl.geass(adata, stages="moments", objective="te", copy=True))[:2].all()


def test_a_weak_linear_pair_on_a_symmetric_graph_is_entered_both_ways():
    rng = np.random.default_rng(0)
    adata, mean = in_space(rng, 4000)
    adata.obsp["spatial_connectivities"] = graph = mean.maximum(mean.T)
    adata.X[:, 0] += 0.4 * graph @ adata.X[:, 1]
    csc.tl.geass(adata)
    assert csc.get.edges(adata, "geass")["directed"].tolist() == [False, False]
    assert adata.var[["geass_source", "geass_sink"]].all(axis=None)


def test_the_network_finds_a_module_that_single_pairs_miss():
    rng = np.random.default_rng(0)
    adata, mean = in_space(rng, 4000, 60)
    adata.X[:, 8:16] += 0.14 * (mean @ adata.X[:, :8]).sum(1, keepdims=True)
    assert selected(csc.tl.geass(adata, stages="moments", copy=True)).sum() <= 8
    csc.tl.geass(adata)
    assert selected(adata)[:16].sum() >= 15
    assert not selected(adata)[16:].any()
    assert set(adata.var["geass_module"][selected(adata)]) == {0}
    assert not (adata.var["geass_sink"] & ~adata.var["geass_source"]).to_numpy()[:8].any()


def test_a_programme_that_one_gene_switches_on_is_not_taken_for_a_confounder():
    adata, mean = in_space(np.random.default_rng(0), 3000, 100)
    adata.X[:, 1:21] += 1.5 * (mean @ adata.X[:, :1])
    csc.tl.geass(adata, stages="moments")
    assert adata.var["geass_sink"].to_numpy().nonzero()[0].tolist() == list(range(1, 21))
    assert adata.var["geass_source"].to_numpy().nonzero()[0].tolist() == [0]


@pytest.mark.parametrize("n_genes", [1, 5, 20])
def test_n_genes_gives_exactly_that_many_with_true_genes_first(n_genes):
    adata = csc.datasets.series(n_cells=600, n_genes=20, n_links=3, effect=0.8)
    csc.tl.geass(adata, "time_graph", n_genes=n_genes, stages="moments")
    assert selected(adata).sum() == n_genes
    assert (selected(adata) & planted(adata)).sum() == min(n_genes, planted(adata).sum())
    assert not (adata.var["geass_significant"] & ~planted(adata)).any()


def test_the_papers_procedure_selects_by_its_gates():
    adata, mean = in_space(np.random.default_rng(0), 1000, 12)
    adata.X[:, 0] += 3 * np.maximum(mean @ adata.X[:, 1], 0)
    csc.tl.geass(adata, stages="network", adjust=False, fdr=None, penalty=0.01)
    assert set(adata.var["geass_role"][:2]) == {"source", "sink"}
    assert selected(adata)[:2].all()
    assert selected(adata).sum() < 8
    assert adata.uns["geass"]["network"]["penalty"] == 0.01


def test_a_seed_repeats_exactly_even_in_inference_mode():
    adata, _ = two_in_space(np.random.default_rng(0))
    first = csc.tl.geass(adata, rng=3, copy=True)
    with torch.inference_mode():
        csc.tl.geass(adata, rng=3)
    np.testing.assert_array_equal(adata.obsm["X_geass"], first.obsm["X_geass"])


def test_divergence_is_an_error(monkeypatch):
    adata, _ = two_in_space(np.random.default_rng(0))
    monkeypatch.setattr(programmes, "RATE", 1e30)
    with pytest.raises(DivergenceError):
        csc.tl.geass(adata)
    assert "geass" not in adata.uns


@pytest.mark.parametrize(
    "mistake", [{"fdr": 5}, {"n_genes": 0}, {"n_genes": 3}, {"stages": "all"}, {"objective": "mi"}, {"penalty": -1}]
)
def test_a_bad_argument_is_named(mistake):
    with pytest.raises(ValueError, match=next(iter(mistake))):
        csc.tl.geass(two_in_space(np.random.default_rng(0))[0], **mistake)


def test_too_few_cells_are_refused():
    with pytest.raises(ValueError, match="cells"):
        csc.tl.geass(in_space(np.random.default_rng(0), 15)[0])


def test_too_many_cells_are_refused(monkeypatch):
    monkeypatch.setattr("causal_sc.tl._geass.MAX_CELLS", 100)
    with pytest.raises(ValueError, match="limit is 100"):
        csc.tl.geass(in_space(np.random.default_rng(0))[0])


def test_a_flow_that_goes_nowhere_gives_nothing():
    adata, _ = two_with_transitions(np.random.default_rng(0))
    adata.obsp["T_fwd"].data[:] = 1 / 20
    csc.tl.geass(adata, "T_fwd")
    assert not selected(adata).any()


@pytest.mark.parametrize("make", [two_in_space, two_on_a_track, two_with_velocity])
def test_torchs_default_type_and_device_play_no_part(make):
    adata, graph = make(np.random.default_rng(0))
    expected = csc.tl.geass(adata, graph, copy=True).obsm["X_geass"]
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"):  # a tensor made without a device would fail here, as it would beside a GPU
            csc.tl.geass(adata, graph)
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_array_equal(adata.obsm["X_geass"], expected)
