"""Find out whether the data need the neural mechanism and, if so, what it adds to the edges."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from causal_sc._nodags.search import BEND
from causal_sc._nodags.states import draw_cells
from causal_sc._nodags.train import WORTHWHILE

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from causal_sc._nodags.efficacy import Efficacy
    from causal_sc._nodags.evidence import Findings
    from causal_sc._nodags.flow import Flow
    from causal_sc._nodags.model import Model
    from causal_sc._nodags.moments import Moments, Screen
    from causal_sc._nodags.states import Cells

_MAX_CELLS, _MAX_VALUES = 20_000, 10**7  # the most that the flow is trained on
_CHECKED_SHIFTS = 12


def sample_cells(
    screen: Screen, moments: Moments, model: Model, efficacy: Efficacy, rng: np.random.Generator, device: torch.device
) -> Cells:
    """Draw the states of a shuffled sample of the cells whose targets are all modelled."""
    usable = np.flatnonzero(~screen.opaque[screen.group])
    count = min(len(usable), _MAX_CELLS, _MAX_VALUES // len(model.scale))
    chosen, order = np.sort(rng.choice(usable, count, replace=False)), rng.permutation(count)
    sample, response = screen.subset(chosen), efficacy.response[chosen]
    dose = np.where(np.isnan(response), 1, (rng.random(count) < response) / (1 - efficacy.escaped[sample.group]))
    x = moments.standardise(sample.matrix.dense(), sample.covariates)
    return draw_cells(model, x[order], screen.hits[sample.group[order]], dose[order], rng, device)


def find_bends(model: Model, cells: Cells, found: Findings, allowed: NDArray) -> tuple[Tensor, bool]:
    """Test the linear fit's residuals against a bend in each other gene.

    Returns the squared z values that stand out, and whether they promise enough to train a flow. Counts bend
    every relation a little, so under soft interventions only the edges that were found are tested.
    """
    weights = torch.from_numpy(model.weights.toarray()).to(cells.state)
    residual = (cells.state - cells.state @ weights - cells.inputs) * cells.free
    residual -= residual.sum(0) / cells.free.sum(0).clamp(min=1) * cells.free
    x = cells.state - cells.state.mean(0)
    bend = x.abs() - x.abs().mean(0)
    bend -= x * (bend * x).sum(0) / (x * x).sum(0).clamp(min=1e-9)
    score = (bend.T @ residual) ** 2 / (bend.T**2 @ residual**2).clamp(min=1e-9)
    needed = np.where(found.odds > 0, 9, np.where(allowed & model.hard, 2 * _search_price(model), np.inf))
    score *= score > torch.from_numpy(needed).to(score)
    return score, float(score.sum()) / (2 * x.numel()) > WORTHWHILE


def explains_shifts(neural: Model, screen: Screen, worth: NDArray, efficacy: Efficacy) -> bool:
    """Say whether the flow fits the largest mean shifts as well as the linear mechanism.

    A flow can gain likelihood by imitating the skewed noise of counts, which only harms its predictions.
    """
    hits, usable = screen.hits, np.flatnonzero(efficacy.worked & ~screen.opaque)
    size = np.square(efficacy.shift * ~hits).sum(1) * worth
    chosen = usable[np.argsort(-size[usable], kind="stable")[:_CHECKED_SHIFTS]]
    flow, linear = (
        worth[chosen] @ np.square((shifts(hits[chosen]) - efficacy.shift[chosen]) * ~hits[chosen]).sum(1)
        for shifts in (neural.shifts, neural.linear_shifts)
    )
    # The linear fit was tuned to these very shifts, so the flow may trail it by chance and a little more.
    return bool(flow < linear + 3 * np.sqrt(2 * hits[chosen].size) + 0.03 * size[chosen].sum())


def revise(found: Findings, flow: Flow, model: Model, cells: Cells, bends: Tensor) -> Findings:
    """Add the edges that only the flow sees, and discount those that its mask closed. For hard interventions."""
    slope, size, overall, perturbed = _test_parents(flow, cells)
    curved = np.where(bends.cpu().numpy() > 0, np.maximum(overall, 0) ** 2 / 2 - _search_price(model), -np.inf)
    clear = (overall > 3) & (size**2 > BEND**2 * size**2 @ size**2)
    new = clear & (curved > 0) & (found.odds <= 0) & (perturbed > 2)
    odds = np.where(clear, found.odds, np.minimum(found.odds, np.minimum(overall - 3, 0)))
    return replace(
        found,
        weight=np.where(new, slope, found.weight),
        odds=np.where(new, curved, odds),
        z=np.where(clear, perturbed, found.z),
    )


def _search_price(model: Model) -> float:
    """Give the log-likelihood that a bend must gain for having been sought among all pairs."""
    return 2 * np.log(len(model.scale)) + 2


def _test_parents(flow: Flow, cells: Cells) -> list[NDArray]:
    """Test what each parent adds to its gene, and give genes-by-genes matrices that are zero for no parent.

    They hold the mean derivative, the standard deviation of what is added, its z value in all cells, and that in
    the cells where the parent was set.
    """
    mask, size = flow.likely_mask(), len(flow.parents)
    overall, perturbed = mask.new_zeros(2, 2, *mask.shape)  # each a sum of products, and a sum of squares
    mean = 0 * mask
    for start in range(0, len(cells.state), 2048):
        part = cells[start : start + 2048]
        value, slopes = flow(part.state, mask, 64)
        residual, mean = part.state - value, mean + slopes.mean(0) * len(value) / len(cells.state)
        for slot in range(mask.shape[1]):
            added = value - flow(part.state, mask.index_fill(1, flow.parents.new_tensor([slot]), 0))[0]
            added = (added - added.mean(0)) * part.free
            for sums, probe in ((overall, added), (perturbed, added * part.hit[:, flow.parents[:, slot]])):
                sums[:, :, slot] += torch.stack([(probe * (residual + added)).sum(0), probe.square().sum(0)])
    scores = [
        sums[0] / (flow.log_noise.exp()[:, None] * sums[1].sqrt()).clamp(min=1e-9) for sums in (overall, perturbed)
    ]
    return [
        mask.new_zeros(size, size).scatter_(1, flow.parents, part * mask).T.cpu().numpy()
        for part in (mean, (overall[1] / len(cells.state)).sqrt(), *scores)
    ]
