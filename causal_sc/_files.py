"""The outputs of the command line: data, edges and a figure, written all or not at all."""

from __future__ import annotations

import os
import re
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py

from causal_sc import _streams, _tables, get, pl

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping

    from anndata import AnnData

SUFFIXES = {
    "output": (".h5ad", ".zarr"),
    "edges": (".csv", ".tsv"),
    "table": (".csv", ".tsv"),
    "figure": (".png", ".pdf", ".svg"),
    "graphml": (".graphml",),
}
ADATA_PARTS = {"X", "layers", "obs", "obsm", "obsp", "raw", "uns", "var", "varm", "varp"}
BOOKKEEPING = {".zarray", ".zattrs", ".zgroup", ".zmetadata", "zarr.json", ".DS_Store"}
CHUNK = re.compile(r"c|(c\.)?\d+(\.\d+)*")


def check_outputs(outputs: Mapping[str, Path], tables: Iterable[Path]) -> None:
    """Refuse, before any work, an output of unknown format or one that would destroy something else."""
    read = {table.resolve() for table in tables}
    for kind, path in outputs.items():
        if path.suffix not in SUFFIXES[kind]:
            raise ValueError(f"--{kind} must end in {' or '.join(SUFFIXES[kind])}; found {path}.")
        if path.resolve() in read:
            raise ValueError(f"--{kind} would overwrite the table {path}. Choose another name.")
        if any(other.resolve() in path.resolve().parents for other in outputs.values()):
            raise ValueError(f"--{kind} lies inside another output. Move {path} out of it.")
        if path.is_dir() and any(path.iterdir()) and not (kind == "output" and _is_adata_store(path)):
            raise ValueError(
                f"--{kind}: {path} is a folder with other files in it, and only an AnnData may be replaced. "
                "Choose another name."
            )
        if kind == "output" and path.is_file() and path.stat().st_size and not _is_adata_file(path):
            raise ValueError(f"--output: {path} holds something other than an AnnData. Choose another name.")


def _is_adata(names: Iterable[str]) -> bool:
    return {"obs", "var"} <= set(names) <= ADATA_PARTS


def _is_adata_file(path: Path) -> bool:
    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path, "r") as file:
        return _is_adata(list(file))


def _is_adata_store(path: Path) -> bool:
    """Tell whether a folder holds one AnnData in zarr, and no file beside or inside it."""
    if not _is_adata([entry.name for entry in path.iterdir() if entry.name not in BOOKKEEPING]):
        return False
    for folder, subfolders, files in os.walk(path):
        in_chunks = Path(folder) != path and bool(CHUNK.fullmatch(Path(folder).name))
        is_node = any(marker in files for marker in (".zgroup", ".zarray", "zarr.json"))
        strays = [name for name in files if name not in BOOKKEEPING and not CHUNK.fullmatch(name)]
        if strays or ((files or subfolders) and not (is_node or in_chunks)):
            return False
    return True


@contextmanager
def staged(outputs: Mapping[str, Path]) -> Iterator[dict[str, Path]]:
    """Give a draft path beside each output, and move the drafts into place only if the block succeeds."""
    with ExitStack() as stack:
        drafts = {}
        for kind, path in outputs.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent))
            drafts[kind] = Path(folder, path.name)
        yield drafts
        for kind, path in outputs.items():
            _replace(drafts[kind], path)


def _replace(draft: Path, path: Path) -> None:
    """Rename ``draft`` to ``path``. A folder cannot be replaced in one step, so the old one first steps aside."""
    earlier = draft.with_name("earlier")
    try:
        if path.is_dir() or (draft.is_dir() and path.exists()):
            path.rename(earlier)
        draft.replace(path)
    finally:
        if earlier.exists() and not path.exists():
            earlier.rename(path)


def write_result(adata: AnnData, key: str, paths: Mapping[str, Path], store: Any = None) -> None:
    """Write the data and, where ``paths`` names them, the edges, graph and figure of the result ``key``.

    ``store`` is the file from which ``adata`` was opened, if it was.
    """
    if "edges" in paths:
        _tables.write_table(get.edges(adata, key), paths["edges"])
    if "graphml" in paths:
        import networkx as nx

        nx.write_graphml(get.graph(adata, key), paths["graphml"], named_key_ids=True)
    if "figure" in paths:
        import matplotlib.pyplot as plt

        figure = getattr(pl, adata.uns[key]["method"])(adata, key=key, show=False).figure
        figure.savefig(paths["figure"], dpi=200, bbox_inches="tight")
        plt.close(figure)
    _streams.write(adata, paths["output"], store)
