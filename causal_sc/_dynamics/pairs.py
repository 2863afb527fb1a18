"""A list of gene pairs."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray


EXPLAINED_Z = 1.5  # a module vouches for pairs that are weak, not for those that lose this much to rivals


@dataclass(frozen=True)
class Pairs:
    """Candidate pairs, one entry each. A pair that is not ``directed`` stands once, in its stronger reading.

    ``q_module`` is the held-out q-value of the two genes sharing a network axis, and 1 if they share none.
    """

    source: NDArray[np.intp]
    sink: NDArray[np.intp]
    z: NDArray[np.float32]
    bend: NDArray[np.float32]
    weight: NDArray[np.float32]
    lag: NDArray[np.intp]
    directed: NDArray[np.bool_]
    q_module: NDArray[np.float64]

    def __getitem__(self, index: NDArray[Any]) -> Pairs:
        return Pairs(*(getattr(self, column.name)[index] for column in fields(self)))

    def scaled(self, share: NDArray[np.float32]) -> Pairs:
        """Keep this share of the evidence."""
        q_module = np.where(self.z * (1 - share) < EXPLAINED_Z, self.q_module, 1)
        return replace(self, z=self.z * share, bend=self.bend * share, q_module=q_module)

    def couples(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Give the first entry for each two genes, and each entry's place among those."""
        code = np.minimum(self.source, self.sink) * 2**32 + np.maximum(self.source, self.sink)
        return np.unique(code, return_index=True, return_inverse=True)[1:]


def place_in_group(group: NDArray[np.intp]) -> NDArray[np.intp]:
    """Count, for each entry, the earlier entries of its group."""
    order = np.argsort(group, kind="stable")
    place = np.empty_like(order)
    place[order] = np.arange(len(group)) - np.searchsorted(group[order], group[order])
    return place
