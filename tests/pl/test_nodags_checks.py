import itertools

import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.text import Text

from causal_sc import get, pl
from causal_sc.pl import _nodags_checks
from causal_sc.pl._canvas import FAINT, UP


def test_efficacy_gives_each_perturbation_its_evidence_own_shift_and_verdict(screen):
    ax, table = pl.nodags_efficacy(screen, show=False), get.efficacy(screen).set_index("perturbation")
    table = table.loc[[label.get_text() for label in ax.get_xticklabels()]]
    (above,) = ax.child_axes
    table["height"] = -np.log10(table["qvalue"].clip(lower=1e-100))
    assert table["height"][table["worked"]].min() > table["height"][~table["worked"]].max()
    for axes, column in ((ax, "height"), (above, "own_shift")):
        bars = [
            (*top, to_hex(lines.get_color()[0])) for lines in axes.collections[:2] for _, top in lines.get_segments()
        ]
        _, heights, colours = zip(*sorted(bars), strict=True)
        np.testing.assert_allclose(heights, table[column].fillna(0))
        assert [colour != FAINT.lower() for colour in colours] == list(table["worked"])
    assert list(above.collections[2].get_offsets()[:, 0]) == list(np.flatnonzero(table["own_shift"].isna()))


def test_prediction_leaves_out_the_perturbed_genes(screen, monkeypatch):
    evaluation = screen.uns["nodags"]["evaluation"]
    pairs = np.stack([evaluation["predicted"], evaluation["observed"]], axis=-1)[~evaluation["targeted"]]
    np.testing.assert_allclose(pl.nodags_prediction(screen, show=False).collections[0].get_offsets(), pairs)
    monkeypatch.setattr(_nodags_checks, "MAX_DOTS", 10)
    assert pl.nodags_prediction(screen, show=False).collections[0].get_array().sum() == len(pairs)


def test_one_prediction_names_its_genes_without_overlap(screen):
    evaluation = screen.uns["nodags"]["evaluation"]
    ax = pl.nodags_prediction(screen, evaluation["perturbations"][1], show=False)
    ax.figure.draw_without_rendering()
    assert len(ax.texts) == 6
    for label in ax.texts:
        gene = list(evaluation["genes"]).index(label.get_text())
        assert tuple(label.xy) == (evaluation["predicted"][1, gene], evaluation["observed"][1, gene])
    boxes = [Text.get_window_extent(label) for label in ax.texts]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


@pytest.mark.parametrize("metric", list(_nodags_checks.METRICS))
def test_the_evaluation_shows_the_model_beside_every_baseline_that_has_the_score(metric, screen):
    ax, evaluation = pl.nodags_evaluation(screen, metric, show=False), screen.uns["nodags"]["evaluation"]
    scores = evaluation["table"][metric].dropna()
    bars = {label.get_text(): bar for label, bar in zip(ax.get_yticklabels(), ax.patches, strict=True)}
    drawn = {name: bar.get_width() for name, bar in bars.items()}
    if ax.lines:
        drawn["noise floor"] = ax.lines[0].get_xdata()[0]
    assert drawn == pytest.approx(scores.to_dict())
    assert [name for name, bar in bars.items() if to_hex(bar.get_facecolor()) == UP.lower()] == ["nodags"]
    assert ax.texts[-1].get_text().split() == evaluation["verdict"].split()


def test_training_shows_the_stage_that_was_kept(screen):
    adata = screen.copy()
    trace = adata.uns["nodags"]["training"]
    np.testing.assert_array_equal(pl.nodags_training(adata, show=False).lines[0].get_ydata(), trace["loss"])
    assert "No neural" in pl.nodags_training(adata, "neural", show=False).texts[0].get_text()
    trace.update(mechanism="neural", flow_loss=[3, 1], flow_held_out=[3, 2], linear_held_out=4)
    assert [list(line.get_ydata()) for line in pl.nodags_training(adata, show=False).lines] == [[3, 1], [3, 2], [4, 4]]


def test_mistakes_name_the_remedy(screen, result):
    with pytest.raises(KeyError, match=r"Run tl\.nodags_evaluate"):
        pl.nodags_prediction(result([("A", "B", 1)]))
    with pytest.raises(KeyError, match="not held out"):
        pl.nodags_prediction(screen, "absent")
    with pytest.raises(ValueError, match="shift_rmse"):
        pl.nodags_evaluation(screen, "r2")
    with pytest.raises(ValueError, match=r"expected tl\.geass"):
        pl.geass(screen, key="nodags")
