import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from scipy.spatial import KDTree


class Slide:
    """Cells 10 units apart, of three types, with independent genes g0, g1, ... that a test makes interact."""

    def __init__(self, n_cells=3000, n_genes=12, seed=0):
        self.rng = np.random.default_rng(seed)
        self.xy = self.rng.uniform(0, 10 * np.sqrt(n_cells), (n_cells, 2))
        self.kind = self.rng.choice(["A", "B", "C"], n_cells)
        self.x = self.rng.normal(size=(n_cells, n_genes))

    def nearest(self, k):
        index = KDTree(self.xy).query(self.xy, k + 1)[1][:, 1:]
        return sparse.csr_matrix(
            (np.full(index.size, 1 / k), index.ravel(), np.arange(0, index.size + 1, k)), (len(index),) * 2
        )

    def seen(self, values, k=6):
        return stats.zscore(self.nearest(k) @ values)

    def field(self, wavelength):
        waves = self.xy @ self.rng.normal(0, 2 * np.pi / wavelength, (2, 30)) + self.rng.uniform(0, 7, 30)
        return stats.zscore(np.cos(waves).sum(1))

    def adata(self, k=6):
        names = [f"g{j}" for j in range(self.x.shape[1])]
        adata = ad.AnnData(self.x.astype("float32"), var=pd.DataFrame(index=names), obsm={"spatial": self.xy})
        adata.obs["type"], adata.obsp["spatial_connectivities"] = pd.Categorical(self.kind), self.nearest(k).sign()
        return adata


@pytest.fixture(scope="session")
def slide():
    return Slide
