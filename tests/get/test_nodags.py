import anndata as ad
import numpy as np
import pandas as pd
import pytest

import causal_sc as csc

GENES = list("ABCDEF")


@pytest.fixture(scope="module")
def fitted():
    """A negative loop A, B, C feeds D. D's guide fails, and E acts on F though its own transcript does not move."""
    rng, weights = np.random.default_rng(0), np.zeros((6, 6))
    weights[[0, 1, 2, 2, 4], [1, 2, 0, 3, 5]] = [0.7, 0.6, -0.5, 0.5, 0.8]
    label = np.repeat(["control", *GENES], 1000)
    escaped = rng.random(len(label)) < 0.3
    pushes = -3.0 * ((label[:, None] == GENES) & (label != "D")[:, None] & ~escaped[:, None])
    x = (pushes + 0.5 * rng.normal(size=pushes.shape)) @ np.linalg.inv(np.eye(6) - weights)
    x[:, 4] -= pushes[:, 4]
    adata = ad.AnnData(x + 0.2 * rng.normal(size=x.shape), var=pd.DataFrame(index=GENES))
    adata.obs["perturbation"], adata.obs["escaped"] = label, escaped
    return csc.tl.nodags(adata, copy=True)


def test_loops(fitted):
    (loop,) = csc.get.loops(fitted).itertuples()
    assert (loop.genes, loop.length, loop.sign) == (("A", "B", "C"), 3, -1)
    assert loop.gain == pytest.approx(-0.21, abs=0.03)
    assert loop.confidence > 0.99
    assert csc.get.loops(fitted, max_length=2).empty
    assert csc.get.loops(fitted[:, ["D"]]).columns.equals(csc.get.loops(fitted).columns)


def test_total_against_direct_effects(fitted):
    effects = csc.get.effects(fitted, sources="A").set_index("target")
    np.testing.assert_allclose(effects["total"][["B", "C", "D"]], [0.7, 0.42, 0.21], atol=0.05)
    np.testing.assert_allclose(effects["direct"][["B", "C", "D"]], [0.7, 0, 0], atol=0.05)
    assert set(effects["source"]) == {"A"}


def test_efficacy(fitted):
    table = csc.get.efficacy(fitted).set_index("perturbation")
    assert table.index[~table["worked"]].tolist() == ["D"]
    assert abs(table.loc["E", "own_shift"]) < 0.1
    assert table.loc["E", "strength"] < -0.5
    np.testing.assert_allclose(table["escaped"].drop("D"), 0.3, atol=0.05)


def test_cells_that_escaped_are_told_apart(fitted):
    cells = fitted.obs[fitted.obs["perturbation"] == "A"]
    assert ((cells["nodags_response"] < 0.5) == cells["escaped"]).mean() > 0.95
    assert fitted.obs["nodags_response"][fitted.obs["perturbation"].isin(["control", "D"])].isna().all()
