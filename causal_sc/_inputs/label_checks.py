"""Readings of perturbation labels that are too doubtful to use. Each is refused with a remedy."""

from __future__ import annotations

import difflib
import re
from collections import defaultdict
from typing import TYPE_CHECKING

from .grammar import CONTROL, GUIDE, JOINED
from .slots import column, examples

if TYPE_CHECKING:
    from collections.abc import Collection, Mapping

    from anndata import AnnData

    from .names import GeneNames

    Readings = Mapping[str, tuple[str, ...] | None]

NEITHER = {"negative", "none"}  # some screens call their controls so, and others the cells without a guide
SEVERAL = {"doublet", "multiple", "multiplet"}  # beside these, they come from a tool that calls guides
RAISED = re.compile(r"(?<![a-z])(oe|crispra)(?![a-z])", re.IGNORECASE)
LOWERED = re.compile(r"(?<![a-z])(ko|kd|crispri)(?![a-z])", re.IGNORECASE)
NOT_A_GENE = re.compile(r".*[_ :()].*|\d+|.*\d{5}.*|(?i:guide|(sg|g)(rna)?)[-.]?\d*")


def check_controls(key: str, readings: Readings, given: list[str], fixed: Readings) -> None:
    """Refuse a named control that no cell has and, in a screen without controls, a label that may be one."""
    controls = [label for label, reading in readings.items() if reading == ()]
    spelled = {word.casefold() for label in controls for word in [label, *JOINED.split(label), GUIDE.sub(r"\1", label)]}
    spelled |= {word.casefold() for label in controls for word in re.split(r"[\W_]+", label)}
    if absent := [name for name in given if name.casefold() not in spelled]:
        raise ValueError(
            f"control: no cell has {examples(absent)} in adata.obs[{key!r}]; found {examples(readings, 10)}."
        )
    for label in [] if controls else [label for label in readings if label.casefold() not in fixed]:
        if CONTROL.fullmatch(label):
            raise ValueError(
                f"{label!r} is both a gene and a name for controls. Pass control={label!r}, or "
                f"targets={{{label!r}: {label!r}}} if that gene was perturbed."
            )
        if label.casefold() in NEITHER and not SEVERAL & set(map(str.casefold, readings)):
            raise ValueError(
                f"adata.obs[{key!r}] has no controls, unless {label!r} marks them. If it does, pass control={label!r}. "
                f"If those cells had no guide called, pass targets={{{label!r}: 'unassigned'}}."
            )


def check_one_direction(key: str, readings: Readings) -> None:
    """Refuse to pool the cells in which a gene was raised with those in which it was lowered."""
    labels = defaultdict(list)
    for label, reading in readings.items():
        labels[reading].append(label)
    for reading, pooled in labels.items():
        up = [label for label in pooled if RAISED.search(label) and not LOWERED.search(label)]
        down = [label for label in pooled if LOWERED.search(label) and not RAISED.search(label)]
        if reading and up and down:
            raise ValueError(
                f"{up[0]!r} and {down[0]!r} in adata.obs[{key!r}] push one target in opposite directions, and a "
                "target has one strength. Fit the cells of each direction separately, both with the controls."
            )


def check_unmeasured(key: str, readings: Readings, genes: GeneNames) -> None:
    """Refuse a screen in which most labels would pass as unmeasured targets only because they were not understood."""
    perturbed = {label: reading for label, reading in readings.items() if reading}
    styles = {re.sub(r"\d", "0", gene) for gene in genes.genes}

    def is_unread(name: str) -> bool:
        if name in genes:
            return False
        if NOT_A_GENE.fullmatch(name):
            return re.sub(r"\d", "0", name) not in styles
        # A longer number, or one more letter, makes a paralogue: STAT1 and STAT10, RPL7 and RPL7A.
        pieces = ((a, b) for a in range(len(name)) for b in range(a + 4, len(name) + 1) if b - a < len(name) - 1)
        return any(genes.matches(name[a:b]) and not name[b : b + 1].isdigit() for a, b in pieces)

    unread = [label for label, reading in perturbed.items() if all(map(is_unread, reading))]
    if len(unread) > max(len(perturbed) / 2, 2):
        raise ValueError(
            f"{len(unread)} of {len(perturbed)} labels in adata.obs[{key!r}] cannot be read as genes: "
            f"{examples(unread)}. Genes: {examples(genes.genes)}. Use a column of target genes, or pass "
            "targets={label: genes}, with [] for a label that has no measured target."
        )


def check_symbols(adata: AnnData, named: Collection[str], genes: GeneNames) -> None:
    """Refuse to call most targets unmeasured when a column of ``var`` has their names."""
    unmeasured = {name.casefold() for name in named if name not in genes}
    for name in adata.var.columns if len(unmeasured) > len(named) / 2 else ():
        values = column(adata, "var", name, "gene_symbols")
        found = unmeasured & set(values[~values.duplicated(keep=False)].astype(str).str.casefold())
        if len(found) > len(named) - len(unmeasured):
            raise ValueError(
                f"{len(found)} targets are not among var_names, but are in adata.var[{name!r}]. "
                f"Pass gene_symbols={name!r}."
            )


def check_spelling(fixed: Readings, genes: GeneNames, labels: Collection[str]) -> None:
    """Refuse a gene of ``targets`` that is not measured and is spelled almost like one that is."""
    confirmed = set(fixed) | set(map(str.casefold, labels))
    named = {name for names in fixed.values() for name in names or () if name not in genes}
    for name in sorted(name for name in named if name.casefold() not in confirmed):
        if close := difflib.get_close_matches(name.casefold(), genes.spellings, 3, cutoff=0.7):
            meant = examples(genes.matches(spelling)[0] for spelling in close)
            raise ValueError(
                f"targets: {name!r} is not a measured gene. Did you mean {meant}? "
                f"If it is right, and was not measured, add the entry {name!r}: [] to targets."
            )
