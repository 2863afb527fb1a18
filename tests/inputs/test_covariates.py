import anndata as ad
import numpy as np
import pandas as pd
import pytest

from causal_sc._inputs import covariates
from causal_sc._inputs.covariates import read_covariates

N = 600
RNG = np.random.default_rng(0)
BATCH = RNG.integers(0, 14, N)
AREA = RNG.normal(500, 20, N)


def read(names=None, cells=slice(None), groups=None, **obs):
    adata = ad.AnnData(np.zeros((N, 1)))
    adata.obs = adata.obs.assign(**obs)
    return read_covariates(adata, list(obs) if names is None else names, np.arange(N)[cells], groups=groups)


def assert_spans(design, expected):
    expected = expected - expected.mean(0)
    assert design.dtype == np.float32
    assert design.shape[1] == np.linalg.matrix_rank(expected)
    np.testing.assert_allclose(design @ np.linalg.lstsq(design, expected)[0], expected, atol=1e-3)


def test_no_covariates():
    assert read().design.shape == (N, 0)


def test_categories_and_quantities():
    genes = RNG.poisson(900, N)
    found = read(batch=BATCH.astype(str), area=AREA, n_genes=genes)
    assert_spans(found.design, np.column_stack([np.eye(14)[BATCH], AREA, genes]))
    assert list(found.codes) == ["batch"]


@pytest.mark.parametrize("dtype", ["int64", "float32", "Int64", "category", "string", "object"])
def test_batches_read_alike_however_they_are_coded(dtype):
    found, clean = read("batch", batch=pd.array(BATCH).astype(dtype)), read(batch=BATCH.astype(str))
    np.testing.assert_array_equal(found.design, clean.design)


def test_redundant_columns_are_dropped():
    found = read(batch=BATCH, donor=BATCH // 5, area=AREA, twice=2 * AREA + BATCH, same="x", flag=BATCH > 3, one=1.5)
    assert_spans(found.design, np.column_stack([np.eye(14)[BATCH], AREA]))


def test_missing_values_keep_their_cells():
    gap = np.arange(N) % 9 == 0
    found = read(batch=np.where(BATCH == 3, None, BATCH.astype(str)), area=np.where(gap, np.nan, AREA))
    assert_spans(found.design, np.column_stack([np.eye(14)[BATCH], AREA * ~gap, gap]))


def test_only_the_kept_cells_count():
    found = read(cells=BATCH > 10, batch=pd.Categorical(BATCH))
    assert_spans(found.design, np.eye(14)[BATCH[BATCH > 10]])
    assert set(found.codes["batch"]) == {0, 1, 2}


def test_the_perturbation_is_no_covariate():
    with pytest.raises(ValueError, match="single perturbation"):
        read(guide=BATCH, groups=BATCH // 2)
    assert read(batch=BATCH, groups=np.arange(N) % 5).design.shape[1] == 13


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": "slide", "batch": BATCH}, "no column 'slide' in adata.obs; found 'batch'"),
        ({"barcode": np.arange(N).astype(str)}, "names cells"),
        ({"area": np.r_[np.inf, AREA[1:]]}, "infinite in 1 cells"),
        ({"well": (np.arange(N) % 60).astype(str)}, "the limit for 600 cells is 50"),
    ],
)
def test_bad_input_names_its_cause(options, message, monkeypatch):
    monkeypatch.setattr(covariates, "MAX_COLUMNS", 50)
    with pytest.raises((KeyError, ValueError), match=message):
        read(**options)
