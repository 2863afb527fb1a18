"""Training the gated network."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from causal_sc._geass.network import Gates, Mlp, Network
from causal_sc._runtime import Adam, progress, require_finite

from .calibration import null_variance
from .neighbours import Neighbours

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from .field import Field
    from .start import Start

WIDTH = 12
CHECK_EVERY = 15
MAX_STEPS = 900
RATE, GATE_RATE = 0.01, 0.08
HALF_LIFE = 25
BATCH_CELLS = 3000


@dataclass(frozen=True)
class Trained:
    """The network's copies, the ``genes`` that each reads (copies by genes), and how training went."""

    network: Network
    genes: Tensor
    penalty: float
    information: Tensor
    n_open: Tensor
    converged: bool

    def inputs(self, field: Field) -> Tensor:
        """Give each copy its genes."""
        return field.here[:, self.genes].transpose(0, 1).contiguous()


def build(field: Field, starts: list[Start], stream: torch.Generator, *, informed: bool) -> Network:
    """Set up one copy for each start. Unless ``informed``, it gives only the sides, as in the paper."""
    here, axes = torch.stack([start.here for start in starts]), torch.stack([start.axes for start in starts])
    noise = (
        torch.randn((2, *axes.shape), generator=stream, dtype=torch.float32, device=field.device) / axes.shape[1] ** 0.5
    )
    f, g = torch.stack([here, ~here])[..., None] * (axes + 0.1 * noise) if informed else noise
    gates = Gates(torch.full_like(axes[..., 0], 0.5), 0.5 + (here.float() - 0.5) * (3 if informed else 0.5))
    spread = field.neighbours.seen(field.here[:, starts[0].genes]).std().clamp_min(1e-6)
    through = torch.eye(WIDTH, dtype=torch.float32, device=field.device).repeat(len(starts), field.n_lags, 1) / spread
    # Reversing a flow negates W g. An odd h then turns round too, so it cannot profit from mere similarity.
    return Network(gates, Mlp(f, stream), Mlp(g, stream), Mlp(through, stream, bias=field.kind != "flow"))


@torch.inference_mode(False)
@torch.enable_grad()
def train(
    field: Field,
    starts: list[Start],
    rows: Tensor,
    stream: torch.Generator,
    *,
    informed: bool,
    discount: bool,
    penalty: float | None,
) -> Trained:
    """Fit each copy on its ``rows`` (copies by cells, boolean) until the loss and the gates stop moving.

    A weight fitted to noise gains half the variance of a null correlation, in nats. The default ``penalty`` is
    that much for each dimension of the embedding, so a gate stays open only for more than noise can give.
    """
    if penalty is None:
        penalty = WIDTH * null_variance(float(rows.sum()) / len(rows)) / 2
    network = build(field, starts, stream, informed=informed)
    genes = torch.stack([start.genes for start in starts])
    batches = itertools.cycle(_batches(field, genes, rows))
    # From random weights the gates must wait for the networks, or the penalty closes them all.
    slower, gates = 1 if informed else 8, network.gates
    rates = [GATE_RATE / slower**0.5 if part is gates.mu else RATE for part in network.parameters()]
    step = Adam(list(network.parameters()), rates, half_life=HALF_LIFE * slower)
    history: list[Tensor] = []
    previous, converged = None, False
    with progress(MAX_STEPS, "GEASS network") as bar:
        while len(history) < MAX_STEPS and not converged:
            for _ in range(CHECK_EVERY):
                x, gather, weight = next(batches)
                information, regulariser = network.objective(network(x, gather, stream), weight, discount=discount)
                n_open = gates.p_open().sum(1)
                loss = regulariser - information + penalty * (n_open + gates.p_undecided().sum(1))
                step(loss.sum())
                history.append(torch.stack([information, n_open, loss]).detach().mean(1))
            loss, chosen = torch.stack(history[-CHECK_EVERY:])[:, 2].mean(), gates.mu[0].detach() > 0.5
            require_finite(loss, "The GEASS network")
            if previous is not None and len(history) >= 2 * HALF_LIFE * slower:
                settled = (chosen != previous[1]).sum() <= 0.02 * chosen.sum() + len(starts)
                converged = bool(settled & (previous[0] - loss < 0.02 * loss.abs() + 3 * penalty))
            previous = loss, chosen
            bar.update(CHECK_EVERY)
    network.requires_grad_(False)
    trace = torch.stack(history)
    return Trained(network, genes, penalty, trace[:, 0], trace[:, 1], converged)


def _batches(field: Field, genes: Tensor, rows: Tensor) -> Iterator[tuple[Tensor, Callable[[Tensor], Tensor], Tensor]]:
    """Yield runs of whole patches, so that a step costs the same however many cells there are."""
    size = -(-field.n // max(round(field.n / BATCH_CELLS), 1))
    for first in range(0, field.n, size):
        cells, whole = slice(first, first + size), field.neighbours
        part = Neighbours(whole.links.among(np.arange(field.n)[cells]), field.device)
        x, used = field.here[cells][:, genes].transpose(0, 1).contiguous(), rows[:, cells]
        yield x, part.seen, used.float() / used.sum(1, keepdim=True).clamp_min(1)
