import numpy as np
import pytest
from scipy import stats

from causal_sc._stats.testing import chi_sf, detectable, fdr_bh, under_dependence


@pytest.mark.parametrize("seed", range(3))
def test_step_up_on_the_smallest_p_values_matches_scipy_on_all(seed):
    p = np.concatenate([np.random.default_rng(seed).random(20) ** 6, np.ones(80)])
    np.testing.assert_allclose(fdr_bh(p[:20], 100), stats.false_discovery_control(p)[:20])


def test_the_tail_of_one_normal_is_two_sided():
    z = np.array([0.5, 2, 6], np.float32)
    np.testing.assert_allclose(chi_sf(z, 1), 2 * stats.norm.sf(z))


def test_the_count_under_dependence_gives_benjamini_yekutieli():
    p = np.random.default_rng(0).random(50) ** 4
    np.testing.assert_allclose(fdr_bh(p, under_dependence(50)), stats.false_discovery_control(p, method="by"))


def test_a_detectable_effect_is_found_four_times_in_five():
    estimates = np.random.default_rng(0).normal(detectable(0.1, 1e-4), 0.1, 20_000)
    assert 0.79 < (chi_sf(estimates / 0.1) < 1e-4).mean() < 0.81
