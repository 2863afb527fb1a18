import anndata as ad
import numpy as np
import pytest
from scipy import sparse, stats

from benchmarks.jobs import Settings
from benchmarks.speed import storage
from benchmarks.speed.suite import FITS


@pytest.mark.parametrize("rate", [0.05, 1, 20])
def test_quick_counts_are_poisson(rate):
    counts = storage.poisson(np.random.default_rng(0), np.full((400, 250), rate, np.float32)).toarray().astype(int)
    shares = np.bincount(counts.ravel()) / counts.size
    assert shares == pytest.approx(stats.poisson.pmf(np.arange(len(shares)), rate), abs=0.005)


def test_blocks_read_back_as_whole_matrices(tmp_path):
    x = np.random.default_rng(0).poisson(0.5, (30, 7)).astype(np.float32)
    x[:4] = 0
    blocks = ({"X": sparse.csr_matrix(rows), "layers/dense": rows} for rows in np.split(x, [4, 20]))
    storage.write(tmp_path / "x.h5ad", ad.AnnData(shape=x.shape), blocks)
    adata = ad.read_h5ad(tmp_path / "x.h5ad")
    np.testing.assert_array_equal(adata.X.toarray(), x)
    np.testing.assert_array_equal(adata.layers["dense"], x)


def test_an_input_is_kept_until_its_size_changes(tmp_path):
    file = FITS["tissue"].input.file
    first = file(Settings(cache=tmp_path, scale=0.01))
    first.write_text("kept")
    assert file(Settings(cache=tmp_path, scale=0.01)).read_text() == "kept"
    assert ad.read_h5ad(file(Settings(cache=tmp_path, scale=0.05))).shape == (5000, 50)


@pytest.mark.parametrize(
    ("name", "scale", "expected"),
    [
        ("tissue-atlas", 0.001, {"get.edges", "get.contrast", "pl.geass_distances"}),
        ("velocity", 0.04, {"get.regulons", "pl.geass_time", "tl.geass_knockout"}),
        ("screen-atlas", 0.001, {"get.loops", "pl.nodags", "tl.nodags_predict"}),
    ],
)
def test_a_small_fit_finds_what_was_planted_and_all_that_reads_it_is_timed(name, scale, expected, tmp_path):
    row = FITS[name](Settings(cache=tmp_path, scale=scale))
    assert row["found"] >= max(row["called"] / 4, 1)
    assert row["gigabytes"] > 0.1
    assert expected <= row["follow_ups"].keys()
    assert None not in row["follow_ups"].values()
