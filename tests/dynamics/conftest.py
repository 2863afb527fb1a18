import matplotlib.pyplot as plt
import pytest

import causal_sc as csc


@pytest.fixture(autouse=True)
def _closes_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def cells():
    """A cascade of nine genes that forks, with splicing. Copy it before changing it."""
    return csc.datasets.trajectory(n_cells=2000, n_genes=60, n_cascade=9)


@pytest.fixture(scope="session")
def fitted(cells):
    return csc.tl.geass(cells, "velocity_graph", cell_type_key="clusters", fates=["late A", "late B"], copy=True)
