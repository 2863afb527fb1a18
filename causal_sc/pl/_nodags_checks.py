"""How far to trust a NODAGS-Flow fit: its perturbations, its predictions and its training."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from scipy import special

from causal_sc import get
from causal_sc._inputs.slots import examples
from causal_sc._results import stored

from ._canvas import (
    DOWN,
    FAINT,
    NEUTRAL,
    ROLES,
    SMALL,
    UP,
    canvas,
    colour_bar,
    count,
    describe,
    draw_training,
    finish,
    legend,
    name_ticks,
    room,
    say,
    strip,
)
from ._layout import spread

if TYPE_CHECKING:
    from collections.abc import Mapping

    from anndata import AnnData
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

MAX_DOTS = 20_000
N_NAMED = 6
LEAST_QVALUE = 1e-100
METRICS = {
    "shift_rmse": "error of the mean shift (lower is better)",
    "shift_r": "correlation with the mean shift (higher is better)",
    "excess": "squared error beyond sampling noise (lower is better)",
    "top_r": "correlation on the most changed genes (higher is better)",
    "nll": "I-NLL (lower is better)",
    "imputation_mae": "I-MAE: imputation, not prediction (lower is better)",
}


def _evaluation(adata: AnnData, key: str) -> Mapping[str, Any]:
    result = stored(adata, key, "nodags")
    if "evaluation" not in result:
        raise KeyError(f"adata.uns[{key!r}] holds no evaluation. Run tl.nodags_evaluate first.")
    return result["evaluation"]


def nodags_efficacy(adata: AnnData, *, key: str = "nodags", ax: Axes | None = None, show: bool | None = None) -> Axes:
    """Rank the perturbations by the evidence that they worked, from :func:`~causal_sc.get.efficacy`.

    A bar is ``-log10`` of the q-value, on a scale that is logarithmic beyond 1, so all that worked stand above the
    line. Above stands the shift of each target's own transcript, where it is measured. It can be small for a knock-out
    that works. Where the names would overlap, every few are given.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.nodags`.
    key, ax, show
        See :mod:`causal_sc.pl`.
    """
    from matplotlib.patches import Patch

    table = get.efficacy(adata, key).sort_values(["qvalue", "effect"], ascending=[True, False], ignore_index=True)
    height = -np.log10(table["qvalue"].clip(lower=LEAST_QVALUE))
    drawn = canvas(ax, float(np.clip(2.6 + 0.13 * len(table), 4.8, 11)), 3.8)
    drawn.set_xlim(-0.7, len(table) - 0.3)
    own, width = strip(drawn, 50), np.clip(0.6 * room(drawn)[0] / max(len(table), 1), 0.5, 14)
    bars: dict[str, Artist] = {}
    for name, colour, rows in (("worked", ROLES["sink"], table["worked"]), ("no effect seen", FAINT, ~table["worked"])):
        if rows.any():
            own.vlines(table.index[rows], 0, table["own_shift"][rows].fillna(0), colour, linewidth=width)
            drawn.vlines(table.index[rows], 0, height[rows], colour, linewidth=width)
            bars[name] = Patch(color=colour)
    if (unmeasured := table.index[table["own_shift"].isna()]).size:
        bars["not measured"] = own.scatter(unmeasured, np.zeros(len(unmeasured)), 10, NEUTRAL, marker="x", lw=0.7)
    bars["q = 0.05"] = drawn.axhline(-np.log10(0.05), color=NEUTRAL, linestyle="--", linewidth=0.7)
    drawn.set_yscale("symlog", linthresh=1, linscale=0.4)
    drawn.set_ylim(0, 1.2 * max(height.max(), 2))
    name_ticks(drawn, "x", table["perturbation"])
    legend(drawn, bars)
    describe(drawn, y="-log10 q")
    describe(own, f"{table['worked'].sum():,} of {len(table):,} perturbations worked", y="own shift")
    return finish(drawn, ax, show)


def nodags_calibration(
    adata: AnnData, *, key: str = "nodags", ax: Axes | None = None, show: bool | None = None
) -> Axes:
    """Draw the QQ plot of the shifts of control guides. They follow the diagonal if the p-values are calibrated.

    The band holds each of the ordered p-values 95% of the time, if the tests are independent.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.nodags_calibrate`.
    key, ax, show
        See :mod:`causal_sc.pl`.
    """
    result = stored(adata, key, "nodags")
    if "calibration" not in result:
        raise KeyError(f"adata.uns[{key!r}] holds no calibration. Run tl.nodags_calibrate first.")
    found, drawn = result["calibration"], canvas(ax, 4, 4)
    ranks, table = np.asarray(found["ranks"]), found["table"]
    band = (-np.log10(special.betaincinv(ranks, found["n_tests"] + 1 - ranks, side)) for side in (0.025, 0.975))
    drawn.fill_between(found["expected"], *band, color=FAINT, alpha=0.5, linewidth=0)
    drawn.axline((0, 0), slope=1, color=NEUTRAL, linewidth=0.8)
    drawn.scatter(found["expected"], found["observed"], 8, UP, linewidths=0)
    totals = {"false shift": table["n_shifts"].sum(), "false edge": table["n_edges"].sum()}
    false = ", ".join(count(total, total, noun) for noun, total in totals.items())
    describe(drawn, f"{len(table):,} controls as targets: {false}", "expected -log10 p", "observed -log10 p")
    return finish(drawn, ax, show)


def nodags_prediction(
    adata: AnnData,
    perturbation: str | None = None,
    *,
    key: str = "nodags",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Set the predicted against the observed mean shifts of held-out perturbations.

    A dot is one gene under one perturbation; more than 20,000 are drawn as a density. The perturbed gene itself is
    left out.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.nodags_evaluate`.
    perturbation
        Draw only this one, and name the genes that move most.
    key, ax, show
        See :mod:`causal_sc.pl`.
    """
    evaluation = _evaluation(adata, key)
    names, genes = (np.asarray(evaluation[part], object) for part in ("perturbations", "genes"))
    if perturbation is not None and perturbation not in list(names):
        raise KeyError(f"{perturbation!r} was not held out; found {examples(names, 10)}.")
    used = ~np.asarray(evaluation["targeted"]) & (adata.var_names.get_indexer(genes) >= 0)
    if perturbation is not None:
        used &= (names == perturbation)[:, None]
    x, y = (np.asarray(evaluation[part])[used] for part in ("predicted", "observed"))

    drawn = canvas(ax, 4 + 0.8 * (len(x) > MAX_DOTS), 4)
    low, high = min(x.min(initial=0), y.min(initial=0)), max(x.max(initial=0), y.max(initial=0))
    margin = 0.08 * (high - low) or 1
    low, high = low - margin, high + margin
    drawn.set(xlim=(low, high), ylim=(low, high), aspect="equal")
    drawn.locator_params(nbins=5)
    drawn.axline((0, 0), slope=1, color=FAINT, linewidth=0.8, zorder=0)
    if len(x) > MAX_DOTS:
        density = drawn.hexbin(x, y, gridsize=60, extent=(low, high, low, high), bins="log", mincnt=1, linewidths=0)
        colour_bar(drawn, density, "genes by perturbations")
    else:
        drawn.scatter(x, y, 16 if len(x) < 500 else 6, NEUTRAL, alpha=0.6, linewidths=0, rasterized=True)
    if perturbation is not None and len(x):
        top = np.argsort(-np.maximum(np.abs(x), np.abs(y)))[:N_NAMED]
        points, named, side = np.column_stack([x, y])[top], genes[used.any(0)][top], min(room(drawn))
        sizes = SMALL * np.array([[0.6 * len(gene) - 1.5, -0.4] for gene in named])
        start = ((points - low) / (high - low) - 0.5) * side
        start[:, 0] += np.where(start[:, 0] < -side / 4, 1, -1) * (sizes[:, 0] / 2 + 28)
        places = spread(start, np.zeros((0, 2), np.intp), sizes, np.full(2, side - 16)) / side + 0.5
        for gene, point, place in zip(named, points, places, strict=True):
            drawn.annotate(
                gene, point, place, textcoords="axes fraction", ha="center", va="center", fontsize=SMALL,
                parse_math=False, arrowprops={"arrowstyle": "-", "color": FAINT, "linewidth": 0.6},
            )  # fmt: skip
    agreement = f": r = {np.corrcoef(x, y)[0, 1]:.2f}" if len(x) > 2 and x.std() * y.std() > 0 else ""
    describe(drawn, f"{perturbation or 'Perturbations'} held out{agreement}", "predicted shift", "observed shift")
    return finish(drawn, ax, show)


def nodags_evaluation(
    adata: AnnData,
    metric: Literal["shift_rmse", "excess", "shift_r", "top_r", "nll", "imputation_mae"] = "shift_rmse",
    *,
    key: str = "nodags",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw the model's held-out score beside its baselines, with the sampling-noise floor and the verdict.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.nodags_evaluate`.
    metric
        The column of the evaluation to draw.
    key, ax, show
        See :mod:`causal_sc.pl`.
    """
    if metric not in METRICS:
        raise ValueError(f"metric must be one of {examples(METRICS)}; found {metric!r}.")
    evaluation = _evaluation(adata, key)
    scores = evaluation["table"].reindex(columns=[metric])[metric].dropna()
    methods, drawn = scores.drop("noise floor", errors="ignore"), canvas(ax, 6, 3)
    if methods.empty:
        say(drawn, f"No method has the score {metric!r} here.")
        return finish(drawn, ax, show)
    colours = [UP if name == "nodags" else FAINT for name in methods.index]
    bars = drawn.barh(range(len(methods)), methods, 0.7, color=colours)
    drawn.bar_label(bars, fmt="%.4g", fontsize=SMALL, padding=3)
    if "noise floor" in scores:
        legend(drawn, {"noise floor": drawn.axvline(scores["noise floor"], color=NEUTRAL, linestyle="--")})
    drawn.margins(x=0.15)
    drawn.invert_yaxis()
    name_ticks(drawn, "y", methods.index)
    describe(drawn, "Held-out perturbations", METRICS[metric])
    verdict = textwrap.fill(str(evaluation["verdict"]), max(int(room(drawn)[0] / 5), 30))
    drawn.annotate(
        verdict, (0, 0), (0, -36), "axes fraction", "offset points", va="top", fontsize=SMALL, parse_math=False
    )
    return finish(drawn, ax, show)


def nodags_training(
    adata: AnnData,
    stage: Literal["linear", "neural"] | None = None,
    *,
    key: str = "nodags",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Trace the training of the linear model, or of the neural mechanism against it.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.nodags`.
    stage
        Which to draw; by default the one that was kept.
    key, ax, show
        See :mod:`causal_sc.pl`.
    """
    if stage not in ("linear", "neural", None):
        raise ValueError(f"stage must be 'linear' or 'neural'; found {stage!r}.")
    trace, drawn = stored(adata, key, "nodags")["training"], canvas(ax, 5)
    if (stage or trace["mechanism"]) == "linear":
        traces = {
            "loss" if "kappa" not in trace else "change in probabilities": trace["loss"],
            "edges": trace["n_edges"],
        }
        draw_training(drawn, "NODAGS-Flow", trace["converged"], "round", traces)
    elif len(trace["flow_loss"]) == 0:
        say(drawn, "No neural mechanism was trained in this fit.")
    else:
        lines: dict[str, Artist] = {
            "training": drawn.plot(trace["flow_loss"], color=FAINT)[0],
            "held out": drawn.plot(trace["flow_held_out"], color=UP)[0],
            "linear, held out": drawn.axhline(trace["linear_held_out"], color=DOWN, linestyle="--"),
        }
        legend(drawn, lines)
        drawn.locator_params("x", integer=True)
        describe(drawn, f"NODAGS-Flow training: {trace['mechanism']} kept", "check", "loss")
    return finish(drawn, ax, show)
