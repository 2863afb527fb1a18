import numpy as np
import pytest
import torch
from scipy import sparse, special, stats

from causal_sc._dynamics import parents, terms
from causal_sc._dynamics.clock import Drift, Stages, Tracks, read_clock
from causal_sc._dynamics.fates import absorption
from causal_sc._dynamics.knockout import shifts
from causal_sc._dynamics.splicing import to_rates
from causal_sc._dynamics.stages import separate_clusters
from causal_sc._dynamics.states import States, Trim
from causal_sc._stats.counts import counting_noise


@pytest.fixture
def tensor(device):
    return lambda values, kind=torch.float32: torch.tensor(np.asarray(values), dtype=kind, device=device)


def test_one_effect_has_the_posterior_of_direct_integration(tensor, monkeypatch):
    monkeypatch.setattr(parents, "N_EFFECTS", 1)
    rng, n = np.random.default_rng(0), 60
    x = stats.zscore(rng.normal(size=(n, 4)) + rng.normal(size=(n, 1)))
    y = stats.zscore(0.3 * x[:, 1] + rng.normal(size=n))
    allowed = tensor(np.ones((1, 4)), torch.bool)
    found = parents.Parents(tensor(x.T @ x / n), tensor([y @ x / n]), None, allowed, tensor([1]), None)
    found.sweep(tensor([[n]]))
    covariances = [np.eye(n) + parents.PRIOR_VARIANCE * np.outer(v, v) for v in (*x.T, np.zeros(n))]
    evidence = [stats.multivariate_normal(cov=covariance).logpdf(y) for covariance in covariances]
    expected = special.softmax(np.add(evidence, np.log([1 / 4] * 4 + [1])))[:4]
    np.testing.assert_allclose(found.probability[0].cpu(), expected, rtol=1e-3)


def test_a_regulator_is_tested_as_least_squares_with_robust_errors_would(tensor, monkeypatch):
    for constant in ("MISFIT", "MIN_ERROR", "MAX_ADDED"):
        monkeypatch.setattr(terms, constant, 0)
    rng, n = np.random.default_rng(0), 40 * terms.N_RUNS
    x = stats.zscore(rng.normal(size=(n, 3)) + rng.normal(size=(n, 1)))
    lasting = np.repeat(rng.normal(size=(terms.N_RUNS, 2)), 40, axis=0)
    x[:, 0] = stats.zscore(x[:, 0] + lasting[:, 0])
    y = x @ [0.4, -0.3, 0] + lasting[:, 1] + rng.normal(size=n)
    y -= y.mean()
    both = tensor([[True, True, False]], torch.bool)
    shortlist = terms.Shortlist(tensor([[0, 0, 0]], torch.int64), both, both, tensor([[n]]))
    blocks, nothing = tensor(np.stack([x.T, 0 * x.T], 1)[None]), Trim(tensor(np.zeros((n, 0))), tensor([]))
    found = terms.regress(tensor([y]), tensor([y]), blocks, shortlist, nothing, tensor(np.ones((terms.N_RUNS, 1))))
    slopes, bread = np.linalg.lstsq(x[:, :2], y)[0], np.linalg.inv(x[:, :2].T @ x[:, :2])
    sums = (x[:, :2] * (y - x[:, :2] @ slopes)[:, None]).reshape(terms.N_RUNS, 40, 2).sum(1)
    assert float(found.z[0, 0]) == pytest.approx(slopes[0] / (bread @ sums.T @ sums @ bread)[0, 0] ** 0.5, rel=1e-3)
    precision = np.linalg.inv(np.cov(np.column_stack([x[:, :2], y]).T))
    partial = -precision[:2, 2] / np.sqrt(precision.diagonal()[:2] * precision[2, 2])
    np.testing.assert_allclose(found.weight[0, :2].cpu(), partial, rtol=2e-3)


def test_genes_at_rest_have_uniform_p_values_and_a_moving_one_does_not(tensor):
    rng, n, p = np.random.default_rng(0), 1500, 300
    state = rng.normal(size=(n, 3))
    rate = np.exp(rng.normal(0, 1.2, p) + state @ rng.normal(0, 0.4, (3, p)))
    ratio = rng.uniform(0.05, 0.5, p) * rng.lognormal(0, 0.3, (n, 1))
    rate[:, 0], ratio[:, 0] = 5, ratio[:, 1] * np.exp(0.4 * state[:, 0])
    spliced, unspliced = rng.poisson(rate), rng.poisson(rate * ratio)
    level = tensor(stats.zscore(np.log1p(spliced)))
    states, known = States(level, level.var(0)), tensor(np.full((n, 1), n**-0.5))
    pvalues = to_rates(tensor(spliced), tensor(unspliced), level, states, known)
    assert pvalues[0] < 1e-10
    assert 0.01 < (pvalues[1:] < 0.05).mean() < 0.08
    assert pvalues[1:].min() > 1e-4


def test_counting_noise_is_near_that_of_repeated_draws_and_zero_without_counts():
    rng = np.random.default_rng(0)
    rate, depth = np.tile([0.5, 1, 1, 1, 3, 20], (4000, 5)), rng.uniform(0.5, 2, (4000, 1))
    draws = np.log1p(rng.poisson(rate * depth, (2, *rate.shape)) / depth).astype("float32")
    share = counting_noise(draws[0]) / (np.diff(draws, axis=0)[0].var(0) / 2)
    assert ((share > 0.55) & (share < 1.15)).all()
    assert not counting_noise(rng.gamma(2, size=(100, 8)).astype("float32")).any()


def test_absorption_is_the_limit_of_the_walk():
    rng = np.random.default_rng(0)
    weights = rng.random((40, 40)) * (rng.random((40, 40)) < 0.15)
    weights[38:], weights[38, 39], weights[39, 38] = 0, 1, 1  # a trap, from which no fate is reached
    terminal = np.arange(40)[:, None] // 2 == [0, 1]
    steps = np.where(terminal.any(1)[:, None], np.eye(40), weights / weights.sum(1, keepdims=True).clip(1e-9))
    reached = (np.linalg.matrix_power(steps, 4096) @ terminal)[:38]
    found = absorption(sparse.csr_array(weights), terminal)
    np.testing.assert_allclose(found[:38], reached / reached.sum(1, keepdims=True), atol=1e-4)
    assert np.isnan(found[38:]).all()


def test_a_knock_out_passes_down_a_chain_by_the_product_of_slopes():
    x = np.random.default_rng(0).normal(size=(20_000, 4)).astype("float32")
    x[:, 1] += 0.5 * x[:, 0]
    x[:, 2] -= 0.8 * x[:, 1]
    found = shifts(x, np.array([[0, 1], [1, 2]]), np.array([0, 2]))
    np.testing.assert_allclose(found[0], stats.norm.ppf(0.01) * np.array([1, 0.5, -0.4, 0]), atol=0.06)
    assert not found[1, [0, 1, 3]].any()


@pytest.mark.parametrize("seed", range(3))
def test_clusters_are_set_apart_and_a_curve_is_not(seed):
    rng = np.random.default_rng(seed)
    kind, time, noise = rng.integers(4, size=1500), 5 * rng.random(1500), rng.normal(size=(1500, 4))
    found = separate_clusters((7 * np.eye(4)[kind] + noise).astype("float32"))
    assert len(set(zip(kind, found, strict=True))) == len(set(found)) == 4
    curve = 8 * np.column_stack([np.sin(time), np.cos(time), time, 0 * time])
    assert not separate_clusters((curve + noise).astype("float32")).any()


def test_a_graph_is_read_as_tracks_stages_or_drift():
    order = np.random.default_rng(0).permutation(12)
    later = sparse.csr_array(np.kron(np.eye(2), np.triu(np.ones((6, 6)), 1))[np.ix_(order, order)])
    tracks = read_clock(later, "time", None)
    assert isinstance(tracks, Tracks)
    assert sorted(np.split(order[tracks.in_order()], 2), key=min)[1].tolist() == [7, 8, 9, 10, 11]
    stages = read_clock(sparse.csr_array(np.kron(np.eye(3, k=1), np.ones((4, 4)))), "time", None)
    assert isinstance(stages, Stages)
    np.testing.assert_array_equal(stages.stage, np.arange(12) // 4)
    assert isinstance(read_clock(sparse.csr_array(np.roll(np.eye(6), 1, 1)), "time", None), Drift)


def test_the_order_of_cells_does_not_hang_on_the_signs_of_the_axes():
    rng = np.random.default_rng(0)
    x = rng.exponential(size=(400, 12)) @ rng.normal(size=(12, 30))
    level = torch.tensor((x - x.mean(0)) / x.std(0), dtype=torch.float32)
    orders = [States(sign * level, torch.ones(30)).order() for sign in (1, -1)]
    np.testing.assert_array_equal(*orders)
