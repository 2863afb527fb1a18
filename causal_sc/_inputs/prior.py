"""Prior knowledge as a mask of the edges that may exist."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .names import GeneNames
from .slots import as_text, examples

if TYPE_CHECKING:
    from collections.abc import Iterable

    from numpy.typing import NDArray

logger = logging.getLogger("causal_sc")


def read_prior(
    prior: pd.DataFrame | Iterable[str] | str,
    genes: Iterable[str],
    *,
    symbols: Iterable[str] | None = None,
    sources: NDArray[np.intp] | None = None,
) -> NDArray[np.bool_]:
    """Mark the allowed edges, row acting on column. The rows are the genes at ``sources``, by default all.

    ``prior`` is a table with ``source`` and ``target`` columns, or the regulators alone, each of which may then
    act on any gene. Names that are not among ``genes`` are passed over, since priors span the genome.

    >>> read_prior(["a"], ["A", "B"]).tolist()
    [[False, True], [False, False]]
    """
    known = GeneNames(genes, symbols)
    table = as_table(prior)
    ends, unknown = read_pairs(table, known)
    sources = np.arange(len(known.genes)) if sources is None else sources
    ends["source"] = pd.Index(sources).get_indexer(ends["source"])
    allowed = np.zeros((len(sources), len(known.genes)), bool)
    allowed[tuple(ends[ends["source"] >= 0].drop(columns="weight").to_numpy(np.intp).T)] = True
    allowed[np.arange(len(sources)), sources] = False
    if not allowed.any():
        raise ValueError(
            f"prior allows no edge among the modelled genes. It names {examples(table['source'])}; "
            f"the genes are {examples(known.genes)}."
        )
    if unknown:
        logger.warning("%d names in the prior are not modelled genes: %s.", len(unknown), examples(unknown))
    return allowed


def positions_in(known: GeneNames, names: Iterable[str]) -> dict[str, list[int]]:
    """Give the positions of the genes that each name could mean."""
    position = {gene: at for at, gene in enumerate(known.genes)}
    return {name: [position[gene] for gene in known.matches(name)] for name in names}


def read_pairs(table: pd.DataFrame, known: GeneNames) -> tuple[pd.DataFrame, list[str]]:
    """Give the rows of known genes as positions, with a ``weight`` that is 1 by default. Also give the other names."""
    if "source" not in table or ("target" not in table and table.shape[1] > 1):
        raise ValueError(f"prior needs the columns 'source' and 'target'; found {examples(table.columns, 10)}.")
    sides = [side for side in ("source", "target") if side in table]
    ends = pd.DataFrame({side: as_text(table[side]) for side in sides}, dtype=object)
    meanings = positions_in(known, pd.unique(ends.to_numpy().ravel()))
    given = table["weight"].replace("", np.nan) if "weight" in table else pd.Series(1.0, table.index)
    ends["weight"] = (weight := pd.to_numeric(given, errors="coerce").astype(float)).fillna(1).to_numpy()
    if (wrong := given.notna() & ~np.isfinite(weight)).any():
        raise ValueError(f"prior: the column 'weight' must hold numbers; found {examples(given[wrong])}.")
    for side in sides:
        ends = ends.assign(**{side: ends[side].map(meanings)}).explode(side).dropna()
    return ends.astype(dict.fromkeys(sides, np.intp)), [name for name, found in meanings.items() if not found]


def as_table(prior: Any) -> pd.DataFrame:
    """Read a table, a mapping from sources to targets, a list of pairs or a list of sources."""
    if isinstance(prior, pd.DataFrame):
        return prior.rename(columns=lambda name: str(name).strip().casefold())
    if isinstance(prior, dict):
        return pd.DataFrame({"source": list(prior), "target": list(prior.values())}).explode("target")
    table = pd.DataFrame([prior] if isinstance(prior, str) else list(prior))
    return table.set_axis(["source", "target", *table.columns[2:]][: table.shape[1]], axis=1)
