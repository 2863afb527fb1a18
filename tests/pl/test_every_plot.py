"""What holds for every plot. Drawing fails on the fixtures' names if any is read as mathematics."""

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pytest

import causal_sc as csc
from causal_sc import pl

ARGUMENTS = {
    "geass_time": ["time"],
    "geass_regulator": ["time"],
    "geass_senders": ["cell_type"],
    "geass_samples": ["sample", "condition"],
}
every_plot = pytest.mark.parametrize("name", [name for name in pl.__all__ if name != "geass_drivers"])  # needs fates


def draw(name, results, **options):
    return getattr(pl, name)(results[name.split("_")[0]], *ARGUMENTS.get(name, ()), **options)


def pixels(ax):
    ax.figure.set_dpi(40)
    ax.figure.canvas.draw()
    return np.asarray(ax.figure.canvas.buffer_rgba())


@pytest.fixture(scope="module")
def fitted(tissue, screen):
    return {"geass": tissue, "nodags": screen}


@pytest.fixture(scope="module")
def reloaded(fitted, tmp_path_factory):
    """Both results, after a trip through zarr and then through a backed h5ad file."""
    folder = tmp_path_factory.mktemp("results")
    with ad.settings.override(allow_write_nullable_strings=True):
        for method, adata in fitted.items():
            adata.copy().write_zarr(folder / f"{method}.zarr")
            ad.read_zarr(folder / f"{method}.zarr").write_h5ad(folder / f"{method}.h5ad")
    backed = {method: ad.read_h5ad(folder / f"{method}.h5ad", backed="r") for method in fitted}
    yield backed
    for adata in backed.values():
        adata.file.close()


@pytest.fixture(scope="module")
def empty():
    tissue = csc.datasets.tissue(n_cells=600, n_genes=20, n_pairs=0)
    tissue.obs["time"] = np.linspace(0, 1, tissue.n_obs)
    csc.tl.geass(tissue, covariates="cell_type", sample_key="sample", fdr=1e-6, stages="moments")
    screen = csc.datasets.screen(n_genes=6, degree=0, n_loops=0, failed=1, n_cells_per_perturbation=50)
    csc.tl.nodags(screen, covariates="batch", fdr=1e-6, mechanism="linear")
    csc.tl.nodags_evaluate(screen, n_folds=2)
    csc.tl.nodags_calibrate(screen, plot=False)
    assert csc.get.edges(tissue, "geass").empty
    assert csc.get.edges(screen, "nodags").empty
    return {"geass": tissue, "nodags": screen}


@every_plot
def test_nothing_is_clipped_and_a_saved_result_draws_the_same(name, fitted, reloaded):
    ax = draw(name, fitted, show=False)
    expected = pixels(ax)
    assert ax.figure.bbox_inches.padded(0.03).count_contains(ax.figure.get_tightbbox().corners()) == 4
    np.testing.assert_array_equal(pixels(draw(name, reloaded, show=False)), expected)


@every_plot
def test_given_axes_are_used_and_not_shown_even_after_genes_were_dropped(name, fitted, monkeypatch):
    monkeypatch.setattr(plt, "show", lambda: pytest.fail("shown"))
    figure, (other, ax) = plt.subplots(1, 2)
    assert draw(name, {method: adata[:, ::-2] for method, adata in fitted.items()}, ax=ax) is ax
    assert ax.has_data() or ax.texts
    assert not other.has_data()
    assert plt.get_fignums() == [figure.number]


@every_plot
def test_an_empty_result_is_drawn_or_stated_and_shown(name, empty, monkeypatch):
    shown = []
    monkeypatch.setattr(plt, "show", lambda: shown.append(True))
    ax = draw(name, empty)
    assert ax.has_data() or ax.texts[0].get_text().startswith("No ")
    assert shown == [True]
