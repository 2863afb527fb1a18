import networkx as nx
import numpy as np
import pytest
import torch
from scipy import stats

from causal_sc._nodags.evidence import Findings, unskewed, weigh
from causal_sc._nodags.loops import find_cycles
from causal_sc._nodags.newton import is_stable
from causal_sc._nodags.prior import EdgePrior


@pytest.mark.parametrize("estimate", [0.0, 0.12, -0.5])
def test_edge_posterior_matches_quadrature(estimate):
    prior = EdgePrior(torch.full((10,), 9.0, dtype=torch.float64))
    source, like = torch.tensor([0]), prior.places.new_tensor
    belief = prior.posterior(source, like([estimate]), like([0.04**2]), 0.015**2)
    rate = float(prior.posterior(source, like([0.0]), like([1e12]), 0.015**2).odds.sigmoid())
    grid = np.linspace(-1, 1, 20_001)
    slab = rate * stats.norm.pdf(grid[:, None], prior.places, prior.variances.sqrt()) @ prior.shares.numpy()
    spike, seen = (1 - rate) * stats.norm.pdf(grid, 0, 0.015), stats.norm.pdf(estimate, grid, 0.04)
    density = (slab + spike) * seen / ((slab + spike) @ seen)
    assert float(belief.odds) == pytest.approx(np.log(slab @ seen / (spike @ seen)), abs=1e-3)
    assert float(belief.mean) == pytest.approx(density @ grid, abs=1e-5)
    assert float(belief.variance) == pytest.approx(density @ grid**2 - (density @ grid) ** 2, rel=1e-3)


def test_unskewed_z_has_a_normal_tail_for_rare_counts():
    mean, count = 2.0, 10
    z = (count - mean) / np.sqrt(mean)
    exact = stats.norm.isf(stats.poisson.sf(count, mean) + stats.poisson.pmf(count, mean) / 2)
    assert z - exact > 1.5
    assert exact - 0.4 < unskewed(np.array(z), np.array(mean**-0.5)) <= exact
    assert unskewed(np.array(-z), np.array(mean**-0.5)) == pytest.approx(-z, rel=1e-5)


def test_an_edge_needs_both_the_posterior_and_its_sources_perturbation():
    odds, z = np.full((3, 3), -np.inf), np.zeros((3, 3))
    pairs = [0, 0, 1, 2], [1, 2, 0, 0]
    odds[pairs], z[pairs] = [30, 3000, -2, 30], [6, 0, 6, 6]
    evidence = weigh(Findings(np.ones((3, 3)), odds, z), tested=np.array([True, True, False]))
    assert (evidence.qvalue[pairs] < 0.05).tolist() == [True, False, False, False]
    assert (evidence.score >= 0).all()
    assert evidence.score[0, 1] > evidence.score[2, 0] > evidence.score[1, 0]


@pytest.mark.parametrize("radius", [0.5, 0.9, 1.05])
def test_stability_follows_the_eigenvalues(radius):
    weights = np.random.default_rng(0).normal(size=(30, 30))
    assert is_stable(torch.tensor(radius * weights / np.abs(np.linalg.eigvals(weights)).max())) == (radius < 1)
    assert is_stable(torch.tensor(np.triu(weights, 1)))


@pytest.mark.parametrize("seed", range(5))
def test_cycles_match_networkx(seed):
    graph = nx.gnp_random_graph(12, 0.2, seed=seed, directed=True)
    source, target = np.array(graph.edges).T
    cycles, complete = find_cycles(source, target, np.ones(len(source)), 6, 10_000)
    expected = {tuple(np.roll(cycle, -np.argmin(cycle))) for cycle in nx.simple_cycles(graph, length_bound=6)}
    assert complete
    assert sorted(tuple(source[cycle]) for cycle in cycles) == sorted(expected)


def test_cycle_search_is_bounded_and_keeps_the_cheapest():
    source, target = np.nonzero(~np.eye(60, dtype=bool))
    cycles, complete = find_cycles(source, target, 1.0 * (np.minimum(source, target) < 58), 12, 5)
    assert (len(cycles), complete, source[cycles[0]].tolist()) == (5, False, [58, 59])
    # Thirteen layers in a ring: countless paths, and no cycle short enough to list.
    layer = np.arange(13 * 6) // 6
    source, target = np.nonzero((layer[:, None] + 1) % 13 == layer)
    assert find_cycles(source, target, np.ones(len(source)), 8, 5) == ([], False)
