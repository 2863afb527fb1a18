"""Training one gated network for each programme, side by side as a batch.

A programme has one dimension: ``f = MLP1(sinks here)``, ``g = sources . w`` and ``h = MLP3(W g)``. Since g is linear,
``W g`` follows from each cell's exposure to each gene, and the cells can be any sample. The loss is the paper's:
``I(f, g) - I(f, h) + penalty (P(T1 > 0) + P(0 < T2 < 1))`` with its Gaussian regulariser.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.functional import pad

from causal_sc._runtime import Adam, require_finite

from .network import Gates, Mlp, Network

if TYPE_CHECKING:
    from collections.abc import Sequence

BATCH_CELLS = 2000
RATE, GATE_RATE = 0.01, 0.08
HALF_LIFE = 30
CHECK_EVERY = 15
MAX_STEPS = 240
NOISE = 0.05  # information ignores scale, so without noise nothing would hold open the gate of a side's only gene


@dataclass(frozen=True)
class Problem:
    """Cells by genes: each gene's level ``here`` and its ``exposure``, and the genes' first ``weights`` and sides."""

    here: Tensor
    exposure: Tensor
    weights: Tensor
    is_sink: Tensor


@dataclass(frozen=True)
class Trained:
    """The networks, and the mean ``information`` and number of open gates at each step."""

    network: Network
    penalty: float
    information: Tensor
    n_open: Tensor
    converged: bool

    def sides(self) -> tuple[Tensor, Tensor]:
        """Mark the sinks and the sources that the gates keep, as programmes by genes.

        A side's only gene needs no wide gate, so each side also keeps its best one, if open a third of the time.
        """
        gates = self.network.gates
        p_open, on_side = gates.p_open(), torch.stack([gates.mu[1] > 0.5, gates.mu[1] <= 0.5])
        best = p_open == (p_open * on_side).amax(2, keepdim=True)
        sinks, sources = on_side & ((gates.mu[0] > 0.5) | best & (p_open > 1 / 3))
        return sinks, sources

    def embed(self, here: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Give f and g from the kept genes alone, as cells by programmes."""
        x = _stacked(here, self.network.gates.mu.shape[-1])
        gates = (soft.clamp_min(0.5) * kept for soft, kept in zip(self.network.gates(), self.sides(), strict=True))
        f, g = (part(x, gate)[..., 0].T for part, gate in zip((self.network.f, self.network.g), gates, strict=True))
        return f, g


def _stacked(parts: Sequence[Tensor], width: int) -> Tensor:
    return torch.stack([pad(part, (0, width - part.shape[-1])) for part in parts])


@torch.inference_mode(False)
@torch.enable_grad()
def train(problems: list[Problem], stream: torch.Generator, *, discount: bool, penalty: float | None) -> Trained:
    """Descend until the loss and the gates stand still.

    By default an open gate costs ``log(n) / 2n`` nats, as a parameter does in the Bayesian information criterion.
    """
    width, device = max(len(problem.weights) for problem in problems), problems[0].here.device
    sizes = torch.tensor([len(problem.here) for problem in problems], dtype=torch.float32, device=device)
    cost = sizes.log() / (2 * sizes) if penalty is None else torch.full_like(sizes, penalty)
    weights, is_sink = (
        _stacked([getattr(p, name).float() for p in problems], width) for name in ("weights", "is_sink")
    )
    real, axes = weights != 0, weights[..., None]
    gates = Gates(torch.where(real, 1.0, -10.0).to(weights), 0.5 + 3 * (is_sink - 0.5))
    identity = torch.ones_like(axes[:, :1])
    network = Network(gates, Mlp(axes, stream), Mlp(axes, stream, hidden=0), Mlp(identity, stream))
    rates = [GATE_RATE if part is gates.mu else RATE for part in network.parameters()]
    step, batches = Adam(list(network.parameters()), rates, HALF_LIFE), _batches(problems, width, stream)
    # h reads W g on the scale that it has at the start.
    spread = (batches[0][1] @ (axes * (1 - is_sink[..., None]))).std(1, keepdim=True).clamp_min(1e-6)
    share = torch.full_like(batches[0][0][..., 0], 1 / batches[0][0].shape[1])
    history: list[Tensor] = []
    previous, converged = None, False
    while len(history) < MAX_STEPS and not converged:
        for _ in range(CHECK_EVERY):
            here, exposure = batches[len(history) % len(batches)]
            as_sink, as_source = gates(stream)
            seen = network.h(network.g(exposure, as_source) / spread)
            embeddings = network.f(here, as_sink), network.g(here, as_source), seen
            information, regulariser = network.objective(embeddings, share, discount=discount, noise=NOISE)
            n_open = gates.p_open().sum(1)
            loss = regulariser - information + cost * (n_open + gates.p_undecided().sum(1))
            step(loss.sum())
            history.append(torch.stack([information, n_open, loss]).detach().mean(1))
        loss, kept = torch.stack(history[-CHECK_EVERY:])[:, 2].mean(), gates.mu[0].detach() > 0.5
        require_finite(loss, "The GEASS network")
        if previous is not None and len(history) >= 2 * HALF_LIFE:
            settled = (kept != previous[1]).sum() <= len(problems)
            converged = bool(settled & (previous[0] - loss < 0.02 * loss.abs() + cost.mean()))
        previous = loss, kept
    network.requires_grad_(False)
    trace = torch.stack(history)
    return Trained(network, float(cost.mean()) if penalty is None else penalty, trace[:, 0], trace[:, 1], converged)


def _batches(problems: list[Problem], width: int, stream: torch.Generator) -> list[tuple[Tensor, Tensor]]:
    """Deal each problem's cells at random to batches of one size. A problem with few cells repeats them."""
    most = max(len(problem.here) for problem in problems)
    count = -(-most // BATCH_CELLS)
    length, device = most // count * count, problems[0].here.device
    orders = [torch.randperm(len(problem.here), generator=stream, device=device) for problem in problems]
    orders = [order.repeat(length // len(order) + 1)[:length] for order in orders]
    here, exposure = (
        _stacked([getattr(problem, name)[order] for problem, order in zip(problems, orders, strict=True)], width)
        for name in ("here", "exposure")
    )
    return [
        (a.contiguous(), b.contiguous()) for a, b in zip(here.chunk(count, 1), exposure.chunk(count, 1), strict=True)
    ]
