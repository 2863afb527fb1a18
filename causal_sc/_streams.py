"""AnnData files whose expression matrices stay on disk: read block by block, and copied likewise into the output."""

from __future__ import annotations

import warnings
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import anndata as ad
import h5py
import numpy as np
import zarr

if TYPE_CHECKING:
    from collections.abc import Iterator
    from pathlib import Path

ANNOTATIONS = ("obs", "var", "obsm", "varm", "obsp", "varp", "uns")
COPY_VALUES = 2**20
IN_MEMORY_VALUES = 2**26


class Opened(NamedTuple):
    """An AnnData without ``raw``, whose ``X`` and ``layers`` are read from the open ``store`` on demand."""

    adata: ad.AnnData
    store: Any


@contextmanager
def opened(path: Path) -> Iterator[Opened]:
    """Open an h5ad file or a zarr store, and read its annotations into memory."""
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    _require_one_table(path)
    with ExitStack() as stack:
        try:
            with warnings.catch_warnings(action="ignore"):
                store = zarr.open_group(path, mode="r") if path.is_dir() else stack.enter_context(h5py.File(path, "r"))
                adata = _backed(store)
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} cannot be read as an AnnData h5ad file or zarr store: {error}") from error
        yield Opened(adata, store)


def _backed(store: Any) -> ad.AnnData:
    if _is_array(store["obs"]):
        raise ValueError("it is in the format of AnnData 0.6. Read it with anndata.read_h5ad, and save it again.")
    layers = store["layers"] if "layers" in store else {}  # noqa: SIM401
    return ad.AnnData(
        X=_matrix(store["X"]) if _holds(store, "X") else None,
        layers={name: _matrix(layers[name]) for name in layers},
        **{name: ad.io.read_elem(store[name]) for name in ANNOTATIONS if name in store},
    )


def _holds(group: Any, name: str) -> bool:
    return name in group and group[name].attrs.get("encoding-type") != "null"


def _is_array(node: Any) -> bool:
    return isinstance(node, h5py.Dataset | zarr.Array)


def _matrix(node: Any) -> Any:
    """Leave a large matrix on disk. A small one is read once, since each pass would decompress it again."""
    if (node if _is_array(node) else node["data"]).size <= IN_MEMORY_VALUES:
        return ad.io.read_elem(node)
    return node if _is_array(node) else ad.io.sparse_dataset(node)


def _require_one_table(path: Path) -> None:
    """Say which part of a SpatialData or MuData store to pass."""
    for folder, kind in {"tables": "SpatialData", "mod": "MuData"}.items():
        if (path / folder).is_dir():
            parts = sorted(str(part) for part in (path / folder).iterdir() if part.is_dir())
            raise ValueError(f"{path} is a {kind} store. Pass the table with the genes: {' or '.join(parts)}.")
    if path.suffix == ".h5mu":
        raise ValueError(
            f"{path} is a MuData file. Save the modality with the genes, as in "
            f"mudata.read_h5ad({str(path)!r}, 'rna').write_h5ad('rna.h5ad'), and pass that."
        )


def write(adata: ad.AnnData, path: Path, store: Any = None) -> None:
    """Write ``adata``. If it was :func:`opened`, its matrices and ``raw`` are copied from that ``store``."""
    as_zarr = path.suffix == ".zarr"
    if store is not None:
        parts = {name: getattr(adata, name) for name in ANNOTATIONS}
        adata = ad.AnnData(**{name: part if name in ("obs", "var") else dict(part) for name, part in parts.items()})
    with warnings.catch_warnings(action="ignore"), ad.settings.override(allow_write_nullable_strings=True):
        (adata.write_zarr if as_zarr else adata.write_h5ad)(path)
        if store is None:
            return
        if as_zarr:
            _copy_matrices(store, zarr.open_group(path, mode="r+", use_consolidated=False))
            zarr.consolidate_metadata(path)
        else:
            with h5py.File(path, "r+") as file:
                _copy_matrices(store, file)


def _copy_matrices(source: Any, destination: Any) -> None:
    for name in ("X", "layers", "raw"):
        if _holds(source, name):
            if name in destination:
                del destination[name]
            _copy(source[name], destination, name)


def _copy(node: Any, parent: Any, name: str) -> None:
    """Copy an array a run of rows at a time, or a group part by part. Either side may be HDF5 or zarr."""
    if node.name.endswith(("raw/var", "raw/varm")):  # text is stored differently in the two formats
        ad.io.write_elem(parent, name, ad.io.read_elem(node))
        return
    if _is_array(node):
        step = max(COPY_VALUES // max(int(np.prod(node.shape[1:])), 1), 1)
        if isinstance(parent, zarr.Group):
            chunks = tuple(max(size, 1) for size in (min(step, node.shape[0]), *node.shape[1:]))
            copy = parent.create_array(name, shape=node.shape, dtype=node.dtype, chunks=chunks)
        else:
            copy = parent.create_dataset(name, node.shape, node.dtype)
        for first in range(0, node.shape[0], 16 * step):
            copy[first : first + 16 * step] = node[first : first + 16 * step]
    else:
        copy = parent.create_group(name)
        for part in node:
            _copy(node[part], copy, part)
    copy.attrs.update({key: np.asarray(value).tolist() for key, value in node.attrs.items()})
