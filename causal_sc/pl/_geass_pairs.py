"""Chosen GEASS pairs: their response, their cell types and their samples."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from causal_sc import get
from causal_sc._inputs.slots import as_text, column, examples
from causal_sc._results import stored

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


def chosen(
    adata: AnnData, key: str, source: str | None, target: str | None, module: int | None
) -> tuple[pd.DataFrame, str]:
    """Give the called pairs that match, as the tables of ``get`` choose them, and a title for them."""
    pairs = stored(adata, key, "geass")["edges"].query("called").astype({"source": object, "target": object})
    for name, value in {"source": source, "target": target, "module": module}.items():
        pairs = pairs if value is None else pairs[pairs[name] == value]
    if len(pairs) == 1:
        source, target = pairs.iloc[0][["source", "target"]]
    if source is None and target is None:
        return pairs, "Called pairs" if module is None else f"Module {module}"
    return pairs, _pair_name(source or "sources", target or "sinks", pairs["directed"].any())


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
    source, target
        A called pair. If either is left out, the best pair that matches is drawn.
    key, ax, show
        See :mod:`causal_sc.pl`.
    """
    pairs, _ = chosen(adata, key, source, target, None)
    if pairs.empty and source is None and target is None:
        return nothing(ax, show)
    if len(pairs):
        source, target = pairs.iloc[0][["source", "target"]]
    curve, best = get.response(adata, str(source), str(target), key=key), pairs.iloc[0]
    drawn, kind = canvas(ax, 4), stored(adata, key)["graph"]["kind"]
    drawn.axhline(0, color=FAINT, linewidth=0.8)
    colour = NEUTRAL if best["curved"] else UP if best["weight"] > 0 else DOWN
    drawn.errorbar(curve["exposure"], curve["response"], 2 * curve["error"], fmt="o-", color=colour, markersize=4)
    describe(
        drawn,
        f"{_pair_name(best['source'], best['target'], best['directed'])}, q = {best['qvalue']:.1g}",
        f"{source} {'in the neighbours' if kind == 'space' else 'earlier'} (s.d.)",
        f"{'drift of' if kind == 'flow' else 'adjusted'} {target} (s.d.)",
    )
    return finish(drawn, ax, show)


def geass_senders(
    adata: AnnData,
    groupby: str,
    source: str | None = None,
    target: str | None = None,
    *,
    module: int | None = None,
    key: str = "geass",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw :func:`~causal_sc.get.senders`: a pair's or a module's strength by sending and receiving cell type.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass`.
    groupby
        The ``obs`` column of cell types.
    source, target, module
        Which called pairs to draw; all by default.
    key, ax, show
        See :mod:`causal_sc.pl`.
    """
    table = get.senders(adata, groupby, source, target, module=module, key=key)
    pairs, title = chosen(adata, key, source, target, module)
    if pairs.empty:
        return nothing(ax, show)
    drawn = draw_heatmap(ax, table, "part of the strength")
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
    effects = get.by_sample(adata, sample_key, n_pairs=2 * n_pairs, key=key)  # a pair with no direction has two rows
    pairs, _ = chosen(adata, key, None, None, None)
    if pairs.empty:
        return nothing(ax, show)
    pairs = pairs[pairs["directed"] | (pairs["source"] < pairs["target"])]
    top = pairs.head(n_pairs)
    effects = effects.merge(top[["source", "target"]].assign(row=range(len(top))))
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
    name_ticks(drawn, "y", map(_pair_name, top["source"], top["target"], top["directed"]))
    legend(drawn, dots)
    describe(drawn, f"GEASS by sample: {count(len(top), len(pairs), 'pair')}", "effect")
    return finish(drawn, ax, show)
