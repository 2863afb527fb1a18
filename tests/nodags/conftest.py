import numpy as np
import pytest

from causal_sc._matrix import Matrix
from causal_sc._nodags.moments import Screen


@pytest.fixture
def make_screen():
    """A function that wraps arrays as a Screen."""

    def make(x, group, hits, covariates=None):
        covariates = np.zeros((len(x), 0)) if covariates is None else covariates - covariates.mean(0)
        opaque = np.zeros(len(hits), bool)
        return Screen(Matrix(x.astype(np.float32)), x.mean(0), group, hits, opaque, covariates.astype(np.float32))

    return make


@pytest.fixture
def weights():
    """Five genes with loops of length 2 and 3."""
    weights = np.zeros((5, 5))
    weights[[0, 1, 1, 2, 3, 3], [1, 0, 2, 3, 1, 4]] = [0.5, -0.4, 0.6, 0.5, 0.4, -0.7]
    return weights


@pytest.fixture
def hits():
    """A control, every single target, and two combinations."""
    return np.vstack([np.zeros(5), np.eye(5), [1, 0, 1, 0, 0], [0, 1, 1, 1, 0]]).astype(bool)
