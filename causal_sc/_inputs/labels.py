"""A column of perturbation labels as groups of cells with their targets."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from . import label_checks
from .features import is_gene
from .grammar import Grammar
from .names import GeneNames
from .slots import as_text, column, examples

if TYPE_CHECKING:
    from collections.abc import Mapping

    from anndata import AnnData
    from numpy.typing import NDArray

logger = logging.getLogger("causal_sc")


@dataclass(frozen=True)
class Labels:
    """``group`` is -1 for an unassigned cell and 0 for a control; otherwise it indexes ``names`` and ``targets``."""

    group: NDArray[np.intp]
    names: list[str]
    targets: list[tuple[str, ...]]
    report: dict[str, Any]


def read_labels(
    adata: AnnData,
    key: str,
    *,
    control: str | Iterable[str] | None = None,
    gene_symbols: str | None = None,
    targets: Mapping[str, str | Iterable[str]] | None = None,
) -> Labels:
    """Group the cells by what was perturbed.

    ``control`` names controls beside the usual spellings. ``targets`` maps a label to its genes; a label
    mapped to nothing stays a perturbation with no measured target, and one mapped to ``"unassigned"`` is left out.
    """
    cells = as_text(column(adata, "obs", key, "perturbation_key"))
    labels = cells.categories.tolist()
    measured = is_gene(adata)
    symbols = None if gene_symbols is None else column(adata, "var", gene_symbols, "gene_symbols")[measured]
    genes = GeneNames(adata.var_names[measured], symbols)
    fixed = _mapped(targets, genes, labels) | dict.fromkeys((name.casefold() for name in _listed(control)), ())
    grammar = Grammar(genes, labels, fixed)
    readings = [grammar.read(label) for label in labels]
    read = dict(zip(labels, readings, strict=True))
    label_checks.check_controls(key, read, _listed(control), fixed)

    groups = [(), *sorted({reading for reading in readings if reading}, key="+".join)]
    named = sorted({target for group in groups for target in group})
    if not any(target in genes for target in named):
        problem = (
            "No label names a measured gene" if named else "There are no perturbed cells, only controls or unassigned"
        )
        raise ValueError(
            f"{problem} in adata.obs[{key!r}]. Labels: {examples(labels)}. Genes: {examples(genes.genes)}. "
            "Check perturbation_key; pass gene_symbols= if var_names are identifiers, or targets={label: genes}."
        )
    by_rule = {label: reading for label, reading in read.items() if label.casefold() not in fixed}
    label_checks.check_one_direction(key, by_rule)
    if targets is None:
        label_checks.check_unmeasured(key, by_rule, genes)
    if gene_symbols is None:
        label_checks.check_symbols(adata, named, genes)
    index = {None: -1} | {reading: position for position, reading in enumerate(groups)}
    group = np.array([index[reading] for reading in readings], np.intp)[cells.codes]
    sizes = np.bincount(group + 1, minlength=len(groups) + 1)
    has_gene = np.array([any(target in genes for target in reading) for reading in groups])
    report = {
        "n_perturbations": len(groups) - 1,
        "n_perturbed_cells": int(sizes[2:].sum()),
        "n_control_cells": int(sizes[1]),
        "n_unassigned_cells": int(sizes[0]),
        "n_cells_with_unmeasured_target": int(sizes[2:][~has_gene[1:]].sum()),
        "control_labels": np.array([a for a, b in zip(labels, readings, strict=True) if b == ()], dtype=object),
        "unmeasured_targets": np.array([target for target in named if target not in genes], dtype=object),
    }
    logger.info(
        "%(n_perturbations)d perturbations in %(n_perturbed_cells)d cells (%(n_cells_with_unmeasured_target)d with no "
        "measured target), %(n_control_cells)d control cells, %(n_unassigned_cells)d unassigned cells left out.",
        report,
    )
    return Labels(group, ["control", *map("+".join, groups[1:])], groups, report)


def parse_perturbations(
    labels: str | Iterable[str],
    genes: Iterable[str],
    *,
    symbols: Iterable[str] | None = None,
    others: Iterable[str] = (),
) -> list[tuple[str, ...]]:
    """Read labels whose targets must all be among ``genes`` or the unmeasured targets ``others``.

    >>> parse_perturbations(["jak2 + HLA-A", "JAK2g1", "ctrl"], ["HLA-A", "JAK2"])
    [('HLA-A', 'JAK2'), ('JAK2',), ()]
    """
    genes, others = list(genes), list(others)
    known = GeneNames([*genes, *others], None if symbols is None else [*symbols, *others])
    grammar, readings = Grammar(known, ()), []
    for label in _listed(labels):
        reading = grammar.read(label)
        if unknown := [label] if reading is None else [target for target in reading if target not in known]:
            raise ValueError(
                f"Perturbation {label!r}: {examples(unknown)} is not in the model, whose genes are {examples(genes)}."
            )
        readings.append(reading or ())
    return readings


def _listed(values: Any) -> list[str]:
    if values is None:
        return []
    several = isinstance(values, Iterable) and not isinstance(values, str)
    return list(as_text(pd.Series(list(values) if several else [values], dtype=object)))


def _mapped(
    targets: Mapping[str, Any] | None, genes: GeneNames, labels: list[str]
) -> dict[str, tuple[str, ...] | None]:
    if targets is None:
        return {}
    if not hasattr(targets, "items"):
        raise TypeError(f"targets maps each label to its genes, as in {{'drug': ['A', 'B']}}; found {targets!r:.60}.")
    grammar, fixed = Grammar(genes, ()), dict[str, tuple[str, ...] | None]()
    for key, value in targets.items():
        label = _listed(key)[0]
        readings = [reading for name in _listed(value) if (reading := grammar.read(name)) is not None]
        merged = tuple(sorted({target for reading in readings for target in reading})) if readings else (label,)
        meaning = None if [name.casefold() for name in _listed(value)] == ["unassigned"] else merged
        if fixed.setdefault(label.casefold(), meaning) != meaning:
            raise ValueError(f"targets gives {label!r} twice, with different genes. List all its genes in one entry.")
    label_checks.check_spelling(fixed, genes, labels)
    spelled = "\n".join(labels).casefold()
    declared = {name.casefold() for label, names in fixed.items() for name in names or () if name.casefold() != label}
    if unused := [name for name in fixed if name not in spelled and name not in declared]:
        if len(unused) == len(fixed):
            raise ValueError(f"targets maps {examples(fixed)}, but the labels are {examples(labels)}.")
        logger.warning("targets maps %d labels that no cell has: %s.", len(unused), examples(unused))
    return fixed
