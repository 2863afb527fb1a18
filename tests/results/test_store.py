import anndata as ad
import numpy as np
import pandas as pd
import pytest

import causal_sc as csc
from causal_sc._results import FORMAT_VERSION, header, stored


@pytest.fixture
def adata():
    table = pd.DataFrame({"source": ["0", "1", "2"], "target": ["1", "2", "0"], "called": [True, True, False]})
    return ad.AnnData(np.ones((2, 3)), uns={"mine": {**header("geass"), "edges": table}})


def test_a_missing_foreign_or_newer_result_is_named(adata):
    with pytest.raises(KeyError, match=r"found \['mine'\]"):
        stored(adata, "geass")
    with pytest.raises(ValueError, match=r"written by tl\.geass"):
        stored(adata, "mine", "nodags")
    adata.uns["mine"]["format_version"] = FORMAT_VERSION + 1
    with pytest.raises(ValueError, match="Upgrade"):
        stored(adata, "mine")


def test_edges_follow_the_genes_that_are_left(adata):
    assert csc.get.edges(adata, "mine")["source"].tolist() == ["0", "1"]
    assert csc.get.edges(adata[:, ["2", "0"]], "mine", uncalled=True)["source"].tolist() == ["2"]


def test_a_lazily_opened_result_reads_as_usual(adata, tmp_path):
    adata.write_zarr(tmp_path / "a.zarr")
    lazy = ad.experimental.read_lazy(tmp_path / "a.zarr")
    assert csc.get.edges(lazy, "mine")["target"].tolist() == ["1", "2"]
