"""What one perturbation label means: genes, guides, combinations, controls and the unassigned."""

from __future__ import annotations

import re
from collections import Counter
from typing import TYPE_CHECKING

from .tokens import read_words

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    from .names import GeneNames

UNASSIGNED = {
    "", "*", "-", "<na>", "ambiguous", "doublet", "multiple", "multiplet", "n/a", "na", "nan", "negative", "no_guide",
    "none", "null", "unassigned", "unknown",
}  # fmt: skip
CONTROL = re.compile(
    r"""(sg|g|mouse|human)?[-_ ]?(
        control s? | ctrl | ntc? | non[-_ .]?target(ing|ed)? | no[-_ ]?target | neg(ative)?[-_ .]?(ctrl|control)
        | no[-_ ]site | one[-_ ]non[-_ ]gene[-_ ]site | scrambled? | safe[-_ ]?(harbou?r|targeting) | intergenic
        | unperturbed | untreated | wild[-_ ]?type | wt$ | dmso | vehicle | neg(ative(?=.))? | (gal4-)?\d+\(mod\)
    )([-_ ]?(control|ctrl))?([-_ .]?(sgrna|grna|guide|sg|g)?[-_ ]?\d+)*""",
    re.IGNORECASE | re.VERBOSE,
)
GUIDE = re.compile(r"(?P<stem>.+?)(?P<style>[-_. ](?:sgrna|grna|guide|sg|g)?[-_]?|sg|g)\d+", re.IGNORECASE)
DECORATION = re.compile(r"^sg[-_]?|(?i:[-_ ](?:ko|kd|np|oe|crispr[ia]))$")
JOINED = re.compile(r"[,|;]|(?<!_)\+|\+(?!_)")  # never part of a gene's name; _+_ is a strand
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
        Readings that the user gave, by case-folded label, with None for unassigned. They come before all rules.
    """

    def __init__(
        self, genes: GeneNames, labels: Iterable[str], fixed: Mapping[str, tuple[str, ...] | None] | None = None
    ) -> None:
        self._genes = genes
        self._fixed = {label: targets for label, targets in (fixed or {}).items() if targets is not None}
        self._unassigned = UNASSIGNED | set(fixed or ()) - set(self._fixed)
        self._unmeasured: dict[str, str] = {}
        parts = {part.strip() for label in labels for part in JOINED.split(label)}
        parts = {part for part in parts if part.casefold() not in self._unassigned and not CONTROL.fullmatch(part)}
        self._style = self._guide_style(parts)
        # Unmeasured targets are learned from the labels of single targets, and then recognised in combinations.
        unknown = {part for part in parts if self._single(part) is None}
        worded = read_words({p for p in unknown if self._plain(p) is None}, self._lookup, len(parts))
        stems = {self._stem(part) for part in unknown - set(worded)}
        stems |= {names[0] for names in worded.values() if len(names) == 1 and names[0] not in genes}
        self._spelling = {stem.casefold(): stem for stem in sorted(stems, reverse=True)}
        self._unmeasured = {key: stem for key, stem in self._spelling.items() if not MAYBE_JOINED.search(stem)}
        self._worded = {part: names for part, names in worded.items() if self._plain(part) is None}

    def read(self, label: str) -> tuple[str, ...] | None:
        """Give the label's targets, or None if the cell is unassigned."""
        found: list[tuple[str, ...]] = []
        label = label.strip()
        if label.casefold() in self._unassigned - UNASSIGNED:
            return None
        whole = label.casefold() in self._fixed or self._genes.matches(label)
        for part in [label] if whole else map(str.strip, JOINED.split(label)):
            if part.casefold() in UNASSIGNED and part.casefold() not in self._fixed and part not in self._genes:
                continue
            targets = self._plain(part)
            if targets is None:
                names = self._worded.get(part, (self._stem(part),))
                targets = tuple(n if n in self._genes else self._spelling.get(n.casefold(), n) for n in names)
            found.append(targets)
        return tuple(sorted({target for targets in found for target in targets})) if found else None

    def _plain(self, text: str) -> tuple[str, ...] | None:
        """Read a label that consists of known names and their guides, and nothing else."""
        targets = self._single(text)
        return self._combination(MAYBE_JOINED.split(text)) if targets is None else targets

    def _lookup(self, text: str, any_case: bool) -> tuple[str, ...] | None:
        exact = CONTROL.fullmatch(text) or text.casefold() in self._fixed or self._genes.matches(text, any_case=False)
        return self._name(text) if exact or any_case else None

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
