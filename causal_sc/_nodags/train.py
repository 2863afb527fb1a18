"""Train the neural flow from the linear fit, and judge it on held-out cells."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from causal_sc._nodags.flow import LIPSCHITZ, Flow
from causal_sc._nodags.logdet import log_determinant
from causal_sc._runtime import Adam, progress, require_finite, torch_stream

if TYPE_CHECKING:
    from causal_sc._nodags.model import Model
    from causal_sc._nodags.states import Cells

WORTHWHILE = 1e-3  # log-likelihood a gene and cell
_MAX_PARENTS = 16
_DRIVE_KNOTS = (-1.5, 0.0, 1.5)  # units that start on the sum of a gene's inputs
_SINGLE_UNITS = 3  # and those that start on one parent each
_EDGE_PRICE, _UNIT_PRICE = 8.0, 200.0  # of an open mask and of a squared output weight, in log-likelihood
_RATES = {"logits": 0.2, "inner": 0.04, "knot": 0.04, "log_preconditioner": 0.04}
_RATE, _HALF_LIFE = 0.006, 50
_STEPS, _MAX_CHECKS = 20, 15


@dataclass(frozen=True)
class Trained:
    """A flow, with its losses a gene and cell at each check."""

    flow: Flow
    losses: list[float]
    held_out: list[float]
    linear_held_out: float
    better: bool  # than the linear mechanism, by two standard errors


def start_flow(model: Model, odds: Tensor, bends: Tensor, stream: torch.Generator) -> Flow:
    """Give the flow that equals the linear fit, with room for the edges that ``bends`` suggests."""
    weights, size = torch.from_numpy(model.weights.toarray()).to(bends), len(bends)
    merit = torch.maximum(odds.to(bends) + 2, bends / 2).clamp(min=0).T
    merit, parents = merit.topk(int((merit > 0).sum(1).max().clamp(1, _MAX_PARENTS)))
    direct = weights.T.gather(1, parents) * (merit > 0)
    singles = torch.eye(parents.shape[1], _SINGLE_UNITS, device=direct.device).to(direct).expand(size, -1, -1)
    drive = torch.nn.functional.normalize(direct)[:, :, None].expand(-1, -1, len(_DRIVE_KNOTS))
    inner = 2 * torch.cat([drive, singles], 2) * (merit > 0)[:, :, None]
    knot = direct.new_tensor([*_DRIVE_KNOTS] + [0] * _SINGLE_UNITS).repeat(size, 1)
    knot += 0.1 * torch.empty_like(knot).normal_(generator=stream)
    preconditioner = torch.ones_like(bends[0])
    for _ in range(30):
        preconditioner = 1 + ((1.3 * direct.abs() + 0.02 * merit.sign()) * preconditioner[parents]).sum(1) / LIPSCHITZ
        preconditioner = preconditioner.clamp(max=1e20)
    return Flow(
        # Padding points at the gene itself, and its mask never opens.
        parents=torch.where(merit > 0, parents, torch.arange(size, device=parents.device)[:, None]),
        logits=(merit - 2).clamp(-1, 6).masked_fill(merit == 0, -1e4),
        direct=direct,
        inner=inner,
        knot=knot,
        outer=torch.zeros_like(knot),
        bias=torch.zeros_like(preconditioner),
        log_noise=0.5 * torch.from_numpy(np.array(model.intrinsic)).to(bends).log(),
        log_preconditioner=preconditioner.log(),
    )


def cell_losses(
    flow: Flow, cells: Cells, mask: Tensor, n_volumes: int, rng: np.random.Generator, stream: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Give each cell's negative log-density of its noise, and the log-determinants of the first ``n_volumes``."""
    value, slopes = flow(cells.state, mask, n_volumes)
    noise = (cells.state - value - cells.inputs) * (-flow.log_noise).exp()
    volume = log_determinant(slopes * cells.free[:n_volumes, :, None], flow.parents, rng, stream)
    return (cells.free * (0.5 * noise**2 + flow.log_noise)).sum(1), volume


def train(start: Flow, cells: Cells, rng: np.random.Generator) -> Trained:
    """Run Adam on shuffled ``cells`` until the held-out loss has stalled twice, and keep the best flow."""
    (n_cells, size), device = cells.state.shape, cells.state.device
    stream, batch = torch_stream(rng, device), int(np.clip(2**13 // size, 64, 512))
    n_held = max(min(n_cells // 5, 8 * batch), 1)
    held, cells = cells[:n_held], cells[n_held:]
    learned = {name: torch.nn.Parameter(part.clone()) for name, part in vars(start).items() if name != "parents"}
    step = Adam(list(learned.values()), [_RATES.get(name, _RATE) for name in learned], _HALF_LIFE)
    flow = replace(start, **learned)

    def judge(candidate: Flow, mask: Tensor) -> Tensor:
        same = np.random.default_rng(0)  # the same probes every time, so that their noise cancels
        noise, volume = cell_losses(candidate, held, mask, n_held, same, torch_stream(same, device))
        return (noise - volume) / size

    linear = lowest = judge(start, (start.direct != 0).to(start.direct))
    best, stalls = start, 0
    losses: list[float] = []
    held_out: list[float] = []
    with progress(_MAX_CHECKS, "flow") as bar:
        while stalls < 2 and len(losses) < _MAX_CHECKS:
            running = linear.new_zeros(())
            for rows in torch.randint(len(cells.state), (_STEPS, batch), generator=stream, device=device):
                with torch.enable_grad():
                    noise, volume = cell_losses(flow, cells[rows], flow.draw_mask(stream), batch // 4, rng, stream)
                    loss = noise.mean() - volume.mean()
                    penalty = _EDGE_PRICE * flow.logits.sigmoid().sum() + _UNIT_PRICE * flow.outer.square().sum()
                    step(loss + penalty / n_cells)
                running += loss / (_STEPS * size)
            require_finite(running, "The neural flow")
            now = judge(flow, flow.likely_mask())
            gain = float((lowest - now).mean())
            if gain > 0 or best is start:
                best, lowest = replace(start, **{name: part.clone() for name, part in learned.items()}), now
            stalls += gain < WORTHWHILE / 2
            losses.append(float(running))
            held_out.append(float(now.mean()))
            bar.update()
    saved = linear - lowest
    better = bool(saved.mean() > 2 * saved.std(correction=0) / n_held**0.5)
    return Trained(best, losses, held_out, float(linear.mean()), better)
