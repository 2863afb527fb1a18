"""The candidate pairs, on the device."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

if TYPE_CHECKING:
    from causal_sc._stats.candidates import Candidates


class Block(NamedTuple):
    """The ``candidates``' ``sources`` and ``targets``, and the ``allowed`` pairs as sources by targets."""

    candidates: Candidates
    sources: Tensor
    targets: Tensor
    allowed: Tensor

    @classmethod
    def of(cls, candidates: Candidates, device: torch.device) -> Block:
        """Put the candidates on ``device``."""
        parts = candidates.sources, candidates.targets, candidates.mask(candidates.sources, candidates.targets)
        return cls(candidates, *(torch.as_tensor(part, device=device) for part in parts))
