import numpy as np
import pytest
import torch
from scipy import stats

from causal_sc._geass.information import covariance_of, cross_entropy, mutual_information
from causal_sc._geass.network import Gates, Mlp, Network


def tensor(values, device):
    return torch.tensor(np.asarray(values), dtype=torch.float32, device=device)


@pytest.mark.parametrize("seed", range(3))
def test_information_is_the_sum_over_canonical_correlations(seed, device):
    rng = np.random.default_rng(seed)
    rho = rng.uniform(-0.9, 0.9, 3)
    paired = np.block([[np.eye(3), np.diag(rho)], [np.diag(rho), np.eye(3)]])
    mix = np.kron(np.eye(2), np.ones((3, 3))) * rng.normal(0, 0.3, (6, 6)) + np.eye(6)  # information ignores this
    found = mutual_information(tensor(mix @ paired @ mix.T, device), 3)
    assert float(found) == pytest.approx(-np.log1p(-(rho**2)).sum() / 2, rel=1e-3)


def test_weighted_covariance_matches_numpy(device):
    rng = np.random.default_rng(0)
    x, weight = rng.normal(1, 2, (50, 4)), rng.dirichlet(np.ones(50))
    mean, covariance = covariance_of(tensor(x, device), tensor(weight, device))
    np.testing.assert_allclose(mean.cpu(), weight @ x, atol=1e-5)
    np.testing.assert_allclose(covariance.cpu(), np.cov(x.T, aweights=weight, bias=True), atol=1e-4)


def test_the_regulariser_is_a_gaussian_cross_entropy(device):
    rng = np.random.default_rng(0)
    x, centre, raw = rng.normal(size=(200, 3)), rng.normal(size=3), rng.normal(0, 0.4, (3, 3))
    root = np.triu(raw, 1) + np.diag(np.exp(np.diag(raw)))
    expected = -stats.multivariate_normal(centre, np.linalg.inv(root @ root.T)).logpdf(x).mean()
    found = cross_entropy(*(tensor(v, device) for v in (x.mean(0), np.cov(x.T, bias=True), centre, raw)))
    assert float(found) + 1.5 * np.log(2 * np.pi) == pytest.approx(expected, rel=1e-4)


@torch.no_grad()
def test_gate_probabilities_match_sampling(device):
    centres = tensor([-0.6, 0.0, 0.3, 0.5, 1.0, 1.7], device).expand(40_000, -1)
    gates = Gates(centres, centres.flip(1))
    here, around = gates(torch.Generator(device).manual_seed(0))
    used = here + around > 0
    np.testing.assert_allclose(used.float().mean(0).cpu(), gates.p_open()[0].cpu(), atol=0.01)
    undecided = ((here > 0) & (around > 0)).sum(0) / used.sum(0)
    np.testing.assert_allclose(undecided.cpu(), gates.p_undecided()[0].cpu(), atol=0.02)


@torch.no_grad()
def test_mte_discounts_a_shared_state_and_never_exceeds_transfer(device):
    stream = torch.Generator(device).manual_seed(0)
    state, *noise = torch.randn((4, 1, 20_000, 1), generator=stream, device=device)
    one = torch.ones((1, 1, 1), device=device)
    network = Network(Gates(one[0], one[0]), *(Mlp(one, stream) for _ in range(3)))
    weight = torch.full((1, 20_000), 1 / 20_000, device=device)

    def information(embeddings, discount):
        return float(network.objective(embeddings, weight, discount=discount)[0])

    shared, passed_on = [state + part for part in noise], [state + noise[0], noise[1], state + noise[2]]
    assert information(shared, False) == pytest.approx(-np.log(0.75) / 2, abs=0.02)
    assert information(shared, True) == pytest.approx(0, abs=0.02)
    assert information(passed_on, False) - 0.01 < information(passed_on, True) <= information(passed_on, False)
