"""Run the tutorials.

With no argument, run the simulated half of each and write nothing. With --data, run every cell and store the
outputs in the notebooks.
"""

import argparse
import base64
import io
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

HERE = Path(__file__).resolve().parent
NEEDS_DATA = "public-data"  # the tag of the cells that read a public data set


def shrink(png: str) -> str:
    """Store a figure with 256 colours, at about a third of the size."""
    smaller = io.BytesIO()
    Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(
        smaller, "png"
    )
    return base64.b64encode(smaller.getvalue()).decode()


def run(path: Path, data: Path | None) -> None:
    notebook = nbformat.read(path, as_version=4)
    if data is None:
        notebook.cells = [cell for cell in notebook.cells if NEEDS_DATA not in cell.metadata.get("tags", [])]
    with tempfile.TemporaryDirectory() as folder:
        if data is not None:
            Path(folder, "data").symlink_to(data.resolve(strict=True))
        NotebookClient(notebook, timeout=900, record_timing=False, coalesce_streams=True).execute(cwd=folder)
    if data is not None:
        for cell in notebook.cells:
            if cell.cell_type == "code":  # progress bars, and warnings that quote local paths
                cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
                for output in cell.outputs:
                    if "image/png" in output.get("data", {}):
                        output.data["image/png"] = shrink(output.data["image/png"])
        notebook.metadata.pop("widgets", None)
        draft = path.with_suffix(".tmp")
        nbformat.write(notebook, draft)
        draft.replace(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, default=sorted(HERE.glob("*.ipynb")), help="default: all")
    parser.add_argument("--data", type=Path, help="the folder with the files that the notebooks read from data/")
    arguments = parser.parse_args()
    for path in arguments.notebooks:
        print(path.name, flush=True)
        run(path, arguments.data)
