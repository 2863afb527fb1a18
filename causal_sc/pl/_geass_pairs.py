"""Chosen GEASS pairs: their response, their cell types and their samples."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causal_sc import get
from causal_sc._inputs.slots import as_text, column, examples
from causal_sc.get._geass_pairs import distances_of, response_of, senders_of
from causal_sc.get._responses import Responses

from ._canvas import (
    DOWN,
    FAINT,
    NEUTRAL,
    ROLES,
    UP,
    canvas,
    count,
    describe,
    finish,
    legend,
    name_ticks,
    require_positive,
    say,
)
from ._heatmap import draw_heatmap

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes

#: What a pair's exposure and response are, by the kind of graph or the source of the rates.
AXES = {
    "space": ("in the neighbours", "adjusted"),
    "track": ("earlier", "adjusted"),
    "flow": ("earlier", "drift of"),
    "splicing": ("in the cell", "unspliced"),
    "stages": ("in the cell", "level of"),
}


def chosen(
    responses: Responses, source: str | None, target: str | None, module: int | None, receiver: str | None = None
) -> tuple[pd.DataFrame, str]:
    """Give the pairs that match, as the tables of ``get`` choose them, and a title for them."""
    pairs = responses.choose(source, target, module, receiver)
    if len(pairs.drop_duplicates(["source", "target"])) == 1:
        return pairs, _title(pairs)
    if source is None and target is None:
        return pairs, "Called pairs" if module is None else f"Module {module}"
    return pairs, _pair_name(source or "sources", target or "sinks", pairs["directed"].any())


def _title(rows: pd.DataFrame) -> str:
    """Name one pair, its receivers, and what is claimed of it."""
    best, receivers = rows.iloc[0], list(rows["receiver"])
    where = "" if "all" in receivers else f" in {', '.join(receivers[:3])}" + ", ..." * (len(receivers) > 3)
    if best["reason"] == "edge":
        return _pair_name(best["source"], best["target"], best["directed"]) + where
    claim = "association" if best["reason"] == "association" else f"tested as {best['claim']}"
    return f"{best['target']}{where} near {best['source']} ({claim})"


def _pair_name(source: str, target: str, directed: bool) -> str:
    return f"{source} → {target}" if directed else f"{source} \N{EN DASH} {target} (no direction)"


def nothing(ax: Axes | None, show: bool | None) -> Axes:
    """Stand in for a plot of pairs when none was called."""
    drawn = canvas(ax)
    say(drawn, "No pair was called.")
    return finish(drawn, ax, show)


def geass_response(
    adata: AnnData,
    source: str | None = None,
    target: str | None = None,
    *,
    receiver: str | None = None,
    key: str = "geass",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw a sink's :func:`~causal_sc.get.response` to its source, with bars of two standard errors.

    The bars take cells as independent, so they show the shape and are no test.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass`.
    source, target, receiver
        A pair, as for :func:`~causal_sc.get.strength`. Of those that match, the best is drawn.
    key, ax, show
        See :mod:`causal_sc.pl`.
    """
    responses = Responses(adata, key)
    pairs, _ = chosen(responses, source, target, None, receiver)
    if pairs.empty:
        return nothing(ax, show)
    best = pairs.iloc[0]
    source, target = best["source"], best["target"]
    curve = response_of(responses, pairs)
    drawn, graph = canvas(ax, 4), responses.result["graph"]
    where, what = AXES[graph.get("rates", graph["kind"])]
    drawn.axhline(0, color=FAINT, linewidth=0.8)
    colour = NEUTRAL if best["curved"] else UP if best["weight"] > 0 else DOWN
    drawn.errorbar(curve["exposure"], curve["response"], 2 * curve["error"], fmt="o-", color=colour, markersize=4)
    describe(
        drawn,
        _title(pairs[:1]) + (f", q = {best['qvalue']:.1g}" if best["qvalue"] <= 1 else ""),
        f"{source} {where} (s.d.)",
        f"{what} {target} (s.d.)",
    )
    return finish(drawn, ax, show)


def geass_distances(
    adata: AnnData,
    source: str | None = None,
    target: str | None = None,
    *,
    receiver: str | None = None,
    key: str = "geass",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw :func:`~causal_sc.get.distances`: the effect of one sending cell against its distance, with 95% intervals.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass` in tissue.
    source, target, receiver
        A pair, as for :func:`geass_response`.
    key, ax, show
        See :mod:`causal_sc.pl`.
    """
    responses = Responses(adata, key)
    pairs, _ = chosen(responses, source, target, None, receiver)
    result = responses.result
    if pairs.empty:
        return nothing(ax, show)
    drawn, best = canvas(ax, 4.4), pairs.iloc[0]
    if result["graph"]["kind"] != "space" or result["format_version"] == 1:
        say(drawn, "This result has no distances.")
        return finish(drawn, ax, show)
    shells = distances_of(responses, pairs)
    colour, start, stop = UP if best["weight"] > 0 else DOWN, shells["start"], shells["stop"]
    drawn.axhline(0, color=FAINT, linewidth=0.8)
    drawn.bar(start, shells["weight"], stop - start, align="edge", color=colour, alpha=0.3, edgecolor="white")
    drawn.errorbar((start + stop) / 2, shells["weight"], 1.96 * shells["se"], fmt="o", color=colour, markersize=4)
    drawn.set_xlim(0)
    unit = "steps" if result["units"] == "steps" else "units of the coordinates"
    describe(drawn, _title(pairs[:1]), f"distance ({unit})", "effect of one cell (s.d.)")
    return finish(drawn, ax, show)


def geass_senders(
    adata: AnnData,
    groupby: str | None = None,
    source: str | None = None,
    target: str | None = None,
    *,
    module: int | None = None,
    key: str = "geass",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw :func:`~causal_sc.get.senders`: a pair's effect by sending and receiving cell type.

    A dot marks an effect that passes ``fdr``. The others are drawn less two standard errors, so that noise stays pale.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass`.
    groupby
        The cell types, as for :func:`~causal_sc.get.senders`.
    source, target, module
        Which called pairs to draw; all by default.
    key, ax, show
        See :mod:`causal_sc.pl`.
    """
    responses = Responses(adata, key)
    pairs, title = chosen(responses, source, target, module)
    if pairs.empty:
        return nothing(ax, show)
    table, se, qvalue = (
        senders_of(adata, key, responses, pairs, groupby, value) for value in ("weight", "se", "qvalue")
    )
    passed, tested = qvalue <= responses.result["params"].get("fdr", 0), qvalue.notna().any(axis=None)
    if tested:
        table = table.where(passed, np.sign(table) * (table.abs() - 2 * se).clip(lower=0)).dropna(axis=1, how="all")
    drawn = draw_heatmap(ax, table, "effect" if tested else "part of the strength")
    if passed.any(axis=None):
        rows, columns = np.nonzero(passed[table.columns].to_numpy())
        dots = drawn.scatter(columns, rows, 14, "white", edgecolors="black", linewidths=0.5)
        legend(drawn, {"significant": dots})
    describe(drawn, title, "receiver", "sender")
    return finish(drawn, ax, show)


def geass_samples(
    adata: AnnData,
    sample_key: str,
    condition_key: str | None = None,
    *,
    n_pairs: int = 15,
    key: str = "geass",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw :func:`~causal_sc.get.by_sample`: each pair's effect, with one dot a sample.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass`.
    sample_key
        The ``obs`` column of samples.
    condition_key
        The ``obs`` column of conditions, by which to mark the samples.
    n_pairs
        The most pairs to draw, best first.
    key, ax, show
        See :mod:`causal_sc.pl`.
    """
    require_positive(n_pairs=n_pairs)
    effects = get.by_sample(adata, sample_key, key=key)
    pairs = Responses(adata, key).pairs.query("reason != 'association'")
    if pairs.empty:
        return nothing(ax, show)
    # A pair with no direction has a row for each reading.
    couple = pd.Series(map(frozenset, zip(pairs["source"], pairs["target"], strict=True)), pairs.index)
    pairs = pairs[pairs["source"] == pairs["source"].groupby(pd.factorize(couple)[0]).transform("first")]
    top = pairs.head(n_pairs)
    effects = effects.merge(top[["source", "target", "receiver"]].assign(row=range(len(top))))
    samples = as_text(column(adata, "obs", sample_key, "sample_key"))
    conditions = samples if condition_key is None else as_text(column(adata, "obs", condition_key, "condition_key"))
    design = pd.DataFrame({"sample": samples, "condition": conditions}).drop_duplicates().astype(str)
    if (mixed := design["sample"].duplicated()).any():
        raise ValueError(f"Each sample needs one condition, but {examples(design['sample'][mixed])} have several.")
    groups = effects.merge(design if condition_key else design.assign(condition="sample")).groupby("condition")

    drawn, dots = canvas(ax, 5.8, min(1.2 + 0.26 * len(top), 10)), {}
    drawn.axvline(0, color=FAINT, linewidth=0.8)
    for index, (name, rows) in enumerate(groups):
        y = rows["row"] + 0.6 * ((index + 0.5) / len(groups) - 0.5)
        colour = [NEUTRAL, *ROLES.values()][index % 4]
        dots[str(name)] = drawn.scatter(rows["effect"], y, 18, colour, marker="o^sDv"[index % 5], linewidths=0)
    drawn.set_ylim(len(top) - 0.4, -0.6)
    name_ticks(drawn, "y", (_title(top[at : at + 1]) for at in range(len(top))))
    legend(drawn, dots)
    describe(drawn, f"GEASS by sample: {count(len(top), len(pairs), 'pair')}", "effect")
    return finish(drawn, ax, show)
