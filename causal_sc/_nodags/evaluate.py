"""Score predictions for perturbations that the fit has not seen, beside simple baselines."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy import linalg

from causal_sc._nodags import logdet
from causal_sc._nodags.fit import fit
from causal_sc._nodags.flow import Flow
from causal_sc._nodags.model import padded_targets, target_blocks
from causal_sc._nodags.moments import indicator, product

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import NDArray

    from causal_sc._nodags.fit import Settings
    from causal_sc._nodags.model import Model
    from causal_sc._nodags.moments import Moments, Screen

    # From cells and their perturbations to each cell's negative log-density and each gene's imputation error.
    Density = Callable[[NDArray, NDArray], tuple[NDArray, NDArray]]

METHODS = ("nodags", "no change", "mean perturbation", "additive", "linear")
_RANK, _RIDGE = 10, 0.1  # of the linear baseline
_LOG_ROOT_2PI = 0.5 * np.log(2 * np.pi)


@dataclass(frozen=True)
class Fold:
    """Scores of the held-out perturbations, in the units of the fitted matrix."""

    observed: NDArray  # perturbations x genes: mean shifts
    variance: NDArray  # of those, from sampling alone
    predicted: NDArray  # perturbations x methods x genes
    nll: NDArray  # perturbations x methods: of the untargeted genes, over the number of all genes
    imputation: NDArray  # perturbations x methods


def score_fold(
    screen: Screen, held: NDArray, settings: Settings, rng: np.random.Generator, device: torch.device
) -> Fold:
    """Fit without the groups ``held`` (ascending), and predict them from their labels alone."""
    out = np.isin(screen.group, held)
    result = fit(screen.subset(np.flatnonzero(~out)), settings, rng, device)
    model, moments, hits = result.model, result.moments, screen.hits[held]
    seen = np.flatnonzero(moments.sizes[1:]) + 1
    origin = moments.means[0] if moments.sizes[0] else np.median(moments.means[seen], 0)
    shifts = [
        model.shifts(hits),
        *_baselines((moments.means[seen] - origin) * model.scale, screen.hits[seen], hits) / model.scale,
    ]

    centred = moments.means - moments.sizes @ moments.means / moments.sizes.sum()
    pooled = (
        moments.within + centred.T @ (moments.sizes[:, None] * centred) + np.eye(len(origin))
    ) / moments.sizes.sum()
    own = (
        _interventional(model, hits)
        if model.hard
        else _gaussians(model.covariance, hits, [model.baseline + shifts[0]])[0]
    )
    densities = [own, *_gaussians(pooled, hits, [origin + shift for shift in shifts[1:]])]
    means, nll, imputation = _held_out_means(screen.subset(np.flatnonzero(out)), held, moments, densities)

    sizes = np.bincount(screen.group)[held]
    noise = model.covariance.diagonal() if moments.bulk else moments.within.diagonal() / max(moments.freedom, 1)
    uncertain = 1 / sizes + 1 / (moments.sizes[0] or moments.sizes.sum())
    nll = (nll + (~hits @ (np.log(model.scale) + _LOG_ROOT_2PI))[:, None]) / len(origin)
    predicted = np.stack(shifts, 1) * model.scale
    return Fold((means - origin) * model.scale, np.outer(uncertain, noise * model.scale**2), predicted, nll, imputation)


def _baselines(shifts: NDArray, seen: NDArray, hits: NDArray) -> NDArray:
    """Predict no change, the mean shift, the sum of the targets' own shifts, and a low-rank linear model.

    The last describes a target by its loadings on the principal axes of the shifts, and regresses on those.
    """
    known = seen.any(0)
    shifts = shifts * ~seen  # a perturbation's own target says nothing of other perturbations
    mean, design = shifts.mean(0), seen[:, known].astype(float)
    alone = linalg.solve(design.T @ design + 1e-6 * np.eye(known.sum()), design.T @ shifts, assume_a="pos")
    additive = hits[:, known] @ alone + hits[:, ~known].sum(1, keepdims=True) * mean
    axes = torch.linalg.svd(torch.from_numpy(shifts - mean), full_matrices=False).Vh[:_RANK].numpy()
    features = seen @ axes.T
    slopes = np.linalg.solve(
        features.T @ features + _RIDGE * np.eye(len(axes)), features.T @ ((shifts - mean) @ axes.T)
    )
    return np.stack(np.broadcast_arrays(0.0, mean, additive, mean + hits @ axes.T @ slopes @ axes))


def _gaussians(covariance: NDArray, hits: NDArray, means: list[NDArray]) -> list[Density]:
    """Give, for each set of means, the marginal density of the untargeted genes. A gene is imputed from the rest."""
    precision, (targets, real) = linalg.inv(covariance), padded_targets(hits)
    blocks = target_blocks(precision, targets, real)
    volume, inverse = np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(blocks)[1], np.linalg.inv(blocks)
    precision = precision.astype(np.float32)

    def around(mean: NDArray) -> Density:
        def density(x: NDArray, group: NDArray) -> tuple[NDArray, NDArray]:
            gap = (x - mean[group]).astype(np.float32)
            pulled = product(gap, precision)
            own = np.take_along_axis(pulled, targets[group], 1) * real[group]
            distance = (gap * pulled).sum(1) - np.einsum("ca,cab,cb->c", own, inverse[group], own)
            return 0.5 * (distance + volume[group]), pulled / precision.diagonal()

        return density

    return [around(mean) for mean in means]


def _interventional(model: Model, hits: NDArray) -> Density:
    """Give the paper's density of the untargeted genes, given the targets. A gene is imputed by its mechanism."""
    undo = np.eye(len(model.scale)) - model.weights.toarray()
    volumes = np.linalg.slogdet(undo)[1] + np.linalg.slogdet(target_blocks(model.total, *padded_targets(hits)))[1]

    def density(x: NDArray, group: NDArray) -> tuple[NDArray, NDArray]:
        state, free = x - model.baseline, ~hits[group]
        residual, noise, volume = state @ undo, np.sqrt(model.intrinsic), volumes[group]
        if model.flow:
            flow = Flow.from_arrays(model.flow)
            value, slopes = flow(torch.from_numpy(state).float(), flow.likely_mask(), len(x))
            parts = (slopes * torch.from_numpy(free)[:, :, None]).split(256)
            volume = torch.cat([logdet.exact(part, flow.parents) for part in parts]).numpy()
            residual, noise = state - value.numpy(), np.exp(model.flow["log_noise"])
        return (free * (0.5 * (residual / noise) ** 2 + np.log(noise))).sum(1) - volume, residual

    return density


def _held_out_means(screen: Screen, held: NDArray, moments: Moments, densities: list[Density]) -> list[NDArray]:
    """Average, in each group, expression and each method's negative log-density and imputation error."""
    group, free, covariates = np.searchsorted(held, screen.group), ~screen.hits[held], screen.covariates
    weights = free * moments.scale / np.maximum(free.sum(1, keepdims=True), 1)

    def sums(block: NDArray, rows: slice) -> tuple[NDArray, ...]:
        x, by_group = moments.standardise(block, covariates[rows]), indicator(group[rows], len(held))
        scores = [
            (nll, (np.abs(error) * weights[group[rows]]).sum(1))
            for nll, error in (density(x, group[rows]) for density in densities)
        ]
        return by_group @ x.astype(float), *(by_group @ part.T for part in np.array(scores).transpose(1, 0, 2))

    return [part / np.bincount(group)[:, None] for part in screen.matrix.total(sums)]
