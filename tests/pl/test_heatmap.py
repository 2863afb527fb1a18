import itertools

import numpy as np
import pandas as pd
import pytest

from causal_sc import pl


def table(ax):
    rows, columns = ([label.get_text() for label in axis.get_ticklabels()] for axis in (ax.yaxis, ax.xaxis))
    return pd.DataFrame(np.asarray(ax.images[0].get_array()), rows, columns)


@pytest.mark.parametrize("plot", [pl.geass_heatmap, pl.nodags_heatmap])
def test_row_acts_on_column_and_zero_is_the_middle_colour(plot, result, random_edges):
    edges = random_edges(12, 30)
    ax = plot(result(edges), show=False)
    drawn = table(ax)
    assert np.count_nonzero(drawn) == len(edges)
    assert [drawn.loc[a, b] for a, b, _ in edges] == pytest.approx([weight for _, _, weight in edges])
    assert ax.images[0].norm(0) == 0.5


def test_sources_with_the_same_targets_are_neighbours(result):
    edges = [(f"S{a}", f"T{b}", 1.0) for a, b in itertools.product(range(6), repeat=2) if a % 2 == b % 2]
    drawn = table(pl.nodags_heatmap(result(edges), show=False))
    for names in (drawn.index, drawn.columns):
        assert np.count_nonzero(np.diff([int(name[1]) % 2 for name in names])) == 1


def test_pairs_with_no_direction_are_dotted(result):
    adata = result([("C", "D", 1), ("A", "B", 1), ("B", "A", 1)], directed=[True, False, False])
    ax = pl.geass_heatmap(adata, show=False)
    drawn = table(ax)
    dotted = {(drawn.index[int(y)], drawn.columns[int(x)]) for x, y in ax.collections[0].get_offsets()}
    assert dotted == {("A", "B"), ("B", "A")}


def test_a_thousand_genes_keep_their_lone_edges_and_legible_names(result):
    ax = pl.nodags_heatmap(result([(f"G{k}", f"G{k + 1}", -1.0) for k in range(999)]), n_genes=1000, show=False)
    values = ax.images[0].get_array()
    assert len(values) < ax.bbox.height
    assert (values.min(axis=1) == -1).all()
    assert min(label.get_fontsize() for label in ax.get_yticklabels()) >= 5
    assert sum(label.get_fontsize() for label in ax.get_yticklabels()) <= 1.02 * ax.bbox.height * 72 / ax.figure.dpi
