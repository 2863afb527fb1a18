"""A stored result in a few lines: how the input was read, what was found, and what to try next."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from causal_sc._results import stored
from causal_sc._results.slots import is_result

from ._geass_summary import time_lines, tissue_lines
from ._nodags_summary import screen_lines
from ._phrases import count

if TYPE_CHECKING:
    from collections.abc import Mapping

    from anndata import AnnData


class Summary(str):
    """Text that a notebook shows as it is."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def summary(adata: AnnData, key: str | None = None) -> str:
    """Say how the input was read, what was found, and what to try next.

    Every fit ends by logging this text to the ``causal_sc`` logger, or by printing it to standard error if logging was
    never set up. ``logging.getLogger("causal_sc").setLevel("WARNING")`` silences it.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass` or :func:`~causal_sc.tl.nodags`.
    key
        The result's name. By default, all results are summarised.

    Examples
    --------
    >>> import causal_sc as csc
    >>> adata = csc.datasets.series(n_genes=20)
    >>> csc.tl.geass(adata, graph="time_graph")
    >>> csc.get.summary(adata).splitlines()[0]
    'GEASS along a track: 1,000 cells x 20 genes, values as given.'
    """
    if key is None:
        keys = [name for name, value in adata.uns.items() if is_result(value)]
        return Summary("\n\n".join(summary(adata, name) for name in keys or ["geass"]))
    result = stored(adata, key)
    kind = "screen" if result["method"] == "nodags" else result["graph"]["kind"]
    titles = {
        "screen": "NODAGS-Flow",
        "space": "GEASS in tissue",
        "flow": "GEASS along a flow",
        "track": "GEASS along a track",
    }
    lines = {"screen": screen_lines, "space": tissue_lines}.get(kind, time_lines)(adata, key, result)
    return Summary("\n  ".join([f"{titles[kind]}: {_reading(result['expression'])}", *lines]))


def _reading(report: Mapping[str, Any]) -> str:
    values = (
        f"{report['values']}, normalised by {report['depth']} and logged" if report["normalised"] else "values as given"
    )
    omitted = {
        "empty cell": "n_empty_cells",
        "constant gene": "n_constant_genes",
        "less informative gene": "n_genes_over_limit",
    }
    omitted |= {"absent name": "n_absent_genes"}
    left_out = ", ".join(count(report[name], noun) for noun, name in omitted.items() if report.get(name))
    text = f"{report['n_cells']:,} cells x {report['n_genes']:,} genes, {values}." + f" Left out: {left_out}." * bool(
        left_out
    )
    part = "Evenly spread patches of" if "n_cells_scored" in report else "A random"
    for done in ("tested", "scored"):
        if report.get(f"n_cells_{done}", report["n_cells"]) < report["n_cells"]:
            text += f" {part} {report[f'n_cells_{done}']:,} cells were {done}."
    return text
