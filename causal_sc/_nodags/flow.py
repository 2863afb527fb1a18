"""The neural mechanism: one small masked network a gene, contractive under every mask.

Gene ``j`` reads its few candidate ``parents`` through a binary mask ``m``::

    f_j(x) = c_j [ (m x) . direct_j + sum_h outer_jh sqrt(1 + ((m x) . inner_jh + knot_jh)^2) ]

The activation's slope lies within 1, so ``bound = |direct| + |inner| |outer|`` limits every derivative, whatever
the mask. With a learned diagonal preconditioner ``L``, the factor ``c_j <= 1`` keeps ``sum_k bound_jk L_k`` below
``L_j``. Then ``L^-1 f(L x)`` contracts in the maximum norm, and ``x = f(x) + e`` has one solution, which iteration
finds. Every acyclic network has such an ``L``, however large its weights.
"""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from causal_sc._runtime import DivergenceError

if TYPE_CHECKING:
    from collections.abc import Mapping

    from numpy.typing import NDArray

LIPSCHITZ = 0.95
_TEMPERATURE = 1.0  # of the Gumbel-sigmoid
_MAX_ITERATIONS = 500


@dataclass(frozen=True)
class Flow:
    """The parameters, each with one row a gene. ``x`` is measured from the baseline, in standard units."""

    parents: Tensor  # candidates
    logits: Tensor  # of each candidate's mask
    direct: Tensor
    inner: Tensor  # candidates x units
    knot: Tensor
    outer: Tensor
    bias: Tensor
    log_noise: Tensor
    log_preconditioner: Tensor

    def to_arrays(self) -> dict[str, NDArray]:
        """Give the form that is stored."""
        return {field.name: getattr(self, field.name).detach().cpu().numpy() for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray]) -> Flow:
        """Read the stored form, on the CPU."""
        return cls(**{name: torch.from_numpy(np.array(values)) for name, values in arrays.items()})

    def likely_mask(self) -> Tensor:
        """Give the most likely mask."""
        return (self.logits > 0).to(self.logits)

    def draw_mask(self, stream: torch.Generator) -> Tensor:
        """Draw a binary mask by the Gumbel-sigmoid trick. Gradients flow through its relaxation."""
        uniform = torch.empty_like(self.logits).uniform_(generator=stream)
        soft = ((self.logits + uniform.logit(1e-6)) / _TEMPERATURE).sigmoid()
        return (soft > 0.5).to(soft) + soft - soft.detach()

    def __call__(self, x: Tensor, mask: Tensor, n_slopes: int = 0) -> tuple[Tensor, Tensor]:
        """Give ``f(x) + bias`` for cells by genes, and its derivatives in the first ``n_slopes`` cells."""
        bound = self.direct.abs() + (self.inner.abs() @ self.outer.abs()[:, :, None])[:, :, 0]
        gain = (bound * (self.log_preconditioner[self.parents] - self.log_preconditioner[:, None]).exp()).sum(1)
        shrink = (LIPSCHITZ / gain.clamp(min=LIPSCHITZ))[:, None]
        direct, inner, outer = shrink * mask * self.direct, mask[:, :, None] * self.inner, shrink * self.outer

        seen = x.T.contiguous().index_select(0, self.parents.flatten()).view(*self.parents.shape, -1)
        inside = torch.baddbmm(self.knot[:, :, None], inner.mT, seen)
        active = (1 + inside * inside).sqrt()
        rest = (outer * (1 + self.knot**2).sqrt()).sum(1)  # so that a unit adds nothing at the baseline
        value = (direct[:, None] @ seen + outer[:, None] @ active)[:, 0].T + (self.bias - rest)
        slopes = direct[:, :, None] + (inner * outer[:, None]) @ (inside[..., :n_slopes] / active[..., :n_slopes])
        return value, slopes.permute(2, 0, 1)

    def solve(self, inputs: Tensor, free: Tensor, mask: Tensor) -> Tensor:
        """Find the fixed point of ``x = free * f(x) + inputs`` by iteration."""
        x = inputs
        for _ in range(_MAX_ITERATIONS // 4):
            for _ in range(4):
                x, previous = free * self(x, mask)[0] + inputs, x
            if (x - previous).abs().max() < 1e-4 * (1 + x.abs().max()):
                return x
        raise DivergenceError("The equilibrium was not reached. Check the strength for extreme values.")


def equilibrium(
    arrays: Mapping[str, NDArray], inputs: NDArray, noise: NDArray, cut: NDArray, forced: NDArray
) -> NDArray:
    """Solve a stored flow for cells with these inputs and standard noise, holding the ``cut`` genes at ``forced``."""
    flow = Flow.from_arrays(arrays)
    pushes = torch.from_numpy(np.where(cut, forced, inputs + np.exp(arrays["log_noise"]) * noise)).to(flow.bias)
    return flow.solve(pushes, torch.from_numpy(~cut), flow.likely_mask()).numpy()
