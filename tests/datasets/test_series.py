import numpy as np
import pytest
from scipy.signal import lfilter

from causal_sc.datasets import series
from causal_sc.datasets._series import _autoregress


def lagged_coefficients(adata, max_lag=3):
    """Least-squares vector autoregression, indexed by lag, cause and effect."""
    x = adata.X.astype(float) - adata.X.mean(axis=0)
    past = np.hstack([x[max_lag - lag : -lag] for lag in range(1, max_lag + 1)])
    fitted = np.linalg.lstsq(past, x[max_lag:], rcond=None)[0].reshape(max_lag, adata.n_vars, -1)
    return fitted * (1 - np.eye(adata.n_vars))


def test_autoregression_matches_scipy():
    shocks = np.random.default_rng(0).normal(size=(900, 2))
    expected = [lfilter([1], [1, -memory], column) for memory, column in zip((0.3, 0.9), shocks.T, strict=True)]
    np.testing.assert_allclose(_autoregress(shocks, np.array([0.3, 0.9])).T, expected, atol=1e-10)


@pytest.mark.parametrize("response", ["linear", "curved"])
def test_regression_finds_each_link_at_its_lag_and_nothing_else(response):
    adata = series(n_cells=8000, n_genes=16, response=response, confounding=0)
    rows, columns = adata.varp["truth"].nonzero()
    expected = np.zeros((3, 16, 16))
    expected[adata.varp["lag"].toarray()[rows, columns] - 1, rows, columns] = np.sign(adata.varp["truth"].data)
    fitted = lagged_coefficients(adata)
    np.testing.assert_array_equal(np.sign(fitted) * (abs(fitted) > 0.12), expected)
    assert len(set(rows) & set(columns)) == 2


def test_the_null_is_confounded_but_has_no_links():
    adata = series(n_links=0, confounding=1)
    assert adata.varp["truth"].nnz == 0
    assert np.linalg.eigvalsh(np.corrcoef(adata.X.T))[-1] > 10


def test_the_graph_points_forward():
    adata = series(n_cells=50, max_lag=4)
    now, later = (adata.obs["time"].to_numpy()[end] for end in adata.obsp["time_graph"].nonzero())
    assert set(later - now) == {1, 2, 3, 4}
