import itertools

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.patches import ArrowStyle, FancyArrowPatch

from causal_sc import pl
from causal_sc.pl._canvas import DOWN, NEUTRAL, UP


def arrows(ax):
    """Each arrow by the names of the labels at its tail and its head."""
    return {(p.patchA.get_label(), p.patchB.get_label()): p for p in ax.patches if isinstance(p, FancyArrowPatch)}


def labels(ax):
    return {text.get_text() for text in ax.texts}


@pytest.mark.parametrize("plot", [pl.geass, pl.nodags])
def test_arrows_run_from_source_to_target_and_show_sign_by_colour_and_head(plot, result):
    adata = result([("A", "B", 0.5), ("B", "C", -0.1), ("C", "D", 0.9)], called=[True, True, False])
    drawn = arrows(plot(adata, show=False))
    assert set(drawn) == {("A", "B"), ("B", "C")}
    up, down = drawn["A", "B"], drawn["B", "C"]
    assert (to_hex(up.get_edgecolor()), type(up.get_arrowstyle())) == (UP.lower(), ArrowStyle.CurveFilledB)
    assert (to_hex(down.get_edgecolor()), type(down.get_arrowstyle())) == (DOWN.lower(), ArrowStyle.BarAB)
    assert up.get_linewidth() > down.get_linewidth()


@pytest.mark.parametrize(("kind", "mirror", "colour"), [("space", 0.3, UP), ("flow", -0.3, NEUTRAL)])
def test_a_pair_with_no_direction_is_one_line_with_no_head(kind, mirror, colour, result):
    ax = pl.geass(result([("B", "A", 0.3), ("A", "B", mirror)], kind=kind, directed=False), show=False)
    (line,) = arrows(ax).values()
    assert type(line.get_arrowstyle()) is ArrowStyle.Curve
    assert to_hex(line.get_edgecolor()) == colour.lower()
    assert ax.get_title() == "GEASS: 1 pair"


def test_a_curved_response_claims_no_sign(result):
    (arrow,) = arrows(pl.geass(result([("A", "B", 0.3)], curved=True), show=False)).values()
    assert to_hex(arrow.get_edgecolor()) == NEUTRAL


def test_selected_genes_with_no_pair_stand_alone(result):
    adata = result([], genes="ABC")
    adata.var["geass_sink"] = [True, False, True]
    assert labels(pl.geass(adata, show=False)) == {"A", "C"}


@pytest.mark.parametrize("plot", [pl.geass, pl.nodags])
def test_a_neighbourhood_holds_the_gene_and_the_edges_among_its_neighbours(plot, result):
    adata = result([("D", "E", 1), ("A", "C", 1), ("C", "D", 1), ("A", "B", 1), ("B", "C", 1)], genes=["F"])
    assert set(arrows(plot(adata, gene="B", show=False))) == {("A", "B"), ("B", "C"), ("A", "C")}
    assert not plot(adata, gene="F", show=False).patches
    with pytest.raises(KeyError, match="No gene 'b'"):
        plot(adata, gene="b")


def test_a_module_is_drawn_alone(result):
    adata = result([("A", "B", 1), ("C", "D", 1)], module=[0, 1])
    adata.var["geass_module"] = adata.var_names.isin(["C", "D"]).astype(int)
    assert labels(pl.geass(adata, module=1, show=False)) == {"C", "D"}
    with pytest.raises(KeyError, match="module=7"):
        pl.geass(adata, module=7)


@pytest.mark.parametrize("plot", [pl.geass, pl.nodags])
def test_genes_that_were_dropped_are_not_drawn(plot, result):
    adata = result([("A", "B", 1), ("B", "C", 1), ("C", "A", 1)])
    assert set(arrows(plot(adata[:, ["C", "B"]], show=False))) == {("B", "C")}


@pytest.mark.parametrize(("n_genes", "n_edges"), [(5, 8), (30, 400), (40, 45), (1000, 3000)])
def test_labels_stay_legible_apart_and_inside_the_figure(n_genes, n_edges, result, random_edges):
    ax = pl.geass(result(random_edges(n_genes, n_edges)), show=False)
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent().padded(2) for text in ax.texts]
    assert 5 <= len(boxes) <= 30
    assert min(text.get_fontsize() for text in ax.texts) >= 7
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert all(ax.figure.bbox.count_contains(box.corners()) == 4 for box in boxes)
    assert ax.get_title().endswith(f"{len(arrows(ax))} of {n_edges:,} pairs" if n_genes > 5 else "8 pairs")


def test_the_layout_repeats_and_leaves_global_random_state_alone(result, random_edges):
    adata, state = result(random_edges(12, 15)), np.random.get_state()[1].copy()  # noqa: NPY002
    first, second = ([text.get_position() for text in pl.geass(adata, show=False).texts] for _ in range(2))
    assert first == second
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002


@pytest.mark.parametrize("n_genes", [0, 1000])
def test_an_unusable_size_is_refused_before_a_figure_is_made(n_genes, result):
    with pytest.raises(ValueError, match="n_genes"):
        pl.geass(result([("A", "B", 1)]), n_genes=n_genes)
    assert not plt.get_fignums()


def marked(ax):
    return {link for link, arrow in arrows(ax).items() if arrow.get_path_effects()}


def test_the_best_loops_are_drawn_whole_and_marked_even_if_their_edges_rank_last(result):
    chain = [(f"G{k}", f"G{k + 1}", 1) for k in range(20)]
    loops = [("A", "B", 1), ("B", "C", -1), ("C", "A", 1), ("X", "Y", 1), ("Y", "X", 1)]
    adata = result(chain + loops, probability=[0.99] * 23 + [0.8] * 2)
    ring = {("A", "B"), ("B", "C"), ("C", "A")}
    assert marked(pl.nodags(adata, n_genes=8, show=False)) == {*ring, ("X", "Y"), ("Y", "X")}
    ax = pl.nodags(adata, n_genes=4, show=False)
    assert marked(ax) == ring
    assert "best loop" in [text.get_text() for text in ax.get_legend().get_texts()]
    assert marked(pl.nodags(adata, gene="X", show=False)) == {("X", "Y"), ("Y", "X")}
    assert not marked(pl.nodags(adata, n_loops=0, show=False))
