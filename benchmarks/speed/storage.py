"""Write an h5ad file a block of cells at a time."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import h5py
import numpy as np
from anndata import AnnData
from numpy.typing import NDArray
from scipy import sparse

Block = dict[str, sparse.csr_matrix | NDArray]  # the next rows of each matrix, by its place in the file


def poisson(rng: np.random.Generator, rate: NDArray) -> sparse.csr_matrix:
    """Draw Poisson counts, quickly where most are zero.

    A unit Poisson process has its first event at an exponential time ``t``. The count up to ``rate`` is 0 if
    ``t > rate``, and otherwise ``1 + Poisson(rate - t)``.
    """
    remaining = (rate - rng.standard_exponential(rate.shape, np.float32)).ravel()
    detected = np.flatnonzero(remaining > 0)
    counts = (1 + rng.poisson(remaining[detected])).astype(np.float32)
    row_starts = np.arange(len(rate) + 1) * rate.shape[1]
    indptr = np.searchsorted(detected, row_starts)
    columns = detected - np.repeat(row_starts[:-1], np.diff(indptr))
    return sparse.csr_matrix((counts, columns.astype(np.int32), indptr), rate.shape)


def write(path: Path, annotations: AnnData, blocks: Iterable[Block]) -> None:
    """Write an AnnData that has no matrices, and then its matrices, uncompressed."""
    annotations.write_h5ad(path)
    with h5py.File(path, "a") as file:
        start = 0
        for block in blocks:
            for name, rows in block.items():
                if name not in file:
                    _create(file, name, annotations.shape, is_sparse=sparse.issparse(rows))
                if isinstance(rows, np.ndarray):
                    file[name][start : start + len(rows)] = rows
                else:
                    _append(file[name], start, rows)
            start += rows.shape[0]


def _create(file: h5py.File, name: str, shape: tuple[int, int], *, is_sparse: bool) -> None:
    if not is_sparse:
        file.create_dataset(name, shape, np.float32).attrs.update(
            {"encoding-type": "array", "encoding-version": "0.2.0"}
        )
        return
    group = file.create_group(name)
    group.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": shape})
    group["indptr"] = np.zeros(shape[0] + 1, np.int64)
    for part, dtype in {"data": np.float32, "indices": np.int32}.items():
        group.create_dataset(part, (0,), dtype, maxshape=(None,), chunks=(2**18,))


def _append(group: h5py.Group, start: int, rows: sparse.csr_matrix) -> None:
    n_stored = len(group["data"])
    group["indptr"][start : start + len(rows.indptr)] = n_stored + rows.indptr.astype(np.int64)
    for part in ("data", "indices"):
        group[part].resize((n_stored + rows.nnz,))
        group[part][n_stored:] = getattr(rows, part)
