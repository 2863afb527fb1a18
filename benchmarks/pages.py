"""Write the tables into the docs, between the markers that name them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from .results import Results
from .tables import TABLES, Line

_BLOCK = re.compile(r"(<!-- results: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def write_pages(pages: Iterable[Path], results: Results) -> None:
    for page in pages:
        text = page.read_text(encoding="utf-8")
        text = _BLOCK.sub(lambda block: f"{block[1]}\n{_markdown(list(TABLES[block[2]](results)))}\n\n{block[3]}", text)
        page.write_text(text, encoding="utf-8")


def _markdown(lines: list[Line]) -> str:
    """Make a table without its empty columns, in which the first column does not repeat itself."""
    if not lines:
        return "None recorded."
    header = [name for name in lines[0] if any(line[name] for line in lines)]
    rows = [[line[name] for name in header] for line in lines]
    for row, above in zip(rows[1:], lines, strict=False):
        if row[0] == above[header[0]]:
            row[0] = ""
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])
