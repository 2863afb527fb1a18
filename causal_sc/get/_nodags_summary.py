"""The lines that summarise a NODAGS result."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ._edges import edges
from ._phrases import count, pair_list

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

    from anndata import AnnData


def screen_lines(adata: AnnData, key: str, result: Mapping[str, Any]) -> Iterator[str]:
    found, labels, worked = edges(adata, key), result["labels"], result["efficacy"]["worked"]
    yield (
        f"{count(labels['n_perturbations'], 'perturbation')}, of which {int(worked.sum())} worked; "
        f"{count(labels['n_control_cells'], 'control cell')}, {labels['n_unassigned_cells']:,} unassigned."
    )
    yield f"{pair_list(found, 'edge')}."
    if shared := int((found["alternatives"] != "").sum()):
        yield f"For {shared:,} of them another source fits as well: see the column 'alternatives'."
    if result["training"]["mechanism"] == "neural":
        yield "Responses bend or switch, so the neural flow judged the edges."
    if not result["training"]["converged"]:
        yield "The search did not converge, so edges near the cut may change with a few cells."
    yield "Next: " + (
        "get.edges, get.shifts, get.loops and pl.nodags; tl.nodags_calibrate and tl.nodags_evaluate."
        if len(found)
        else "get.efficacy shows which perturbations worked, and get.shifts what they moved."
    )
