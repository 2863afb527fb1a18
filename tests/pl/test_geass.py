import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex

from causal_sc import get, pl
from causal_sc.pl import _geass_cells
from causal_sc.pl._canvas import FAINT, ROLES


def names(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def test_genes_are_ranked_with_the_selected_first_and_coloured_by_role(result):
    adata = result([("A", "B", 1), ("B", "C", 1)], genes="DE")
    adata.var["geass_score"] = [4.0, 6.0, 5.0, 9.0, 1.0]
    ax = pl.geass_genes(adata, n_genes=4, show=False)
    bars = sorted(ax.patches, key=lambda bar: bar.get_y())
    assert names(ax.yaxis) == ["B", "C", "A", "D"]
    assert ax.yaxis_inverted()
    assert [bar.get_width() for bar in bars] == [6, 5, 4, 9]
    expected = [ROLES["source and sink"], ROLES["sink"], ROLES["source"], FAINT]
    assert [to_hex(bar.get_facecolor()).upper() for bar in bars] == expected


def test_gates_and_training_show_what_was_stored(tissue):
    dots = np.vstack([group.get_offsets() for group in pl.geass_gates(tissue, show=False).collections])
    assert sorted(map(tuple, dots)) == sorted(zip(tissue.var["geass_score"], tissue.var["geass_gate"], strict=True))
    left, right = pl.geass_training(tissue, show=False).figure.axes
    np.testing.assert_array_equal(left.lines[0].get_ydata(), tissue.uns["geass"]["network"]["information"])
    np.testing.assert_array_equal(right.lines[0].get_ydata(), tissue.uns["geass"]["network"]["n_open"])


@pytest.mark.parametrize("plot", [pl.geass_gates, pl.geass_training])
def test_a_fit_without_a_network_says_so(plot, result):
    assert "No network" in plot(result([("A", "B", 1)]), show=False).texts[0].get_text()


def test_overlapping_slides_stand_apart_undistorted_and_each_cell_keeps_its_strength(tissue):
    ax = pl.geass_cells(tissue, n_neighbors=1, show=False)
    dots = ax.collections[-1]
    np.testing.assert_allclose(dots.get_array(), get.strength(tissue), atol=1e-6)
    xy = pd.DataFrame(np.asarray(dots.get_offsets()))
    slide = tissue.obs["sample"].cat.codes.to_numpy()
    assert (xy - tissue.obsm["spatial"]).groupby(slide).std().max(axis=None) < 1e-3
    low, high = xy.groupby(slide).min().to_numpy(), xy.groupby(slide).max().to_numpy()
    np.testing.assert_array_equal(((low[:, None] < high) & (low < high[:, None])).all(2), np.eye(4))
    assert [text.get_text() for text in ax.texts] == list(tissue.obs["sample"].cat.categories)


def test_slides_given_only_as_a_covariate_stand_apart_too(tissue):
    adata = tissue.copy()
    adata.uns["geass"]["params"] = {"covariates": np.array(["cell_type", "condition", "sample", "time"], object)}
    assert [text.get_text() for text in pl.geass_cells(adata, show=False).texts] == list(adata.obs["sample"].unique())


def test_stages_keep_their_names_and_order(tissue):
    adata, stages = tissue.copy(), ["early", "middle", "late"]
    adata.obs["stage"] = pd.cut(adata.obs["time"], 3, labels=stages)
    ax = pl.geass_time(adata, "stage", show=False)
    assert (names(ax.xaxis), list(ax.get_xticks())) == (stages, [0, 1, 2])


@pytest.mark.parametrize("max_dots", [30_000, 400])
def test_smoothing_and_pooling_stay_within_a_slide(max_dots, tissue, monkeypatch):
    monkeypatch.setattr(_geass_cells, "MAX_DOTS", max_dots)
    monkeypatch.setattr(_geass_cells, "strength_of", lambda *_: tissue.obs["sample"].cat.codes.to_numpy(float))
    values = pl.geass_cells(tissue, n_neighbors=30, show=False).collections[-1].get_array()
    assert set(values) == {0, 1, 2, 3}
    assert len(values) <= 1.3 * max_dots


def test_an_embedding_is_drawn_whole_without_the_cells_that_have_no_place(tissue):
    adata = tissue.copy()
    adata.obsm["X_umap"] = np.random.default_rng(0).normal(size=(adata.n_obs, 3))
    adata.obsm["X_umap"][:5] = np.nan
    xy = pl.geass_cells(adata, basis="umap", show=False).collections[-1].get_offsets()
    assert np.ptp(xy - adata.obsm["X_umap"][5:, :2], axis=0).max() < 1e-9


def test_response_senders_and_samples_draw_their_tables(tissue):
    source, target = get.edges(tissue, "geass").loc[0, ["source", "target"]]
    curve = pl.geass_response(tissue, show=False).containers[0].lines[0]
    np.testing.assert_allclose(curve.get_xydata(), get.response(tissue, source, target)[["exposure", "response"]])

    ax, table = pl.geass_senders(tissue, "cell_type", source, show=False), get.senders(tissue, "cell_type", source)
    passed = (get.senders(tissue, "cell_type", source, value="qvalue") <= 0.05).to_numpy()
    np.testing.assert_allclose(ax.images[0].get_array()[passed], table.to_numpy()[passed], rtol=1e-5)
    assert len(ax.collections[-1].get_offsets()) == passed.sum() > 0
    assert (ax.get_ylabel(), names(ax.yaxis)) == ("sender", list(table.index))

    ax = pl.geass_samples(tissue, "sample", "condition", n_pairs=1, show=False)
    effects = get.by_sample(tissue, "sample").drop_duplicates(["source", "target", "sample"])
    effects = effects.set_index(["source", "target", "sample"])["effect"]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["control", "treated"]
    for dots, (_, cells) in zip(ax.collections, tissue.obs.groupby("condition", observed=True), strict=True):
        expected = [effects[source, target, sample] for sample in cells["sample"].unique()]
        np.testing.assert_allclose(dots.get_offsets()[:, 0], expected)


def test_genes_peak_in_time_where_their_levels_do(tissue):
    adata, pairs = tissue.copy(), get.edges(tissue, "geass")
    genes = list(adata.uns["geass"]["genes"])
    peaks = pd.Series(np.random.default_rng(0).permutation(np.linspace(0.1, 0.9, len(genes))), genes)
    adata.obsm["geass_level"] = np.exp(-50 * (adata.obs[["time"]].to_numpy() - peaks.to_numpy()) ** 2, dtype="f")
    adata.obs.loc[adata.obs_names[:3], "time"] = np.nan
    order = names(pl.geass_time(adata, "time", show=False).yaxis)
    assert order == list(peaks[list({*pairs["source"], *pairs["target"]})].sort_values().index)
    pair = pairs.loc[0, ["source", "target"]]
    for line, gene in zip(pl.geass_time(adata, "time", *pair, show=False).lines, pair, strict=True):
        assert line.get_xdata()[np.argmax(line.get_ydata())] == pytest.approx(peaks[gene], abs=0.04)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda adata: pl.geass_cells(adata, "absent"), KeyError, "No called pair"),
        (lambda adata: pl.geass_response(adata, target="absent"), KeyError, "No called pair"),
        (lambda adata: pl.geass_cells(adata, basis="tsne"), KeyError, "X_tsne"),
        (lambda adata: pl.geass_time(adata, "cell_type"), ValueError, "order is not known"),
        (lambda adata: pl.geass_samples(adata, "sample", "cell_type"), ValueError, "one condition"),
        (lambda adata: pl.geass(adata, key="other"), KeyError, "Run tl.geass"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_figure(call, error, message, tissue):
    with pytest.raises(error, match=message):
        call(tissue)
    assert not plt.get_fignums()
