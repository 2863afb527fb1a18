"""Labels in any other style: names are found among the words, and the rest is the library's bookkeeping.

In ``p_sgELF1_2`` or ``7446_RPL3_P1P2_ENSG00000100316``, what surrounds a measured gene is learned as a frame,
which then gives the names of unmeasured targets too.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable, Collection

    Lookup = Callable[[str, bool], tuple[str, ...] | None]

# A word also ends at a change of case, as in sgSTAT1 and STAT1sg2, and before KO and the like.
WORD = re.compile(r"\(mod\)|[a-z]+(?=[A-Z])|[^\W_]+?(?=((?<=[A-Z\d])[a-z]+\d*|KO|KD|OE)?(?![^\W_]))")
BOOKKEEPING = re.compile(
    r"(?i:ko|kd|oe|np|crispr[ia]?|sg|sh|si|g|(sg|sh|si|g|cr)?rna|guides?|rep|pool|only|cells?)\d*"
    r"|[ACGT]{8,}|.*\d{5}.*|\d.*|.{1,2}"
)
SYMBOL = re.compile(r"[A-Z][A-Za-z0-9]{2,}")
RELATIVE = re.compile(r"(-(AS|IT|OT|DT|ps)\d*|os\d*|orf\d+)(?![A-Za-z])")  # STAT4-AS1 and C9orf72 are other genes
MAX_WORDS = 6  # in one name, as in ONE_NON-GENE_SITE_177


@dataclass(frozen=True)
class _Name:
    start: int
    end: int
    targets: tuple[str, ...]  # none for a control


def read_words(labels: Collection[str], lookup: Lookup, n_labels: int) -> dict[str, tuple[str, ...]]:
    """Read those of ``labels`` that hold a known name, or that fit the frame of one that does.

    ``lookup(text, any_case)`` gives the targets that a name stands for. ``n_labels`` is the size of the screen.
    """
    found = {label: _names(label, lookup, False) or _names(label, lookup, True) for label in labels}
    beside = defaultdict(list)
    for label, names in found.items():
        for word in _other_words(label, names) if any(name.targets for name in names) else ():
            beside[_shape(word)].append(frozenset(name.targets for name in names))
    common = {shape for shape, seen in beside.items() if len(seen) >= n_labels / 4 and len(set(seen)) > 1}

    readings, frames = {}, Counter[str]()
    for label, names in found.items():
        names = [name for name in names if not _is_part_of_a_name(label, name, common)]
        rest = [w for w in _other_words(label, names) if _shape(w) not in common and not BOOKKEEPING.fullmatch(w)]
        genes = [name for name in names if name.targets]
        if genes:
            # A stray word that is spelled like a symbol may be a second target, which is not measured.
            readings[label] = (*(gene for name in genes for gene in name.targets), *filter(SYMBOL.fullmatch, rest))
            if not any(map(SYMBOL.fullmatch, rest)):
                frames[f"{_shape(label[: genes[0].start])}([^_ ]+){_shape(label[genes[0].end :])}"] += 1
        elif names and not any(word.isalpha() or SYMBOL.fullmatch(word) for word in rest):
            readings[label] = ()
    # The longest frame leaves the least bookkeeping in a name.
    patterns = [re.compile(frame) for frame in sorted(dict(frames.most_common(100)), key=lambda f: (-len(f), f))]
    for label in set(labels) - set(readings):
        if match := next(filter(None, (pattern.fullmatch(label) for pattern in patterns)), None):
            known = lookup(match[1], True)
            readings[label] = (match[1],) if known is None else known
        elif found[label] and not any(name.targets for name in found[label]):
            fields = re.split(r"[\s_]+", _blanked(label, found[label]))
            if others := tuple(filter(SYMBOL.match, fields)):
                readings[label] = others  # an unmeasured target, paired with a control guide
    return readings


def _names(label: str, lookup: Lookup, any_case: bool) -> list[_Name]:
    """Take the longest known name at each word, from the left. A lone letter or number is never a name here."""
    words, names, at = [word.span() for word in WORD.finditer(label)], [], 0
    for position, (start, _) in enumerate(words):
        for _, end in reversed(words[position : position + MAX_WORDS] if start >= at else []):
            text = label[start:end]
            if len(text) > 1 and not text.isdigit() and (targets := lookup(text, any_case)) is not None:
                names.append(_Name(start, end, targets))
                at = end
                break
    return names


def _blanked(label: str, names: list[_Name]) -> str:
    return "".join(" " if any(n.start <= at < n.end for n in names) else letter for at, letter in enumerate(label))


def _other_words(label: str, names: list[_Name]) -> list[str]:
    return re.findall(r"[^\W_]+", _blanked(label, names))


def _is_part_of_a_name(label: str, name: _Name, common: set[str]) -> bool:
    """Say whether this is only a piece of an unmeasured gene's name, as ``TF`` is of ``MT-TF``."""
    if RELATIVE.match(label, name.end):
        return True
    joined = re.findall(r"([A-Z][A-Z\d]+)-$", label[: name.start]) + re.findall(r"^-([A-Z][A-Z\d]+)", label[name.end :])
    return any(_shape(word) not in common and word not in {"KO", "KD", "OE", "NP", "CRISPR"} for word in joined)


def _shape(text: str) -> str:
    """Give a pattern for this text with any numbers and guide sequences."""
    parts = re.split(r"(\d+|[ACGT]{8,})", text)
    return "".join(
        re.escape(part) if at % 2 == 0 else r"\d+" if part.isdigit() else "[ACGT]+" for at, part in enumerate(parts)
    )
