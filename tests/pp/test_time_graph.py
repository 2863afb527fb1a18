import anndata as ad
import numpy as np
import pandas as pd
import pytest

import causal_sc as csc


def graph_of(time, group=None, **arguments):
    obs = pd.DataFrame({"time": time, "group": "all" if group is None else group})
    adata = ad.AnnData(obs=obs.set_axis(obs.index.astype(str)))
    csc.pp.time_graph(adata, "time", groupby="group", **arguments)
    return adata.obsp["time_graph"]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("decimals", [0, 1, 8])
def test_edges_run_forward_within_groups_whatever_the_order(seed, decimals):
    rng = np.random.default_rng(seed)
    time, group = pd.Series(rng.exponential(2, 400).round(decimals)), rng.choice(["x", "y", "z"], 400)
    time[:5] = np.nan
    graph = graph_of(time, group)
    now, later = graph.nonzero()
    assert (time[later].to_numpy() > time[now].to_numpy()).all()
    assert (group[now] == group[later]).all()
    assert len(np.union1d(now, later)) > 380
    order = rng.permutation(400)
    assert not (graph_of(time[order], group[order]) != graph[order][:, order]).nnz


def test_even_steps_are_tracks():
    time, track = np.tile(np.arange(8), 2), np.repeat(["a", "b"], 8)
    gap = np.subtract.outer(time, time).T
    expected = (gap > 0) & (gap <= 5) & np.equal.outer(track, track)
    np.testing.assert_array_equal(graph_of(time, track).toarray(), expected)
    assert (graph_of(time, track, tracked=False) != graph_of(time, track)).nnz


@pytest.mark.parametrize(
    "spell",
    [
        lambda days: days.astype(str),
        lambda days: pd.Categorical(days),
        lambda days: pd.Categorical([f"day {d}" for d in days], ["day 2", "day 9", "day 10"], ordered=True),
        lambda days: pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
    ],
)
def test_times_may_be_spelled_in_many_ways(spell):
    days = np.repeat([10, 2, 9], 15)
    assert not (graph_of(spell(days)) != graph_of(days)).nnz


@pytest.mark.parametrize(
    ("time", "arguments", "message"),
    [
        (["E12", "E9"], {}, "order is not known"),
        ([1, 1], {}, "single value"),
        ([1, 1, 2], {"tracked": True}, "repeats"),
    ],
)
def test_unusable_times_are_named(time, arguments, message):
    with pytest.raises(ValueError, match=message):
        graph_of(time, **arguments)


@pytest.mark.parametrize("missing", ["time", "track"])
def test_a_column_that_is_all_missing_is_named(missing):
    adata = ad.AnnData(np.zeros((6, 1)), {"time": np.arange(6), "track": np.zeros(6), missing: np.full(6, np.nan)})
    with pytest.raises(ValueError, match=rf"'{missing}'\] is missing \(NaN\)"):
        csc.pp.time_graph(adata, "time", groupby="track")
