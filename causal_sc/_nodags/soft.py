"""The likelihood of a real screen: soft interventions on a latent equilibrium that is measured with noise.

With row vectors, ``T = (I - W)^-1`` and ``u`` the indicator of a cell's targets::

    z = z W + u * push + e                      e ~ N(0, diag(intrinsic))
    x = baseline + z + u * offset + h F + n     h ~ N(0, I),  n ~ N(0, diag(measurement))

``offset`` lets a target's transcript move more or less than its activity. The covariance
``T' diag(intrinsic) T + diag(measurement) + F'F`` is shared by all cells, so the likelihood needs only the
moments. The baseline and the loadings ``F`` have closed forms given the rest, and are profiled out.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from causal_sc._nodags.information import FisherTables
from causal_sc._nodags.moments import MEDIAN_CHI2, to_precise
from causal_sc._runtime import precise

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from causal_sc._nodags.likelihood import Information
    from causal_sc._nodags.moments import Moments

MAX_FACTORS = 30
_LOG_VARIANCE_SD = 0.5  # of the prior on each kind of noise, across genes
_OFFSET_SHARE = 0.3  # the prior size of an offset, relative to a typical push
_KNEE = 0.05  # below this, a variance is the exponential of its parameter and not the parameter itself
_NO_NOISE = -0.4  # a parameter whose variance is next to nothing
_PRECISE_UP_TO = 200  # genes; beyond this the algebra is in float32, at half the cost
_DRAG = 0.002  # extra curvature a cell on nuisance parameters, whose valleys bend too much for full steps
_EDGE_DRAG = 0.005  # and on weights, which a source with little noise of its own would let leap
_DRIFT_MEANS = 100  # the fewest group means from which drift can be told from effects


@dataclass
class SoftPoint:
    """The model at one value of its parameters."""

    weights: Tensor
    nuisance: Tensor  # four rows of genes, flattened: measurement noise, offset, intrinsic noise, push
    total: Tensor  # (I - W)^-1
    latent: Tensor  # covariance of z
    residual: Tensor  # groups x genes: observed less expected means
    baseline: Tensor
    scatter: Tensor  # of cells about their expected means
    whiten: Tensor  # turns the covariance without factors into the identity
    spectrum: Tensor  # of the whitened sample covariance, largest first
    axes: Tensor
    loss: float

    @property
    def push(self) -> Tensor:
        """The mean push of each gene's perturbation."""
        return self.nuisance.view(4, -1)[3]

    def loadings(self, count: int) -> Tensor:
        """Give the factors-by-genes loadings of the first ``count`` hidden factors."""
        size = (self.spectrum[:count] - 1).clamp(min=0).sqrt()
        return torch.linalg.solve_triangular(self.whiten, self.axes[:, :count] * size, upper=False).T


class SoftLikelihood:
    """See the module. ``n_factors=None`` takes as many hidden factors as stand out of the spectrum."""

    negligible = 0.022

    def __init__(
        self, moments: Moments, hits: NDArray, opaque: NDArray, n_factors: int | None, device: torch.device
    ) -> None:
        # A perturbation with a target outside the model has a free mean, and informs the covariance only.
        groups, small = (moments.sizes > 0) & ~opaque, hits.shape[1] <= _PRECISE_UP_TO
        device = torch.device("cpu") if device.type == "mps" else device  # MPS has no eigendecomposition
        tensor = partial(to_precise if small else partial(torch.tensor, dtype=torch.float32), device=device)
        self.hits, self.means = tensor(hits[groups]), tensor(moments.means[groups])
        self.sizes, self.within, self.unit = (
            tensor(moments.worth[groups]),
            tensor(moments.within),
            tensor(moments.scale),
        )
        self.count, self.size, self.bulk = max(moments.freedom + int(groups.sum()) - 1, 1), len(self.unit), moments.bulk
        self.drag = _EDGE_DRAG * self.count
        self.targeted, self.members = self.hits.any(0), self.hits.to_sparse()
        self.choose_factors, self.n_factors, self._held = n_factors is None and not self.bulk, n_factors or 0, 0
        # Untargeted genes have no push or offset. One of them keeps its idle pair, which stands in for all.
        idle = self.targeted.int().argmin()
        moves = torch.ones_like(self.targeted).repeat(4, 1)
        moves[1::2] = self.targeted.index_fill(0, idle, True)
        position = moves.flatten().cumsum(0).view(4, -1) - 1
        self.fitted, self.n_aside = moves.flatten().nonzero()[:, 0], int(moves[:2].sum())
        self.own = torch.stack([position[2], position[3].where(self.targeted, position[3, idle])], 1)
        self._weigh_groups(0.0)
        # How much of a gene's variance is noise follows from its expression, so priors lie along a line in it.
        rank = tensor(moments.centre).argsort(stable=True).argsort().to(self.unit) / self.size - 0.5
        self._trend = torch.vander(rank, 2 if self.size >= 15 else 1, increasing=True)

        shifts = self.sizes @ (self.hits * (self.means - self.means.median(0).values))
        push, one = shifts / (self.sizes @ self.hits).clamp(min=1e-9), torch.ones_like(shifts)
        self.start = torch.cat(
            [one, 0 * one, _NO_NOISE * one, push] if self.bulk else [one / 2, 0 * one, one / 2, push]
        )
        self._fit_priors(self.start, one, one)
        # A low start for intrinsic noise finds more mediators. Among many genes, some then overshoot at every step.
        share = 0.3 if self.size <= 400 else 0.5
        for _ in range(0 if self.bulk else 3):  # plain factor analysis, so that the variances start near their values
            point = self.adapt(self.evaluate(torch.zeros_like(self.within), self.start))
            own = (point.scatter.diagonal() / self.count - point.loadings(self.n_factors).square().sum(0)).clamp(
                min=0.2
            )
            self.start = torch.cat([(1 - share) * own, 0 * one, share * own, push])

    def evaluate(self, weights: Tensor, nuisance: Tensor) -> SoftPoint:
        """Compute the negative log-likelihood, less a constant, with the best baseline and loadings."""
        measurement, offset, intrinsic, push = natural(nuisance)
        identity = torch.eye(self.size, device=weights.device).to(weights)
        total = torch.linalg.inv_ex(identity - weights).inverse
        total = total.where(total.abs() > 1e-12, 0)  # long weak paths would give subnormal numbers, which are slow
        latent = total.T @ (intrinsic[:, None] * total)
        residual = self.means - self.members @ (push[:, None] * total + offset.diag())
        baseline = self.worth @ residual / self.worth.sum()
        residual = residual - baseline
        scatter = self.within + residual.T @ (self.worth[:, None] * residual)
        root, failed = torch.linalg.cholesky_ex(latent + measurement.diag())
        whiten = torch.linalg.solve_triangular(root, identity, upper=False)
        white = torch.linalg.solve_triangular(root, (whiten @ scatter).T, upper=False) / self.count
        spectrum, axes = torch.linalg.eigh(white.nan_to_num(0, 0, 0))
        spectrum, axes = spectrum.flip(0), axes.flip(1)
        top = spectrum[: self.n_factors].clamp(min=1)
        deviance = precise(torch.cat([2 * root.diagonal().log(), white.diagonal(), top.log() + 1, -top])).sum()
        penalty = self._stiffness @ (_for_prior(nuisance)[0] - self._centre) ** 2
        loss = torch.inf if failed else 0.5 * (self.count * float(deviance) + float(penalty))
        return SoftPoint(weights, nuisance, total, latent, residual, baseline, scatter, whiten, spectrum, axes, loss)

    def adapt(self, point: SoftPoint) -> SoftPoint:
        """Update the priors, the number of factors and the drift of group means."""
        # Each edge into a gene uses up degrees of freedom, and more so for having been selected.
        freedom = (self.count - 8 - 2 * (point.weights.abs() > 3 * self.negligible).sum(0)).clamp(min=self.count / 4)
        self._fit_priors(
            point.nuisance, point.weights.square().sum(1), (point.scatter.diagonal() / freedom).clamp(0.2, 1)
        )
        self._held -= 1
        if self.choose_factors and self._held < 0:
            spectrum = point.spectrum[: self.count]
            middle, upper = spectrum.quantile(spectrum.new_tensor([0.5, 0.75]))
            edge = (middle + 4 * (upper - middle)).clamp(min=1.1 * (1 + (self.size / self.count) ** 0.5) ** 2)
            self.n_factors = min(int((spectrum > edge).sum()), MAX_FACTORS, self.size // 4)
        # Most genes do not respond to most perturbations, so the median misfit measures drift and not effects.
        misfit = self.sizes[:, None] * point.residual**2
        excess = float(misfit.median()) / MEDIAN_CHI2 - 1.1 - 5 / misfit.numel() ** 0.5
        drift = 0 if self.bulk or misfit.numel() < _DRIFT_MEANS else max(excess, 0) / float(self.sizes.median())
        if drift == self.drift:
            return point
        self._weigh_groups(drift)
        return self.evaluate(point.weights, point.nuisance)

    def drop_factors(self, count: int) -> None:
        """Remove factors, and keep them out for long enough that edges can take their place."""
        self.n_factors, self._held = max(self.n_factors - count, 0), 2

    def slopes(self, point: SoftPoint) -> tuple[Tensor, Tensor]:
        """Give the gradient of the log-likelihood in the nuisance parameters and in every weight."""
        total, inverse, rates = point.total, self._precisions(point)[0], _rates(point.nuisance)
        excess = inverse @ point.scatter @ inverse - self.count * inverse
        missed = self._missed(point) @ inverse
        excess_total, missed_total = excess @ total.T, missed @ total.T
        weights = point.latent @ excess_total + (point.push[:, None] * total).T @ missed_total
        measurement, intrinsic = rates / 2 * torch.stack([excess.diagonal(), (total.T * excess_total).sum(0)])
        nuisance = torch.cat([measurement, missed.diagonal(), intrinsic, missed_total.diagonal()])
        value, rate = _for_prior(point.nuisance)
        return nuisance - self._stiffness * (value - self._centre) * rate, weights

    def expand(self, point: SoftPoint) -> tuple[Tensor, Information]:
        """Give the Fisher information of each weight alone, and the function that builds its matrix."""
        effects = point.push[:, None] * point.total
        tables = FisherTables(point.total, point.latent, effects, *self._precisions(point), self.design, self.count)
        extra = self._stiffness * _for_prior(point.nuisance)[1] ** 2 + _DRAG * self.count + 4
        matrix = partial(tables.matrix, self.fitted, _rates(point.nuisance), extra)
        return tables.of_weights().to(extra).clamp(min=1e-6), matrix

    def unexplained(self, point: SoftPoint) -> Tensor:
        """Give z values of what the model misses of each gene's perturbation, in the sense of its push."""
        return self._missed(point) * (point.push.sign() / self.design.diagonal().clamp(min=1e-9).sqrt())[:, None]

    def hunches(self, point: SoftPoint) -> Tensor:
        """Score each edge by the mean shift that is missed, which a hidden factor can hide from the slopes."""
        return self.unexplained(point).abs()

    def support(self, point: SoftPoint) -> tuple[Tensor, Tensor]:
        """Give z values of each effect from the perturbation of its source alone: beyond other paths, and in all."""
        worth, mixed = self.design.diagonal().clamp(min=0), point.total @ self._precisions(point)[0]
        information = worth.outer((mixed * point.total).sum(1)).clamp(min=1e-12)
        explained = (point.push * point.total.diagonal())[:, None] * point.weights
        direct = (self._missed(point) @ mixed.T + information * explained) / information.sqrt()
        whole = self.unexplained(point) + (worth.sqrt() * point.push.abs())[:, None] * point.total
        return direct * point.push.sign()[:, None], whole

    def _missed(self, point: SoftPoint) -> Tensor:
        return self.members.T @ (self.worth[:, None] * point.residual)

    def _precisions(self, point: SoftPoint) -> tuple[Tensor, Tensor]:
        """Give the inverse covariance, and what is left of it across the directions that no factor spans."""
        top = point.spectrum[: self.n_factors].clamp(min=1)
        plain, factors = point.whiten.T @ point.whiten, point.whiten.T @ point.axes[:, : self.n_factors]
        return plain - factors * (1 - 1 / top) @ factors.T, plain - factors * (top > 1) @ factors.T

    def _weigh_groups(self, drift: float) -> None:
        """Count each group by its size, less if means also vary by ``drift`` for reasons outside the model."""
        self.drift, self.worth = drift, self.sizes / (1 + drift * self.sizes)
        counts = self.worth @ self.hits
        self.design = self.members.T @ (self.worth[:, None] * self.hits) - counts.outer(counts) / self.worth.sum()

    def _fit_priors(self, nuisance: Tensor, outflow: Tensor, bulk_noise: Tensor) -> None:
        """Centre the Gaussian prior of each kind of nuisance parameter on what the other genes have."""
        values = _for_prior(nuisance)[0].view(4, -1)
        weighted = self._trend * (outflow.clamp(max=0.2) + 0.005)[:, None]  # only targets reveal a gene's own noise
        centre = (values @ weighted @ torch.linalg.inv(self._trend.T @ weighted) @ self._trend.T).clamp(min=-3)
        variance = torch.empty_like(values)
        pushes = values[3, self.targeted]
        size = pushes.square().mean() + 1e-3
        centre[1], variance[1] = 0, _OFFSET_SHARE**2 * size
        centre[3], variance[3] = pushes.mean(), (size - pushes.mean() ** 2).clamp(min=size / 4)
        variance[::2] = _LOG_VARIANCE_SD**2
        if self.bulk:  # a few samples cannot tell the kinds of noise apart, so all of it is held to be measurement
            centre[0], centre[2], variance[::2] = bulk_noise.log(), natural(self.start)[2].log(), 1e-3
        self._centre, self._stiffness = centre.flatten(), 1 / variance.flatten()


def natural(nuisance: Tensor) -> Tensor:
    """Give four rows of genes: measurement variance, offset, intrinsic variance and push.

    Variances are linear in their parameters except near zero, so trading one kind for the other is a straight line.
    """
    values = nuisance.view(4, -1).clone()
    values[::2] = torch.nn.functional.softplus(values[::2], beta=1 / _KNEE) + 1e-5
    return values


def _rates(nuisance: Tensor) -> Tensor:
    """Give the derivatives of the two variances in their parameters."""
    return (nuisance.view(4, -1)[::2] / _KNEE).sigmoid()


def _for_prior(nuisance: Tensor) -> tuple[Tensor, Tensor]:
    """Give the quantities that have Gaussian priors, with variances as logarithms, and their derivatives."""
    values = natural(nuisance)
    rate = torch.ones_like(values)
    rate[::2], values[::2] = _rates(nuisance) / values[::2], values[::2].log()
    return values.flatten(), rate.flatten()
