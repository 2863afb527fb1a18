import anndata as ad
import numpy as np
import pytest
from scipy.spatial import KDTree

from causal_sc import datasets
from causal_sc._inputs import smoothing
from causal_sc._inputs.expression import read_expression

RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(np.exp(RNG.normal(0.5, 1, 60) + RNG.normal(size=(900, 3)) @ RNG.normal(0, 0.3, (3, 60))))
LOGGED = np.log1p(COUNTS / COUNTS.sum(1, keepdims=True) * 200)
SCALED = (LOGGED - LOGGED.mean(0)) / LOGGED.std(0)
AXES = np.linalg.svd(SCALED, full_matrices=False)[2][:20].T
NEAR = KDTree(SCALED @ AXES).query(SCALED @ AXES, 20)[1]

SMOOTHED = {
    "means of counts": COUNTS[NEAR].mean(1),
    "sums of counts": COUNTS[NEAR].sum(1),
    "means of logs": LOGGED[NEAR].mean(1),
    "scaled means": SCALED[NEAR[:, :5]].mean(1),
    "diffusion": LOGGED[NEAR].mean(1)[NEAR].mean(1)[NEAR].mean(1),
    "low rank": np.exp(SCALED @ AXES[:, :8] @ AXES[:, :8].T / 2),
}
MEASURED = {
    "counts": COUNTS,
    "deep counts": RNG.poisson(30 * np.exp(RNG.normal(size=(900, 3)) @ RNG.normal(0, 0.3, (3, 60)))),
    "logged": LOGGED,
    "scaled": SCALED,
    "resampled": SCALED[RNG.integers(900, size=900)],
    "a chain of close relations": RNG.normal(size=(900, 30)).cumsum(1),
    "a random walk in time": RNG.normal(size=(900, 30)).cumsum(0),
}


def read(adata, **options):
    return read_expression(adata, **{"layer": None, "mask_var": None, "max_genes": 1000, **options})


@pytest.mark.parametrize("name", SMOOTHED)
def test_smoothed_values_are_refused_and_both_remedies_work(name):
    adata = ad.AnnData(SMOOTHED[name], layers={"counts": COUNTS})
    with pytest.raises(ValueError, match=r"smoothed or imputed.*'counts'.*check_smoothing=False"):
        read(adata)
    assert read(adata, layer="counts").matrix.shape == read(adata, check_smoothing=False).matrix.shape == (900, 60)


@pytest.mark.parametrize("name", MEASURED)
def test_values_with_noise_of_their_own_are_accepted(name):
    assert read(ad.AnnData(MEASURED[name])).matrix.shape == MEASURED[name].shape


def test_smoothing_shows_in_a_part_of_many_cells(monkeypatch):
    monkeypatch.setattr(smoothing, "MAX_CELLS", 400)
    read(ad.AnnData(SCALED))
    with pytest.raises(ValueError, match="smoothed"):
        read(ad.AnnData(SMOOTHED["means of logs"]))


def test_the_name_of_a_layer_tells_where_there_are_too_few_cells():
    adata = ad.AnnData(layers=dict.fromkeys(["Ms", "MAGIC_imputed_data", "unsmoothed"], LOGGED[:50]), shape=(50, 60))
    read(adata, layer="unsmoothed")
    for layer in ["Ms", "MAGIC_imputed_data"]:
        with pytest.raises(ValueError, match="named as smoothed"):
            read(adata, layer=layer)


@pytest.mark.parametrize("seed", [165, 252])
def test_a_small_panel_is_not_refused_for_a_ratio_that_is_low_by_chance(seed):
    adata = datasets.sem(n_genes=20, n_cells_per_perturbation=2, n_controls=300, rng=seed)
    assert smoothing.variogram(np.asarray(adata.X, np.float32), np.arange(adata.n_obs)).ratio < 0.85
    assert read(adata).matrix.shape == adata.shape
