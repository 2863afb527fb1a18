"""What every plot shares: colours, the axes, plain-text labels and the way a plot ends."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable
    from matplotlib.transforms import Transform
    from numpy.typing import ArrayLike

# Okabe and Ito's palette, which holds under the common kinds of colour blindness.
UP, DOWN, NEUTRAL, FAINT, LOOP = "#D55E00", "#0072B2", "#555555", "#BBBBBB", "#F7F09A"
ROLES = {"source": "#E69F00", "sink": "#009E73", "source and sink": "#CC79A7"}
SIGNED = "RdBu_r"
SMALL, NORMAL = 8, 10  # points


def canvas(ax: Axes | None, width: float = 4.5, height: float = 3.4) -> Axes:
    """Give the user's axes, or new ones of this size in inches."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(width, height), layout="constrained")[1]
    ax.grid(False)
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=SMALL)
    return ax


def finish(ax: Axes, given: Axes | None, show: bool | None) -> Axes:
    """Show the figure, by default only if it was made here."""
    if given is None if show is None else show:
        import matplotlib.pyplot as plt

        plt.show()
    return ax


def room(ax: Axes) -> tuple[float, float]:
    """Give the width and height of the axes in points."""
    return 72 * ax.bbox.width / ax.figure.dpi, 72 * ax.bbox.height / ax.figure.dpi


def points_from(ax: Axes, x: float, y: float) -> Transform:
    """Measure in points from a place given as a share of the axes, which holds when the layout changes."""
    from matplotlib.transforms import Affine2D, ScaledTranslation

    origin = ScaledTranslation(x, y, ax.transAxes)  # type: ignore[arg-type]  # any transform works
    return Affine2D().scale(1 / 72) + ax.figure.dpi_scale_trans + origin


def describe(ax: Axes, title: str = "", x: str = "", y: str = "") -> None:
    """Set the title and the axis labels, as plain text."""
    ax.set_title(textwrap.fill(title, max(int(room(ax)[0] / 5.6), 28)), fontsize=NORMAL, parse_math=False)
    ax.set_xlabel(x, fontsize=NORMAL - 1, parse_math=False)
    ax.set_ylabel(y, fontsize=NORMAL - 1, parse_math=False)


def name_ticks(ax: Axes, axis: Literal["x", "y"], names: Iterable[str]) -> None:
    """Name the positions 0, 1, ... of an axis, or every few of them where all would overlap."""
    labels = list(names)
    pitch = room(ax)[axis == "y"] / max(len(labels), 1)
    step = int(5 / pitch) + 1
    getattr(ax, f"set_{axis}ticks")(
        range(0, len(labels), step), labels[::step], fontsize=min(SMALL, pitch * step), parse_math=False
    )
    ax.tick_params(axis, length=2 * (step > 1), labelrotation=90 * (axis == "x"))


def legend(ax: Axes, entries: Mapping[str, Artist]) -> None:
    """Put a legend to the right of the axes, where it hides nothing."""
    if entries:
        box = ax.legend(
            entries.values(),
            [""] * len(entries),
            loc="upper left",
            bbox_to_anchor=(1, 1),
            fontsize=SMALL,
            frameon=False,
        )
        for text, name in zip(box.get_texts(), entries, strict=True):
            text.set(text=name, parse_math=False)  # set late, as Matplotlib drops labels that start with "_"


def colour_bar(ax: Axes, colours: ScalarMappable, label: str, *, clipped: bool = False) -> None:
    """Put a short colour bar at the lower right of the axes, below any legend."""
    place = ax.inset_axes((8, 0, 9, min(0.7 * room(ax)[1], 110)), transform=points_from(ax, 1, 0))
    bar = ax.figure.colorbar(colours, cax=place, format="%g", extend="both" if clipped else "neither")
    bar.set_label(label, fontsize=SMALL)
    bar.ax.tick_params(labelsize=SMALL)


def strip(ax: Axes, height: float) -> Axes:
    """Add a strip of this height in points above the axes, with the same x."""
    from matplotlib.transforms import blended_transform_factory

    above = blended_transform_factory(ax.transAxes, points_from(ax, 0, 1))
    return canvas(
        ax.inset_axes((0, 8, 1, min(height, room(ax)[1] / 3)), transform=above, xlim=ax.get_xlim(), xticks=[])
    )


def draw_training(ax: Axes, name: str, converged: bool, unit: str, traces: Mapping[str, ArrayLike]) -> None:
    """Draw two traces: an objective on the left axis and a count on the right."""
    (objective, values), (counted, counts) = traces.items()
    ax.plot(values, color=NEUTRAL, marker=".", markersize=3)
    ax.locator_params("x", integer=True)
    describe(ax, f"{name} training: {'converged' if converged else 'not converged'}", unit, objective)
    right = canvas(ax.twinx())
    right.plot(counts, color=DOWN, linestyle="--")
    describe(right, y=counted)
    right.set_ylim(0, 1.1 * right.get_ylim()[1])
    right.spines["right"].set(visible=True, color=DOWN)
    right.tick_params(colors=DOWN)
    right.yaxis.label.set_color(DOWN)


def say(ax: Axes, message: str) -> None:
    """Stand in for a plot that has nothing to draw."""
    ax.set_axis_off()
    ax.text(0.5, 0.5, message, ha="center", va="center", fontsize=NORMAL, transform=ax.transAxes, parse_math=False)


def count(shown: int, total: int, noun: str) -> str:
    """Say how much of a result a plot holds.

    >>> count(1, 1, "pair"), count(40, 1200, "pair")
    ('1 pair', '40 of 1,200 pairs')
    """
    return (f"{shown:,} of " if shown < total else "") + f"{total:,} {noun}" + ("" if total == 1 else "s")


def require_positive(**limits: int) -> None:
    """Refuse a limit that leaves nothing to draw."""
    for name, value in limits.items():
        if value < 1:
            raise ValueError(f"{name} must be at least 1; found {value}.")
