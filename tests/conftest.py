import itertools

import anndata as ad
import matplotlib
import numpy as np
import pytest
import torch
from hypothesis import settings
from scipy import sparse

from causal_sc import _runtime, datasets

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

IN_MEMORY = {
    "dense": np.array,
    "fortran-float64": lambda x: np.asfortranarray(x, dtype=np.float64),
    "csr": sparse.csr_matrix,
    "csc": sparse.csc_matrix,
    "csr-array": sparse.csr_array,
}
ON_DISK = ["backed-dense", "backed-csr", "backed-csc", "lazy-dense", "lazy-csr"]


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="run the suite on this Torch device: cpu, cuda or mps")


@pytest.fixture(scope="session")
def device(request):
    """The Torch device chosen by ``pytest --device``."""
    return _runtime.pick_device(request.config.getoption("--device"))


@pytest.fixture(scope="session", autouse=True)
def _auto_means_the_chosen_device(device):
    """Hide other accelerators, so that calls with ``device="auto"`` follow the switch too."""
    with pytest.MonkeyPatch.context() as patch:
        for kind, backend in {"cuda": torch.cuda, "mps": torch.backends.mps}.items():
            if kind != device.type and backend.is_available():
                patch.setattr(backend, "is_available", lambda: False)
        yield


@pytest.fixture(scope="session")
def plain_tissue():
    """Counts on two small slides in which three pairs are too strong to miss. Copy it before changing it."""
    adata, rng = datasets.tissue(n_cells=1000, n_genes=20, n_samples=2, n_pairs=0), np.random.default_rng(0)
    level = rng.normal(0, 0.6, adata.shape)
    seen = adata.obsp["spatial_connectivities"] @ level[:, :3]
    level[:, 3:6] = 0.3 * level[:, 3:6] + np.maximum(seen / seen.std(0), -0.5) * [0.6, -0.6, 0.5]
    adata.obs["total_counts"] = depth = rng.integers(4000, 6000, adata.n_obs)
    adata.X = sparse.csr_matrix(rng.poisson(np.exp(level) * depth[:, None] / 400), dtype=np.float32)
    return adata


@pytest.fixture(scope="session")
def plain_screen():
    """Counts of a small screen with some edges that are too strong to miss. Copy it before changing it."""
    return datasets.screen(n_genes=15, n_controls=600, n_factors=1, n_loops=1, counts=True)


@pytest.fixture(params=[*IN_MEMORY, "view", "dask", *ON_DISK])
def stored_as(request, tmp_path):
    """A function that gives a copy of an AnnData with ``X`` in one of the forms that users bring."""
    form, opened, serial = request.param, [], itertools.count()

    def convert(adata):
        adata = adata.copy()
        x = adata.X.toarray() if sparse.issparse(adata.X) else adata.X
        if form == "view":
            return adata[np.ones(adata.n_obs, bool)]
        if form == "dask":
            import dask.array

            adata.X = dask.array.from_array(x, chunks=(len(x) // 3 + 1, x.shape[1] // 2 + 1))
            return adata
        place, _, layout = form.partition("-") if form in ON_DISK else ("memory", "", form)
        adata.X = IN_MEMORY[layout](x)
        path = tmp_path / str(next(serial))
        if place == "backed":
            adata.write_h5ad(path.with_suffix(".h5ad"))
            opened.append(ad.read_h5ad(path.with_suffix(".h5ad"), backed="r"))
            return opened[-1]
        if place == "lazy":
            adata.write_zarr(path.with_suffix(".zarr"))
            return ad.experimental.read_lazy(path.with_suffix(".zarr"))
        return adata

    yield convert
    for adata in opened:
        adata.file.close()
