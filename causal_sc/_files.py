"""The files of the command line: data and tables in; data, edges and a figure out, all or nothing."""

from __future__ import annotations

import csv
import os
import re
import tempfile
import warnings
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import anndata as ad
import pandas as pd

from causal_sc import get, pl

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping, Sequence

SUFFIXES = {
    "output": (".h5ad", ".zarr"),
    "edges": (".csv", ".tsv"),
    "figure": (".png", ".pdf", ".svg"),
    "graphml": (".graphml",),
}
ADATA_PARTS = {"X", "layers", "obs", "obsm", "obsp", "raw", "uns", "var", "varm", "varp"}
BOOKKEEPING = {".zarray", ".zattrs", ".zgroup", ".zmetadata", "zarr.json", ".DS_Store"}
CHUNK = re.compile(r"c|(c\.)?\d+(\.\d+)*")


def read_adata(path: Path) -> ad.AnnData:
    """Read an h5ad file or a zarr store into memory."""
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    _require_one_table(path)
    try:
        with warnings.catch_warnings(action="ignore"):
            return ad.read_zarr(path) if path.is_dir() else ad.read_h5ad(path)
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} cannot be read as an AnnData h5ad file or zarr store: {error}") from error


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


def read_table(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> pd.DataFrame:
    """Read the named columns of a CSV or TSV file as text.

    The header is the first line that names them, which settles the separator and skips any title.
    """
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    start, separator, header = _find_header(path, lines, required)
    wanted = [name for name in [*required, *optional] if name in header]
    if (absent := set(optional) - set(header)) and (unknown := [name for name in header if name not in ["", *wanted]]):
        raise ValueError(f"{path} has the columns {unknown} but not {sorted(absent)}. Rename or remove them.")
    rows = []
    for number, cells in enumerate(
        csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True), start + 2
    ):
        if any(map(str.strip, cells[len(header) :])):
            raise ValueError(
                f"{path}, line {number}: more cells than the header has. Quote a cell that holds {separator!r}."
            )
        row = dict(zip(header, map(str.strip, cells), strict=False))
        if any(row.values()) and _names(cells) != header:
            rows.append([row.get(name, "") for name in wanted])
    return pd.DataFrame(rows, columns=wanted)


def read_targets(path: Path) -> dict[str, list[str]]:
    """Read a table of labels and their target genes, one gene a row or several joined by ``+``."""
    rows = read_table(path, ["label", "target"])
    if rows.empty or (rows["label"] == "").any():
        raise ValueError(f"{path} needs at least one row, and a label in every row.")
    same_label = rows.groupby(rows["label"].str.normalize("NFC").str.casefold())
    return {group["label"].iloc[0]: group["target"].tolist() for _, group in same_label}


def _names(cells: list[str]) -> list[str]:
    return [cell.strip().casefold() for cell in cells]


def _find_header(path: Path, lines: list[str], required: Sequence[str]) -> tuple[int, str, list[str]]:
    for start, line in enumerate(lines):
        for separator in ",\t;":
            header = _names(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
            if set(required) <= set(header):
                return start, separator, header
    raise ValueError(f"{path} needs a header line that names {' and '.join(map(repr, required))}.")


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
    import h5py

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


def write_result(adata: ad.AnnData, key: str, paths: Mapping[str, Path]) -> None:
    """Write the data and, where ``paths`` names them, the edges, graph and figure of the result ``key``."""
    if "edges" in paths:
        table = get.edges(adata, key)
        for name in table.columns.intersection(["source", "target", "alternatives"]):
            # A spreadsheet would run a name that starts like a formula.
            table[name] = table[name].astype(str).str.replace(r"^(?=[=+\-@\t\r])", "'", regex=True)
        table.to_csv(paths["edges"], sep="\t" if paths["edges"].suffix == ".tsv" else ",", index=False)
    if "graphml" in paths:
        import networkx as nx

        nx.write_graphml(get.graph(adata, key), paths["graphml"], named_key_ids=True)
    if "figure" in paths:
        import matplotlib.pyplot as plt

        figure = getattr(pl, adata.uns[key]["method"])(adata, key=key, show=False).figure
        figure.savefig(paths["figure"], dpi=200, bbox_inches="tight")
        plt.close(figure)
    with warnings.catch_warnings(action="ignore"), ad.settings.override(allow_write_nullable_strings=True):
        (adata.write_zarr if paths["output"].suffix == ".zarr" else adata.write_h5ad)(paths["output"])
