import os
import tracemalloc

import anndata as ad
import numpy as np
import pytest
from scipy import sparse

from causal_sc import _matrix
from causal_sc._matrix import Matrix

RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(0.7, (150, 12)).astype(np.float32)
CELLS = np.flatnonzero(RNG.random(150) < 0.7)
GENES = np.array([7, 0, 3, 11])
SCALE = RNG.uniform(0.5, 2, len(CELLS)).astype(np.float32)
EXPECTED = np.log1p(COUNTS[CELLS][:, GENES] * SCALE[:, None])


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(_matrix, "BLOCK_ROWS", (32, 32))


def gram_and_sizes(block, rows):
    return block.T @ block, np.eye(4)[rows.start // 32] * len(block)


@pytest.mark.usefixtures("small_blocks")
def test_every_storage_gives_the_same_blocks(stored_as):
    matrix = Matrix(stored_as(ad.AnnData(COUNTS)).X, cells=CELLS, genes=GENES, scale=SCALE)
    gram, sizes = matrix.total(gram_and_sizes)
    blocks = [np.ascontiguousarray(EXPECTED[start : start + 32]) for start in range(0, len(CELLS), 32)]
    np.testing.assert_array_equal(matrix.dense(), EXPECTED)
    np.testing.assert_array_equal(gram, sum(block.T @ block for block in blocks))
    assert sizes.tolist() == [len(block) for block in blocks]


def test_subsets_compose():
    matrix = Matrix(COUNTS, cells=CELLS, genes=GENES, scale=SCALE).subset([1, 5, 40], [3, 0]).subset(cells=[0, 2])
    np.testing.assert_array_equal(matrix.dense(), EXPECTED[[1, 40]][:, [3, 0]])
    assert matrix.subset(genes=[]).dense().shape == (2, 0)
    with pytest.raises(ValueError, match="ascending"):
        matrix.subset(cells=[1, 0])


@pytest.mark.parametrize("layout", [np.array, sparse.csr_matrix])
def test_a_pass_never_writes_to_the_input(layout):
    x = layout(COUNTS)
    Matrix(x, scale=np.ones(150)).total(lambda block, _: (np.negative(block, out=block).sum(0),))
    np.testing.assert_array_equal(sparse.csr_array(x).toarray(), COUNTS)


def test_repeated_sparse_entries_are_summed_before_the_log(device):
    x = sparse.csr_matrix(([1.0, 2.0, 4.0], [1, 0, 1], [0, 3]), (1, 2))
    np.testing.assert_allclose(Matrix(x, scale=[1]).dense(), np.log1p([[2, 5]]), rtol=1e-6)
    np.testing.assert_allclose(Matrix(x, scale=[1]).tensor(device).cpu(), np.log1p([[2, 5]]), rtol=1e-6)
    assert x.nnz == 3


@pytest.mark.usefixtures("small_blocks")
def test_a_backed_matrix_is_never_held_whole(tmp_path):
    ad.AnnData(np.ones((3000, 500), np.float32)).write_h5ad(tmp_path / "x.h5ad")
    backed = ad.read_h5ad(tmp_path / "x.h5ad", backed="r")
    tracemalloc.start()
    (total,) = Matrix(backed.X).subset(genes=[1, 2]).total(lambda block, _: (block.sum(0),))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    backed.file.close()
    assert total.tolist() == [3000, 3000]
    assert peak < 3000 * 500 * 4 / 10


def test_a_huge_backed_csc_matrix_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(_matrix, "MAX_BACKED_CSC_VALUES", 10)
    ad.AnnData(sparse.csc_matrix(COUNTS)).write_h5ad(tmp_path / "x.h5ad")
    backed = ad.read_h5ad(tmp_path / "x.h5ad", backed="r")
    with pytest.raises(ValueError, match="as CSR"):
        Matrix(backed.X)
    backed.file.close()


@pytest.mark.usefixtures("small_blocks")
def test_every_storage_is_normalised_and_summed_on_the_device(stored_as, device):
    matrix = Matrix(stored_as(ad.AnnData(COUNTS)).X, cells=CELLS, genes=GENES, scale=SCALE)
    (gram,) = matrix.total(lambda block, _: (block.T @ block,), device)
    assert gram.device.type == device.type
    np.testing.assert_allclose(gram.cpu(), EXPECTED.T.astype(float) @ EXPECTED, rtol=1e-5)
    np.testing.assert_allclose(matrix.tensor(device).cpu(), EXPECTED, rtol=1e-6)
    np.testing.assert_array_equal(matrix.dense(), EXPECTED)  # the input is as it was


@pytest.mark.filterwarnings("ignore")  # Dask's own servers use what Python and Tornado deprecate
@pytest.mark.usefixtures("small_blocks")
def test_sums_and_tasks_of_a_dask_array_run_on_the_cluster():
    import dask.array
    import distributed

    def where(shared, task):
        return shared + task, os.getpid()

    lazy = Matrix(dask.array.from_array(COUNTS, chunks=50))
    assert list(lazy.map(where, 10, [1, 2])) == [(11, os.getpid()), (12, os.getpid())]
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        (worker,) = client.run(os.getpid).values()
        total, places = lazy.total(lambda block, _: (block.sum(0), [os.getpid()]))
        assert list(lazy.map(where, 10, [1, 2])) == [(11, worker), (12, worker)]
        assert list(Matrix(COUNTS).map(where, 10, [1])) == [(11, os.getpid())]
    assert places == [worker] * 5
    np.testing.assert_array_equal(total, COUNTS.sum(0))
