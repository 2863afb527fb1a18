"""A tile's links as operators on the device."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch

from causal_sc._operator import Operator
from causal_sc._stats.graphs import row_mean

if TYPE_CHECKING:
    from torch import Tensor

    from .graph import Links


class Neighbours:
    """``mean`` averages over the cells that may act on a cell, and ``near`` over all that are linked to it.

    ``degree`` is the number of cells in a typical ``near``.
    """

    def __init__(self, links: Links, device: torch.device) -> None:
        self.links, self.kind, self.n_lags = links, links.kind, links.n_lags
        self.mean = Operator(row_mean(links.causes), device)
        self.near = Operator(row_mean(links.undirected()), device)
        self.degree = self.near.matrix.nnz / links.causes.shape[0]
        self._drift = None if links.drift is None else Operator(links.drift, device)

    def gather(self, x: Tensor, lag: int = 1) -> Tensor:
        """Give what each cell sees of ``x``: its value ``lag`` steps ago, or its drift."""
        if self._drift is not None:
            return self._drift(x)
        for _ in range(lag):
            x = self.mean(x)
        return x

    def seen(self, x: Tensor) -> Tensor:
        """Apply the paper's W, with a track's lags side by side."""
        if self.kind != "track":
            return self.gather(x)
        past = [x]
        for _ in range(self.n_lags):
            past.append(self.mean(past[-1]))
        return torch.cat(past[1:], -1)

    def smoothness(self, x: Tensor) -> Tensor:
        """Give each unit column's correlation between linked cells, or 0 if it is negative."""
        return (x * self.near(x)).mean(0).clamp_min(0)
