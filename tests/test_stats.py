import numpy as np
import pytest
from scipy import stats

from causal_sc._stats import step_up, tail


@pytest.mark.parametrize("seed", range(3))
def test_step_up_on_the_smallest_p_values_matches_scipy_on_all(seed):
    p = np.concatenate([np.random.default_rng(seed).random(20) ** 6, np.ones(80)])
    np.testing.assert_allclose(step_up(p[:20], 100), stats.false_discovery_control(p)[:20])


def test_the_tail_of_one_normal_is_two_sided():
    z = np.array([0.5, 2, 6], np.float32)
    np.testing.assert_allclose(tail(z, 1), 2 * stats.norm.sf(z))
