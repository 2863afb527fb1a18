import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal

from causal_sc._nodags.hard import HardLikelihood
from causal_sc._nodags.moments import gather_moments
from causal_sc._nodags.soft import SoftLikelihood, _for_prior, natural

ROWS, COLUMNS = np.nonzero(~np.eye(5, dtype=bool))


def central_differences(function, at, step=1e-5):
    steps = step * torch.eye(len(at)).to(at)
    return np.array([(function(at + move) - function(at - move)) / (2 * step) for move in steps])


def as_matrix(values):
    return values.new_zeros(5, 5).index_put((torch.tensor(ROWS), torch.tensor(COLUMNS)), values)


def edges(like):
    return torch.tensor(ROWS, device=like.device), torch.tensor(COLUMNS, device=like.device)


@pytest.fixture
def hard(make_screen, weights, hits, device):
    rng, group = np.random.default_rng(0), np.repeat(np.arange(len(hits)), 400)
    noise = rng.normal(size=(len(group), 5)) * (0.5 + hits[group])
    x = np.linalg.solve((np.eye(5) - weights * ~hits[group][:, None]).swapaxes(1, 2), noise[..., None])[..., 0]
    screen = make_screen(x, group, hits)
    moments = gather_moments(screen, device)
    likelihood = HardLikelihood(screen, moments, device)
    truth = torch.tensor(weights * moments.scale[:, None] / moments.scale).to(likelihood.start)
    return likelihood, moments.standardise(x, screen.covariates), group, truth


@pytest.fixture
def soft(make_screen, weights, hits, device):
    rng, group = np.random.default_rng(0), np.repeat(np.arange(len(hits)), 3000)
    x = (0.6 * rng.normal(size=(len(group), 5)) - hits[group]) @ np.linalg.inv(np.eye(5) - weights)
    x += 0.5 * rng.normal(size=x.shape) + rng.normal(size=(len(x), 1)) * [0.6, 0.5, 0.9, -0.6, 0.4]
    screen = make_screen(x, group, hits)
    moments = gather_moments(screen, device)
    likelihood, scale = SoftLikelihood(moments, hits, screen.opaque, 1, device), moments.scale
    likelihood._weigh_groups(0)
    nuisance = np.concatenate([0.25 / scale**2, 0 * scale, 0.36 / scale**2, -1 / scale])
    truth = [torch.tensor(part).to(likelihood.start) for part in (weights * scale[:, None] / scale, nuisance)]
    return likelihood, moments.standardise(x, screen.covariates), group, *truth


def test_moments_match_a_regression_on_groups_and_covariates(make_screen, hits, device):
    rng, group = np.random.default_rng(0), np.repeat(np.arange(len(hits)), 500)
    covariates = rng.normal(size=(len(group), 2)) + 0.3 * group[:, None]
    x = 50 + rng.normal(size=(len(group), 5)) + covariates @ rng.normal(size=(2, 5)) - 2 * hits[group]
    moments = gather_moments(make_screen(x, group, hits, covariates), device)
    design = np.hstack([np.eye(len(hits))[group], covariates - covariates.mean(0)])
    fitted = np.linalg.lstsq(design, x)[0]
    np.testing.assert_allclose(moments.means * moments.scale + moments.centre, fitted[:-2], atol=0.01)
    residual = (x - design @ fitted) / moments.scale
    np.testing.assert_allclose(moments.within, residual.T @ residual, atol=0.5)


def test_hard_likelihood_is_the_gaussian_density_given_the_targets(hard, hits):
    likelihood, x, group, truth = hard
    point = likelihood.evaluate(truth, likelihood.start)
    weights, noise, intercepts = (part.cpu().numpy() for part in (truth, point.noise, likelihood.intercepts(point)))
    expected = 0.0
    for number, hit in enumerate(hits):
        total, cells = np.linalg.inv(np.eye(5) - weights * ~hit), x[group == number]
        joint = multivariate_normal((intercepts * ~hit) @ total, total.T @ np.diag(np.where(hit, 1, noise)) @ total)
        expected -= joint.logpdf(cells).sum() + 0.5 * (cells[:, hit] ** 2 + np.log(2 * np.pi)).sum()
    constant = 0.5 * (1 + np.log(2 * np.pi)) * (~hits[group]).sum()
    assert point.loss + constant == pytest.approx(expected, rel=5e-4)


def test_hard_derivatives_match_differences(hard):
    likelihood, _, _, truth = hard
    at = truth[ROWS, COLUMNS]

    def slope(values):
        return (
            likelihood.slopes(likelihood.evaluate(as_matrix(values), likelihood.start))[1][ROWS, COLUMNS].cpu().numpy()
        )

    numeric = central_differences(lambda values: likelihood.evaluate(as_matrix(values), likelihood.start).loss, at)
    np.testing.assert_allclose(slope(at), -numeric, atol=1e-3)
    hessian = likelihood.expand(likelihood.evaluate(truth, likelihood.start))[1](*edges(at)).cpu().numpy()
    np.testing.assert_allclose(hessian, -central_differences(slope, at), atol=0.03 * hessian.max())


def test_soft_likelihood_is_the_multivariate_normal(soft, hits):
    likelihood, x, group, weights, nuisance = soft
    nuisance[5:10] = 0.2
    point = likelihood.evaluate(weights, nuisance)
    measurement, offset, intrinsic, push = natural(nuisance).cpu().numpy()
    total, loadings = np.linalg.inv(np.eye(5) - weights.cpu().numpy()), point.loadings(1).cpu().numpy()
    covariance = total.T @ np.diag(intrinsic) @ total + np.diag(measurement) + loadings.T @ loadings
    means = point.baseline.cpu().numpy() + (hits * push) @ total + hits * offset
    expected = -multivariate_normal(cov=covariance).logpdf(x - means[group]).sum()
    prior = float(likelihood._stiffness @ (_for_prior(nuisance)[0] - likelihood._centre) ** 2) / 2
    assert point.loss - prior + 0.5 * x.size * np.log(2 * np.pi) == pytest.approx(expected, rel=2e-5)


def test_soft_derivatives_match_differences(soft):
    likelihood, _, _, weights, nuisance = soft
    at = torch.cat([nuisance, weights[ROWS, COLUMNS]])

    def point(values):
        return likelihood.evaluate(as_matrix(values[20:]), values[:20])

    def slope(values):
        of_nuisance, of_weights = likelihood.slopes(point(values))
        return torch.cat([of_nuisance, of_weights[ROWS, COLUMNS]]).cpu().numpy()

    np.testing.assert_allclose(slope(at), -central_differences(lambda values: point(values).loss, at), atol=0.05)
    # At the truth, and with many cells, the observed information is the expected one.
    singly, matrix = likelihood.expand(point(at))
    information = matrix(*edges(at)).cpu().numpy()
    size = np.sqrt(np.outer(information.diagonal(), information.diagonal()))
    np.testing.assert_allclose(information / size, -central_differences(slope, at) / size, atol=0.08)
    np.testing.assert_allclose(singly[ROWS, COLUMNS].cpu(), information.diagonal()[20:], rtol=1e-4)
