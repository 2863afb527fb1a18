import pickle

import anndata as ad
import numpy as np
import pytest
from scipy import sparse

import causal_sc as csc
from causal_sc._results import header, require_free_key


@pytest.fixture
def adata():
    graph = sparse.eye(4, k=2, format="csr")
    adata = ad.AnnData(np.ones((4, 3)), obsp={"time_graph": graph}, obsm={"X_pca": np.ones((4, 2))})
    adata.obsm["spatial"] = np.ones((4, 2))
    adata.uns.update(velocity_graph=graph, image={"pixels": 1}, geass=header("geass"))
    adata.var["fit_score"], adata.obs["cycle_score"], adata.obs["drug_response"] = 1.0, 1.0, [1, 2, 4, 8]
    return adata


@pytest.mark.parametrize(
    ("method", "key", "message"),
    [
        ("geass", "a/b", "slashes"),
        ("geass", "", "slashes"),
        ("geass", "image", r"uns\['image'\]"),
        ("geass", "time", r"obsp\['time_graph'\]"),
        ("geass", "velocity", r"uns\['velocity_graph'\]"),
        ("geass", "pca", r"obsm\['X_pca'\]"),
        ("geass", "spatial", r"obsm\['spatial'\]"),
        ("geass", "fit", r"var\['fit_score'\]"),
        ("geass", "cycle", r"obs\['cycle_score'\]"),
        ("nodags", "drug", r"obs\['drug_response'\]"),
        ("nodags", "geass", r"uns\['geass'\]"),
    ],
)
def test_no_slot_of_the_users_is_replaced_or_hidden(adata, method, key, message):
    before = pickle.dumps(adata)
    with pytest.raises(ValueError, match=message):
        getattr(csc.tl, method)(adata, key_added=key)
    assert pickle.dumps(adata) == before


def test_a_result_replaces_its_own_kind_even_after_concat(plain_tissue):
    fitted = csc.tl.geass(plain_tissue, stages="moments", copy=True)
    require_free_key(fitted, "geass", "geass")
    joined = ad.concat([fitted[:500], fitted[500:]], pairwise=True)
    csc.tl.geass(joined, stages="moments")
    assert len(csc.get.edges(joined, "geass")) > 0


def test_a_time_graph_replaces_only_its_own(adata):
    for key in ("time_graph", "velocity_graph"):
        with pytest.raises(ValueError, match=key):
            csc.pp.time_graph(adata, "drug_response", key_added=key)
    csc.pp.time_graph(adata, "drug_response", key_added="mine", tracked=False)
    csc.pp.time_graph(adata, "drug_response", key_added="mine", tracked=True)
    assert adata.obsp["mine"].nnz == 6
