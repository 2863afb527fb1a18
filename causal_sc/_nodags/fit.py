"""The whole fit: moments, the linear network, the perturbations' efficacy, the flow, and the evidence."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from causal_sc._nodags import neural
from causal_sc._nodags.efficacy import Efficacy, assess
from causal_sc._nodags.evidence import Evidence, weigh
from causal_sc._nodags.linear import fit_hard, fit_soft
from causal_sc._nodags.moments import gather_moments
from causal_sc._nodags.train import start_flow, train
from causal_sc._runtime import torch_stream

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from causal_sc._nodags.model import Model
    from causal_sc._nodags.moments import Moments, Screen


@dataclass(frozen=True)
class Settings:
    """What the user chose."""

    hard: bool
    mechanism: str  # "auto", "linear" or "neural"
    n_factors: int | None
    allowed: NDArray  # genes x genes, bool


@dataclass(frozen=True)
class Fit:
    """Everything that is learned from a screen."""

    model: Model
    moments: Moments
    evidence: Evidence
    efficacy: Efficacy
    training: dict[str, Any]


@torch.inference_mode(False)
@torch.no_grad()
def fit(screen: Screen, settings: Settings, rng: np.random.Generator, device: torch.device) -> Fit:
    """Learn the network. Bulk samples say nothing of single cells, so they get the linear model of means."""
    moments = gather_moments(screen, device)
    if moments.bulk and settings.mechanism == "neural":
        raise ValueError("mechanism='neural' needs single cells, but most perturbations have 5 rows or fewer.")
    if settings.hard and not moments.bulk:
        linear = fit_hard(screen, moments, settings.allowed, device)
    else:
        linear = fit_soft(screen, moments, settings.allowed, settings.n_factors, device)
    efficacy = assess(screen, moments, linear)
    model, found = replace(linear.model, escape=efficacy.escape), linear.findings
    loss, n_edges = np.array(linear.history).T
    training = {
        "loss": loss / np.prod(screen.matrix.shape), "n_edges": n_edges, "converged": linear.converged,
        "n_factors": len(model.loadings), "flow_loss": np.zeros(0), "flow_held_out": np.zeros(0),
        "linear_held_out": np.nan,
    }  # fmt: skip

    forced = settings.mechanism == "neural"
    if forced or (settings.mechanism == "auto" and not moments.bulk and efficacy.worked.any()):
        cells = neural.sample_cells(screen, moments, model, efficacy, rng, device)
        bends, promising = neural.find_bends(model, cells, found, settings.allowed)
        if forced or promising:
            start = start_flow(model, torch.from_numpy(found.odds).to(bends), bends, torch_stream(rng, device))
            trained = train(start, cells, rng)
            training["flow_loss"], training["flow_held_out"] = np.array([trained.losses, trained.held_out])
            training["linear_held_out"] = trained.linear_held_out
            bent = replace(model, flow=trained.flow.to_arrays())
            if model.hard and (forced or trained.better):
                model, found = bent, neural.revise(found, trained.flow, model, cells, bends)
            elif forced or (trained.better and neural.explains_shifts(bent, screen, linear.worth, efficacy)):
                model = bent
    training["mechanism"] = "neural" if model.flow else "linear"
    return Fit(model, moments, weigh(found, efficacy.tested), efficacy, training)
