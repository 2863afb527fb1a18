from types import SimpleNamespace

import numpy as np
import pytest

import causal_sc as csc


@pytest.mark.parametrize("logged", [False, True])
def test_a_panel_without_a_recorded_depth_gives_the_true_network(logged):
    adata = csc.datasets.screen(n_genes=40, n_cells_per_perturbation=120, counts=True, rng=5)
    x = adata.X.toarray()
    adata.obs["total_counts"] = x.sum(1)
    adata.X = np.log1p(x / x.sum(1, keepdims=True) * 200) if logged else x
    csc.tl.nodags(adata, covariates="batch", mechanism="linear")
    called, truth = (adata.varp[key].toarray() != 0 for key in ("nodags", "truth"))
    assert adata.uns["nodags"]["expression"]["depth"] == "size factors"
    assert (called & truth).sum() > 0.7 * truth.sum()
    assert (called & ~truth).sum() <= 0.05 * called.sum()


def test_a_mudata_says_how_to_pass_its_genes(plain_screen):
    data = SimpleNamespace(mod={"guides": None, "rna": plain_screen}, obs_names=plain_screen.obs_names)
    with pytest.raises(TypeError, match=r"MuData.*data.mod\['rna'\]"):
        csc.tl.nodags(data)
