import networkx as nx
import numpy as np
import pytest

from causal_sc._screen.loops import find_cycles


@pytest.mark.parametrize("seed", range(4))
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
