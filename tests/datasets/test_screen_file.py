import numpy as np
import pytest

from causal_sc.datasets import screen


def test_a_screen_written_in_blocks_equals_the_one_in_memory_and_overwrites_nothing(tmp_path):
    sizes = {"n_genes": 6, "n_controls": 9000}
    backed, in_memory = screen(**sizes, path=tmp_path / "screen.h5ad"), screen(**sizes)
    with pytest.raises(FileExistsError):
        screen(n_genes=3, path=tmp_path / "screen.h5ad")
    assert backed.isbacked
    np.testing.assert_array_equal(backed.X[:], in_memory.X.toarray())
    assert backed.obs["perturbation"].tolist() == in_memory.obs["perturbation"].tolist()
    backed.file.close()
