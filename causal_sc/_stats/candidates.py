"""The pairs that may be tested."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from scipy import sparse


@dataclass(frozen=True)
class Candidates:
    """Ascending positions of ``sources`` and ``targets``. Any two may pair, or only those that ``allowed`` marks.

    ``cell_types`` are the types that may be sources.
    """

    sources: NDArray[np.intp]
    targets: NDArray[np.intp]
    allowed: sparse.csr_array | None
    cell_types: NDArray[np.intp]

    @property
    def n_pairs(self) -> int:
        """The number of ordered pairs of genes."""
        if self.allowed is not None:
            return int(self.allowed.nnz)
        return len(self.sources) * len(self.targets) - len(np.intersect1d(self.sources, self.targets))

    def total(self, as_source: NDArray[np.float64], as_target: NDArray[np.float64]) -> float:
        """Sum the product of a source's and a target's value over the pairs."""
        if self.allowed is not None:
            return float(as_source @ (self.allowed @ as_target))
        both = np.intersect1d(self.sources, self.targets)
        return float(as_source[self.sources].sum() * as_target[self.targets].sum() - as_source[both] @ as_target[both])

    def mask(self, sources: NDArray[np.intp], targets: NDArray[np.intp]) -> NDArray[np.bool_]:
        """Mark the allowed pairs in a block of genes by genes."""
        if self.allowed is not None:
            return self.allowed[sources][:, targets].toarray()
        return (sources[:, None] != targets) & np.isin(sources, self.sources)[:, None] & np.isin(targets, self.targets)

    def permits(self, sources: NDArray[np.intp], targets: NDArray[np.intp]) -> NDArray[np.bool_]:
        """Mark the allowed pairs in a list."""
        if self.allowed is not None and len(sources):
            return np.asarray(self.allowed[sources, targets], bool)
        return (sources != targets) & np.isin(sources, self.sources) & np.isin(targets, self.targets)
