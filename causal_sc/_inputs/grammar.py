"""What one perturbation label means: genes, guides, combinations, controls and the unassigned."""

from __future__ import annotations

import re
from collections import Counter
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    from .names import GeneNames

UNASSIGNED = {
    "", "*", "-", "<na>", "ambiguous", "doublet", "multiple", "multiplet", "n/a", "na", "nan", "negative", "no_guide",
    "none", "null", "unassigned", "unknown",
}  # fmt: skip
CONTROL = re.compile(
    r"""(sg|g)?[-_ ]?(
        control s? | ctrl | ntc? | non[-_ .]?target(ing|ed)? | no[-_ ]?target | neg(ative)?[-_ .]?(ctrl|control)
        | no[-_ ]site | one[-_ ]non[-_ ]gene[-_ ]site | scrambled? | safe[-_ ]?(harbou?r|targeting) | intergenic
        | unperturbed | untreated | wild[-_ ]?type | wt$ | dmso | vehicle
    )([-_ ]?(control|ctrl))?([-_ .]?(sgrna|grna|guide|sg|g)?[-_ ]?\d+)*""",
    re.IGNORECASE | re.VERBOSE,
)
GUIDE = re.compile(r"(?P<stem>.+?)(?P<style>[-_. ](?:sgrna|grna|guide|sg|g)?[-_]?|sg|g)\d+", re.IGNORECASE)
DECORATION = re.compile(r"^sg[-_]?|(?i:[-_ ](?:ko|kd|oe|crispr[ia]))$")
JOINED = re.compile(r"[+,|;]")  # never part of a gene's name
MAYBE_JOINED = re.compile(r"([_/&\s]+)")


class Grammar:
    """Reads the labels of one screen. A reading is a sorted tuple of targets, empty for a control.

    Parameters
    ----------
    genes
        The measured genes.
    labels
        All distinct labels. They show how this screen spells guides, and which unmeasured targets it has.
    fixed
        Readings that the user gave, by case-folded label. They come before all rules.
    """

    def __init__(
        self, genes: GeneNames, labels: Iterable[str], fixed: Mapping[str, tuple[str, ...]] | None = None
    ) -> None:
        self._genes, self._fixed = genes, fixed or {}
        self._unmeasured: dict[str, str] = {}
        parts = {part.strip() for label in labels for part in JOINED.split(label)}
        parts = {part for part in parts if part.casefold() not in UNASSIGNED and not CONTROL.fullmatch(part)}
        self._style = self._guide_style(parts)
        stems = sorted({self._stem(part) for part in parts if self._single(part) is None}, reverse=True)
        self._unmeasured = {stem.casefold(): stem for stem in stems if not MAYBE_JOINED.search(stem)}
        self._spelling = {stem.casefold(): stem for stem in stems}

    def read(self, label: str) -> tuple[str, ...] | None:
        """Give the label's targets, or None if the cell is unassigned."""
        found: list[tuple[str, ...]] = []
        label = label.strip()
        whole = label.casefold() in self._fixed or self._genes.matches(label)
        for part in [label] if whole else map(str.strip, JOINED.split(label)):
            if part.casefold() in UNASSIGNED and part.casefold() not in self._fixed and part not in self._genes:
                continue
            targets = self._single(part)
            if targets is None:
                targets = self._combination(MAYBE_JOINED.split(part))
            if targets is None:
                stem = self._stem(part)
                targets = (self._spelling.get(stem.casefold(), stem),)
            found.append(targets)
        return tuple(sorted({target for targets in found for target in targets})) if found else None

    def _guide_style(self, parts: set[str]) -> str | None:
        """Find the guide suffix that most labels carry, such as ``-`` in ``ACE2-1``, if a measured gene bears it."""
        guides = [guide for part in parts if not self._genes.matches(part) and (guide := GUIDE.fullmatch(part))]
        proven = {guide["style"].casefold() for guide in guides if self._genes.matches(guide["stem"])}
        for style, count in Counter(guide["style"].casefold() for guide in guides).most_common(1):
            if style in proven and count > max(len(parts) / 2, 1):
                return style
        return None

    def _stem(self, text: str) -> str:
        """Strip an unmeasured target's guide, unless it may be part of the name, as in ``NKX2-5`` or ``Atg5``."""
        guide = GUIDE.fullmatch(text)
        if guide and (
            guide["style"].casefold() == self._style or guide["style"].casefold() not in {"-", ".", "g", "sg"}
        ):
            text = guide["stem"]
        return DECORATION.sub("", text) or text

    def _name(self, text: str) -> tuple[str, ...] | None:
        if text.casefold() in self._fixed:
            return self._fixed[text.casefold()]
        # CTRL is a human gene, so "ctrl" must be tried as a control before letter case is ignored.
        if gene := self._genes.find(text, any_case=not CONTROL.fullmatch(text)):
            return (gene,)
        if CONTROL.fullmatch(text):
            return ()
        return (self._unmeasured[text.casefold()],) if text.casefold() in self._unmeasured else None

    def _single(self, text: str) -> tuple[str, ...] | None:
        """Read one known name, with or without a guide."""
        readings = [text]
        if guide := GUIDE.fullmatch(text):
            # ARG1 and Arg1 are genes in their own right, not guides of AR.
            doubtful = guide["style"][0].isalpha() and (guide["style"].isupper() or guide["stem"][-1].islower())
            if not doubtful or guide["style"].casefold() == self._style:
                readings.append(guide["stem"])
        readings += [bare for reading in readings if (bare := DECORATION.sub("", reading))]
        return next((targets for reading in readings if (targets := self._name(reading)) is not None), None)

    def _combination(self, pieces: Sequence[str]) -> tuple[str, ...] | None:
        """Cut alternating words and separators into known names, preferring long ones."""
        tails: dict[int, tuple[str, ...]] = {len(pieces) + 1: ()}
        for start in range(len(pieces) - 1, -1, -2):
            for end in sorted(tails, reverse=True):
                if (head := self._single("".join(pieces[start : end - 1]))) is not None:
                    tails[start] = head + tails[end]
                    break
        return tails.get(0)
