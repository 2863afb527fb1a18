"""What a fit is asked to do."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Mapping

POOLED = -1  # the receiver that stands for all cells
MAX_ASSOCIATIONS = 1_000_000
STORED_VALUES = 25_000_000  # in one array of cells by genes or pairs


def n_followed(n_cells: int) -> int:
    """Give the most genes or pairs whose values are stored for every cell."""
    return max(STORED_VALUES // n_cells, 30)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Whether to scan pairs (``moments``) and to train the ``network``. Without ``fdr``, the gates select untested."""

    fdr: float | None
    n_genes: int | None
    moments: bool
    network: bool
    adjust: bool
    discount: bool
    penalty: float | None

    @classmethod
    def of(cls, params: Mapping[str, Any]) -> Settings:
        """Read the arguments of a call, in which those that were None are absent."""
        return cls(
            fdr=params.get("fdr"), n_genes=params.get("n_genes"), penalty=params.get("penalty"),
            moments=params["stages"] != "network", network=params["stages"] != "moments",
            adjust=bool(params["adjust"]), discount=params["objective"] == "mte",
        )  # fmt: skip
