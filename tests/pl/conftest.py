import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import sparse

import causal_sc as csc
from causal_sc._results import header
from causal_sc._results.screens import empty_table


@pytest.fixture(autouse=True)
def _leaves_settings_alone():
    before = dict(plt.rcParams)
    yield
    plt.close("all")
    assert dict(plt.rcParams) == before


@pytest.fixture
def result():
    """A function that stores the given edges as both tools would, so that a test knows what must be drawn."""

    def make(rows, *, genes=(), kind="space", **columns):
        edges = pd.DataFrame(rows, columns=["source", "target", "weight"]).astype({"weight": float})
        defaults = {"qvalue": 0.001, "evidence": "pair", "directed": True, "curved": False, "module": 0}
        defaults |= {"probability": 0.99, "called": True}
        edges = edges.assign(**defaults | columns)
        names = pd.Index(pd.unique(np.array([*edges["source"], *edges["target"], *genes], object)))
        adata = AnnData(sparse.csr_matrix((1, len(names))), var=pd.DataFrame(index=names))
        called = edges[edges["called"]]
        adata.var["geass_source"], adata.var["geass_sink"] = names.isin(called["source"]), names.isin(called["target"])
        adata.var["geass_score"] = np.arange(len(names), 0.0, -1)
        adata.var["geass_gate"], adata.var["geass_module"] = np.linspace(1, 0, len(names)), 0
        for method in ("geass", "nodags"):
            adata.uns[method] = {**header(method), "params": {}, "graph": {"kind": kind}, "edges": edges}
        tested = {"tested": names.isin(called["source"])}
        adata.uns["nodags"] |= {"genes": names.to_numpy(), "unmeasured_targets": [], "model": tested}
        adata.uns["nodags"]["alternatives"] = empty_table("alternatives")
        return adata

    return make


@pytest.fixture
def random_edges():
    """A function that gives distinct random edges among some genes."""

    def make(n_genes, n_edges, seed=0):
        rng = np.random.default_rng(seed)
        source, target = np.divmod(rng.choice(n_genes * (n_genes - 1), n_edges, replace=False), n_genes - 1)
        names = np.array([f"G{k}" + "x" * rng.integers(8) for k in range(n_genes)])
        return list(zip(names[source], names[target + (target >= source)], rng.normal(size=n_edges), strict=True))

    return make


@pytest.fixture(scope="session")
def tissue():
    """A real fit, with names that Matplotlib would take for broken mathematics or for hidden labels."""
    adata = csc.datasets.tissue(n_cells=3000, n_genes=30, n_pairs=3, effect=0.9, responses=["threshold"])
    adata.var_names = [f"_$\\{name}^$" for name in adata.var_names]
    for name in ("sample", "cell_type"):
        adata.obs[name] = adata.obs[name].cat.rename_categories(lambda label: f"_$\\{label}^$")
    adata.obs["time"] = np.random.default_rng(0).random(adata.n_obs)
    csc.tl.geass(adata, cell_type_key="cell_type", sample_key="sample")
    assert len(csc.get.edges(adata, "geass")) >= 2
    return adata


@pytest.fixture(scope="session")
def screen():
    """A real fit and its evaluation, with awkward names, failed guides and a target that is not measured."""
    adata = csc.datasets.screen(n_genes=10, n_unmeasured=1, failed=0.2, n_loops=2)
    awkward = {name: f"$\\{name}^$" for name in adata.var_names}
    adata.var_names = adata.var_names.map(awkward)
    adata.obs["perturbation"] = adata.obs["perturbation"].cat.rename_categories(awkward)
    csc.tl.nodags(adata, covariates="batch", mechanism="linear")
    csc.tl.nodags_evaluate(adata, n_folds=2)
    csc.tl.nodags_calibrate(adata, plot=False)
    return adata
