"""Fit a network of any width: the sources together with the genes that respond most, then the others in blocks."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from .calls import Findings, findings
from .network import Network, fit_network, fit_readouts
from .noise import OUTLIER

if TYPE_CHECKING:
    from collections.abc import Iterator

    from numpy.typing import NDArray

    from .covariation import Covariation
    from .experiments import Experiments

JOINT_PAIRS = 10**6  # of a source and a gene that is no source, among which the sources' activities are learned
_BLOCK = 4 * 10**6  # shifts, or pairs, of the other genes that are fitted at once


def learn_edges(data: Experiments, allowed: NDArray, cells: Covariation | None) -> tuple[Network, Findings]:
    """Give the joint fit, and the findings for all nodes."""
    joint, device = _joint_nodes(data), data.shift.device
    first, others, rows = (part.nonzero()[:, 0] for part in (joint, ~joint, data.tested))

    def permitted(sources: Tensor, nodes: Tensor) -> tuple[tuple[NDArray, ...], Tensor]:
        at = np.ix_(sources.cpu().numpy(), nodes.cpu().numpy())
        return at, torch.as_tensor(allowed[at], device=device)

    whole, among = permitted(torch.arange(len(data.sources), device=device), first)
    core = fit_network(data.of_nodes(first), among, cells)

    def parts() -> Iterator[tuple[tuple[NDArray, ...], Network]]:
        yield whole, core
        count = len(others) * max(len(rows), len(data.level)) // _BLOCK + 1
        for start in range(count if len(others) and len(rows) else 0):
            at, among = permitted(rows, others[start::count])
            yield at, fit_readouts(data.of_nodes(others[start::count]), among, core, rows)

    return core, findings(parts(), core, data)


def _joint_nodes(data: Experiments) -> Tensor:
    """Mark the sources, and the other genes with the largest sums of squared z values beyond noise."""
    response = (data.shift.square().div_(data.variance).sub_(OUTLIER**2).clamp_(min=0) * data.free).sum(0)
    response[data.sources] = torch.inf
    best = response.argsort(descending=True, stable=True)[: len(data.sources) + JOINT_PAIRS // len(data.sources)]
    return torch.zeros_like(data.free[0]).index_fill_(0, best, True)
