"""What the user knows: candidate sources and targets, receptors of ligands, and sets of targets."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from causal_sc._stats.candidates import Candidates

from .names import GeneNames
from .prior import as_table, positions_in, read_pairs
from .slots import as_text, examples

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from numpy.typing import NDArray

logger = logging.getLogger("causal_sc")


@dataclass(frozen=True)
class Knowledge:
    """The ``candidates``, and what the tables add to them.

    ``receptors`` has a row for each ``ligand`` (a position) and ``receptor`` (a name), with its measured ``subunits``.
    A row of ``target_sets`` weighs a source's targets. ``n_absent`` counts the names that are no modelled gene.
    """

    candidates: Candidates
    receptors: pd.DataFrame | None
    target_sets: sparse.csr_array | None
    n_absent: int


def listed(names: str | Iterable[str] | None) -> list[str]:
    """Read one name or several as text."""
    values = [names] if isinstance(names, str) else list(() if names is None else names)
    return list(as_text(pd.Series(values, dtype=object)))


def read_knowledge(
    genes: Iterable[str],
    cell_types: Sequence[str],
    sources: Sequence[str] | None,
    targets: Sequence[str] | None,
    prior: Any,
) -> Knowledge:
    """Narrow the pairs to those that ``sources``, ``targets`` and ``prior`` all allow. Absent genes are skipped.

    Cell types are sources unless the sources are narrowed; then only those that ``sources`` names are.
    """
    known, absent = GeneNames(genes), set[str]()
    everything = np.arange(len(known.genes))

    def found(names: Sequence[str] | None, argument: str, others: Sequence[str] = ()) -> NDArray[np.intp]:
        if names is None:
            return everything
        meanings = positions_in(known, names)
        absent.update(name for name, at in meanings.items() if not at and name not in others)
        if not any(meanings.values()) and not set(names) & set(others):
            raise ValueError(
                f"{argument} names no modelled gene: {examples(names)}. The genes are {examples(known.genes)}."
            )
        return np.unique(np.array([position for at in meanings.values() for position in at], np.intp))

    as_source, as_target = found(sources, "sources", cell_types), found(targets, "targets")
    types = (
        np.arange(len(cell_types))
        if sources is None and prior is None
        else np.flatnonzero(np.isin(cell_types, sources or []))
    )
    allowed, receptors, sets = None, None, None
    for table in _tables(prior):
        if "ligand" in table and "receptor" in table:
            receptors = _receptors(table, known, absent)
            as_source = np.intersect1d(as_source, receptors["ligand"].to_numpy(np.intp))
        elif "source" not in table:
            raise ValueError(
                "prior needs the columns 'source' and 'target', or 'ligand' and 'receptor'; "
                f"found {examples(table.columns, 10)}."
            )
        else:
            pairs, unknown = read_pairs(table, known)
            absent.update(unknown)
            as_source = np.intersect1d(as_source, pairs["source"])
            sets = _weights(pairs, len(everything)) if "target" in pairs else sets
    if sets is not None:
        sets = sparse.csr_array(sets * np.isin(everything, as_source)[:, None] * np.isin(everything, as_target))
        sets.eliminate_zeros()
        allowed = sets != 0
        as_source, as_target = (np.unique(side).astype(np.intp) for side in allowed.nonzero())
    candidates = Candidates(as_source, as_target, allowed, types)
    if not candidates.n_pairs and not len(types) * len(as_target):
        raise ValueError(
            f"sources, targets and prior leave no pair among the modelled genes, {examples(known.genes)}. "
            f"Names that are not among them: {examples(sorted(absent))}."
        )
    if absent:
        logger.info("Skipped %d names that are not modelled genes: %s.", len(absent), examples(sorted(absent)))
    return Knowledge(candidates, receptors, sets, len(absent))


def _tables(prior: Any) -> list[pd.DataFrame]:
    several = isinstance(prior, list | tuple) and len(prior) and all(isinstance(part, pd.DataFrame) for part in prior)
    tables = [] if prior is None else [as_table(part) for part in (prior if several else [prior])]
    # In LIANA's results, source and target are cell types, and the genes are under these names.
    liana = {"ligand_complex": "ligand", "receptor_complex": "receptor"}
    return [table[list(liana)].rename(columns=liana) if set(liana) <= set(table) else table for table in tables]


def _weights(pairs: pd.DataFrame, size: int) -> sparse.csr_array:
    pairs = pairs[pairs["source"] != pairs["target"]].drop_duplicates(["source", "target"])
    return sparse.csr_array((pairs["weight"], (pairs["source"], pairs["target"])), (size, size), np.float32)


def _receptors(table: pd.DataFrame, known: GeneNames, absent: set[str]) -> pd.DataFrame:
    """Split complexes at ``_``. Each subunit of a ligand is a source."""
    table = table[["ligand", "receptor"]].dropna()
    table = pd.DataFrame({side: as_text(table[side]) for side in table}, dtype=object).drop_duplicates()
    parts = {name: [name] if known.matches(name) else name.split("_") for name in pd.unique(table.to_numpy().ravel())}
    meanings = positions_in(known, {part for names in parts.values() for part in names})
    absent.update(name for name, at in meanings.items() if not at)
    genes = {name: [at for part in names for at in meanings[part]] for name, names in parts.items()}
    table = table.assign(ligand=table["ligand"].map(genes), subunits=table["receptor"].map(genes))
    return table.explode("ligand").dropna().reset_index(drop=True)
