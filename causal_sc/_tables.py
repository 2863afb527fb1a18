"""The tables of the command line, as people and spreadsheets save them."""

from __future__ import annotations

import csv
import io
import sys
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import Path

PAIRS, SOURCES = ("source", "target"), ("source",)
LIGANDS = (("ligand_complex", "receptor_complex"), ("ligand", "receptor"))


class Table(NamedTuple):
    """The ``cells`` of a file as text, indexed by line, with the first ``layout`` of columns that its header has."""

    path: Path
    cells: pd.DataFrame
    layout: Sequence[str]
    separator: str

    def text(self) -> pd.DataFrame:
        """Give the layout's columns."""
        return self.cells[list(self.layout)]

    def numbers(self, name: str) -> pd.Series:
        """Read a column of numbers, in which ``NA`` is missing. Semicolons between cells allow decimal commas."""
        text = self.cells[name]
        plain = text.str.replace(",", ".") if self.separator == ";" else text
        values = pd.to_numeric(plain.str.replace("\N{MINUS SIGN}", "-"), errors="coerce").astype(float)
        if (wrong := ~np.isfinite(values) & ~text.str.casefold().isin(["", "na", "n/a", "nan"])).any():
            line = wrong.idxmax()
            raise ValueError(f"{self.path}, line {line}: {name} is {text[line]!r}. Write a plain number, such as -0.5.")
        return values


def read_table(path: Path, *layouts: Sequence[str]) -> Table:
    """Read a CSV or TSV file.

    The header is the first line that names the columns of a layout, which settles the separator and skips any title.
    """
    try:
        lines = io.StringIO(path.read_text(encoding="utf-8-sig")).readlines()
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    start, separator, header, layout = _find_header(path, lines, layouts)
    if repeated := sorted({name for name in header if name and header.count(name) > 1} & {*layout, "weight"}):
        raise ValueError(f"{path} has more than one column {repeated[0]!r}. Keep one.")
    rows, reader = {}, csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True)
    for cells in reader:
        number, cells = start + 1 + reader.line_num, [cell.strip() for cell in cells]
        if any(cells[len(header) :]):
            raise ValueError(
                f"{path}, line {number}: more cells than the header has. Quote a cell that holds {separator!r}."
            )
        if any(cells) and _names(cells) != header:
            rows[number] = [*cells, *[""] * len(header)][: len(header)]
    table = pd.DataFrame(list(rows.values()), list(rows), header, object)
    return Table(path, table.loc[:, (table.columns != "") & ~table.columns.duplicated()], layout, separator)


def _filled(table: Table) -> Table:
    for name in table.layout:
        if (table.cells[name] == "").all():
            raise ValueError(f"{table.path} has nothing in the column {name!r}.")
    return table


def read_prior(path: Path, *, for_geass: bool) -> pd.DataFrame:
    """Read pairs or regulators. GEASS also takes the pairs' weights, or ligands and their receptors."""
    table = _filled(read_table(path, *(LIGANDS if for_geass else ()), PAIRS, SOURCES))
    if table.layout == SOURCES and (others := list(table.cells.columns.drop("source"))):
        raise ValueError(f"{path} has the columns {others} but not ['target']. Rename or remove them.")
    if for_geass and table.layout == PAIRS and "weight" in table.cells:
        return table.text().assign(weight=table.numbers("weight"))
    return table.text()


def read_annotations(path: Path) -> pd.DataFrame:
    """Read gene sets, or an embedding: a column ``gene``, and every other column that holds numbers."""
    table = _filled(read_table(path, PAIRS, ("gene",)))
    if table.layout == PAIRS:  # any kind of space in a set's name is the same
        return table.text().assign(source=table.cells["source"].str.split().str.join(" "))
    dimensions = [name for name, cells in table.cells.drop(columns="gene").items() if cells.str.match(r"\W*\d").any()]
    if not dimensions:
        raise ValueError(f"{path} needs columns of numbers beside 'gene', or the columns 'source' and 'target'.")
    return pd.DataFrame({name: table.numbers(name) for name in dimensions}).set_axis(table.cells["gene"])


def read_targets(path: Path) -> dict[str, list[str]]:
    """Read a table of labels and their target genes, one gene a row or several joined by ``+``."""
    rows = read_table(path, ("label", "target")).text()
    if rows.empty or (rows["label"] == "").any():
        raise ValueError(f"{path} needs at least one row, and a label in every row.")
    same_label = rows.groupby(rows["label"].str.normalize("NFC").str.casefold())
    return {group["label"].iloc[0]: group["target"].tolist() for _, group in same_label}


def _names(cells: list[str]) -> list[str]:
    return [cell.strip().casefold() for cell in cells]


def _find_header(
    path: Path, lines: list[str], layouts: Sequence[Sequence[str]]
) -> tuple[int, str, list[str], Sequence[str]]:
    for start, line in enumerate(lines):
        for separator in ",\t;":
            header = _names(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
            for layout in layouts:
                if set(layout) <= set(header):
                    return start, separator, header, layout
    choices = ", or ".join(" and ".join(map(repr, layout)) for layout in reversed(layouts))
    raise ValueError(f"{path} needs a header line that names {choices}.")


def write_table(table: pd.DataFrame, path: Path | None) -> None:
    """Write CSV or TSV, by default to standard output. An index of names becomes the first column."""
    if not pd.api.types.is_integer_dtype(table.index) or table.index.name:
        table = table.reset_index(names=None if any(table.index.names) else "cell", allow_duplicates=True)
    table = table.apply(_as_text_for_spreadsheets) if len(table) else table
    table = table.set_axis(_as_text_for_spreadsheets(table.columns.astype(str).to_series()), axis=1)
    table.to_csv(path or sys.stdout, sep="\t" if path and path.suffix == ".tsv" else ",", index=False)


def _as_text_for_spreadsheets(column: pd.Series) -> pd.Series:
    """Put ``'`` before a name that starts like a formula, which a spreadsheet would run."""
    if pd.api.types.is_numeric_dtype(column):
        return column
    return column.astype(str).str.replace(r"^(?=[=+\-@\t\r])", "'", regex=True).where(column.notna())
