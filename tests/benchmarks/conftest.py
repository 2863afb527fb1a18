import numpy as np
import pytest

from causal_sc import datasets


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """Small simulations under the names and in the layout of the public files."""
    path = tmp_path_factory.mktemp("data")

    slide = datasets.tissue(n_cells=4000, n_genes=60, n_samples=2, n_pairs=0)
    slide.obs["slide"] = slide.obs["sample"]
    slide.write_h5ad(path / "merfish_hypothalamus_3sections.h5ad")

    series = datasets.series(n_genes=16)
    series.obs["time"], series.obs["series"] = np.arange(series.n_obs), "only"
    del series.obsp["time_graph"]
    series.write_h5ad(path / "lorenz96_small.h5ad")

    screen = datasets.screen(n_genes=10, n_cells_per_perturbation=400, degree=0.7, n_loops=0, n_batches=1)
    screen.obs["ko"] = screen.obs["perturbation"].cat.rename_categories({"control": "WT"})
    screen.write_h5ad(path / "boolode_knockouts_small.h5ad")
    return path
