"""The cells' states, on which the neural flow is trained.

Under hard interventions a cell's state is what was measured. Under soft ones it is latent, and is drawn from its
posterior under the linear fit. That bound on the likelihood is tight for the linear mechanism, so a flow that
beats it on held-out cells has the higher likelihood too.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from causal_sc._runtime import torch_stream

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from causal_sc._nodags.model import Model


@dataclass(frozen=True)
class Cells:
    """Cells by genes, in standard units from the baseline."""

    state: Tensor
    inputs: Tensor  # what factors and soft perturbations add to each gene
    hit: Tensor  # 1 for targets
    free: Tensor  # 0 for genes that are cut off from their regulators

    def __getitem__(self, rows: Tensor | slice) -> Cells:
        return Cells(self.state[rows], self.inputs[rows], self.hit[rows], self.free[rows])


def draw_cells(
    model: Model, x: NDArray, hit: NDArray, dose: NDArray, rng: np.random.Generator, device: torch.device
) -> Cells:
    """Give the states of cells ``x``, whose targets got ``dose`` times the mean push."""

    def tensor(values: NDArray) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=device)

    seen, hits = tensor(x - model.baseline), tensor(hit)
    if model.hard:
        return Cells(seen, torch.zeros_like(seen), hits, 1 - hits)
    # Draw from the prior, then correct the draw by how far it falls from the measurement.
    stream, total, loadings = torch_stream(rng, device), tensor(model.total), tensor(model.loadings)
    intrinsic, measurement, doses = tensor(model.intrinsic), tensor(model.measurement), hits * tensor(dose)[:, None]
    sizes = [len(total), len(total), len(loadings)]
    noise, error, factors = seen.new_empty(len(x), sum(sizes)).normal_(generator=stream).split(sizes, 1)
    pushes, seen = doses * tensor(model.push), seen - doses * tensor(model.offset)
    gap = seen - (pushes + intrinsic.sqrt() * noise) @ total - factors @ loadings - measurement.sqrt() * error
    gap = gap @ torch.linalg.inv(tensor(model.covariance))
    pushes += (factors + gap @ loadings.T) @ (loadings - loadings @ tensor(model.weights.toarray()))
    return Cells(seen - measurement.sqrt() * error - measurement * gap, pushes, hits, torch.ones_like(seen))
