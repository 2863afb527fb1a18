"""A GEASS result along time, by regulator and by fate."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causal_sc import get
from causal_sc._inputs.names import GeneNames
from causal_sc._inputs.slots import examples
from causal_sc._results import slot, stored

from ._canvas import FAINT, NEUTRAL, SMALL, canvas, count, describe, finish, legend, name_ticks, require_positive
from ._geass_pairs import nothing
from ._geass_time import in_bins, time_ticks

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

FATES = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")  # Okabe and Ito
MIN_CELLS = 3  # in a bin of time, counted by their probability of the fate


def geass_drivers(
    adata: AnnData, *, n_genes: int = 8, key: str = "geass", ax: Axes | None = None, show: bool | None = None
) -> Axes:
    """Rank the :func:`~causal_sc.get.drivers` that favour each fate, with 95% intervals. Grey is not significant.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass` with ``fates``.
    n_genes
        The most genes for each fate.
    key, ax, show
        See :mod:`causal_sc.pl`.
    """
    from matplotlib.patches import Patch

    require_positive(n_genes=n_genes)
    table, fates = get.drivers(adata, key), list(stored(adata, key)["fates"])
    top = table[table["weight"] > 0].groupby("fate", sort=False).head(n_genes)
    colours = {fate: FATES[at % len(FATES)] for at, fate in enumerate(fates)}
    drawn, rank = canvas(ax, 5, min(1.2 + 0.16 * len(top), 12)), np.arange(len(top))
    edge = list(top["fate"].map(colours))
    face = [colour if passed else FAINT for colour, passed in zip(edge, top["significant"], strict=True)]
    drawn.barh(rank, top["weight"], 0.75, color=face, edgecolor=edge)
    drawn.errorbar(top["weight"].to_numpy(), rank, xerr=1.96 * top["se"].to_numpy(), fmt="none", color=NEUTRAL, lw=0.8)
    drawn.set_ylim(len(top) - 0.4, -0.6)
    name_ticks(drawn, "y", top["gene"])
    legend(drawn, {name: Patch(facecolor=colour) for name, colour in {**colours, "not significant": FAINT}.items()})
    describe(drawn, "Drivers of each fate", "correlation with the fate's probability")
    return finish(drawn, ax, show)


def geass_regulator(
    adata: AnnData,
    time_key: str,
    gene: str | None = None,
    *,
    key: str = "geass",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Follow a regulator and the mean of its targets along time, in each lineage if the fit had ``fates``.

    A cell counts toward a lineage by its probability of that fate.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass` along time.
    time_key
        The ``obs`` column of times, as for :func:`~causal_sc.pp.time_graph`.
    gene
        The regulator. By default, the one with most targets.
    key, ax, show
        See :mod:`causal_sc.pl`.
    """
    from matplotlib.lines import Line2D

    result, pairs = stored(adata, key, "geass"), get.regulons(adata, key)
    times, time, bins = in_bins(adata, time_key)
    levels = pd.DataFrame(np.asarray(slot(adata, "obsm", f"{key}_level")), columns=np.asarray(result["genes"], object))
    pairs = pairs[pairs["source"].isin(levels.columns) & pairs["target"].isin(levels.columns)]
    if gene is None and pairs.empty:
        return nothing(ax, show)
    if (name := pairs["source"].iloc[0] if gene is None else GeneNames(pairs["source"].unique()).find(gene)) is None:
        raise KeyError(f"No edge starts at {gene!r}; the regulators are {examples(pairs['source'].unique(), 10)}.")
    own, curves = pairs[pairs["source"] == name], {name: ("-", levels[name])}
    for style, verb, side in (("--", "raises", own["weight"] > 0), (":", "lowers", own["weight"] <= 0)):
        if len(targets := own["target"][side]):
            label = ", ".join(targets) if len(targets) <= 2 else count(len(targets), len(targets), "target")
            curves[f"{verb} {label}"] = style, levels[targets].mean(axis=1)
    shares = get.fates(adata, key).fillna(0) if "fates" in result else pd.DataFrame({"": np.ones(adata.n_obs)})
    drawn, centres = canvas(ax, 6), pd.Series(time).groupby(bins).mean()
    entries: dict[str, Artist] = {
        label: Line2D([], [], color=NEUTRAL, ls=style) for label, (style, _) in curves.items()
    }
    for at, (fate, share) in enumerate(shares.reset_index(drop=True).items()):
        total, colour = share.groupby(bins).sum(), FATES[at % len(FATES)]
        for style, values in curves.values():
            drawn.plot(
                centres, (values * share).groupby(bins).sum() / total.where(total >= MIN_CELLS), style, color=colour
            )
        entries |= {f"toward {fate}": Line2D([], [], color=colour, lw=4)} if "fates" in result else {}
    legend(drawn, entries)
    drawn.set_xticks(*time_ticks(times, time, centres.iloc[0], centres.iloc[-1]), fontsize=SMALL, parse_math=False)
    describe(drawn, f"{name} and its targets", time_key, "level (s.d.)")
    return finish(drawn, ax, show)
