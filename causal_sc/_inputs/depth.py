"""Finding the sequencing depth that another tool recorded in ``obs``."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .slots import column, examples

if TYPE_CHECKING:
    from anndata import AnnData
    from numpy.typing import NDArray

SCANPY = "total_counts"
FEWEST_MOLECULES = 50  # smaller numbers count something else, such as guides or nuclei
TOTAL = re.compile(r"count|umi|lib(rary)?[ _.]?size|depth|transcripts|molecules|^sum$|^total$", re.IGNORECASE)
OTHER_ASSAY = re.compile(
    r"adt|hto|gdo|guide|grna|crispr|prot|antibod|atac|peak|sct|read|mito|ribo|[_.]mt\b|unspliced"
    r"|genes|gene_count|feature|cell_?count",
    re.IGNORECASE,
)


def recorded_depth(
    adata: AnnData,
    key: str | None,
    cells: NDArray[np.intp],
    own: NDArray[np.float64],
    filled: NDArray[np.bool_],
    *,
    values: str,
) -> tuple[str, NDArray[np.float64]] | None:
    """Give the name and values of the depth column, if there is one. ``own`` is each cell's sum over the genes."""
    counts = values == "counts"
    if key is not None:
        return key, _checked(adata, key, cells, filled)
    if SCANPY in list(adata.obs.columns):
        depth = _checked(adata, SCANPY, cells, filled) if counts else _numbers(adata, SCANPY, cells)
        if _usable(depth[filled]).all() and not (counts and _taken_after_normalising(depth[filled], own[filled])):
            return SCANPY, depth
    columns = {name: _numbers(adata, name, cells) for name in _totals(adata) if name != SCANPY}
    if not counts:  # a fractional total may then be that of the normalised values
        columns = {name: depth for name, depth in columns.items() if _are_molecules(depth)}
    if values == "as given":  # the sum of logs says nothing, and the depth is only a covariate
        return max(columns.items(), key=lambda named: np.median(named[1]), default=None)
    fits = {name: _agreement(depth[filled], own[filled]) for name, depth in columns.items()}
    # A column that merely repeats the matrix's own sum comes last.
    best = max(fits, key=lambda name: (0 < fits[name] < 1 - 1e-6, fits[name]), default=None)
    return (best, columns[best]) if best is not None and fits[best] > 0 else None


def were_counted(adata: AnnData, cells: NDArray[np.intp]) -> bool:
    """Say whether ``obs`` records a number of molecules for each cell."""
    return any(_are_molecules(_numbers(adata, name, cells)) for name in _totals(adata))


def without_other_features(
    depth: NDArray[np.float64], own: NDArray[np.float64], others: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Subtract the counts of guides and antibodies, if the depth then follows the genes more closely."""
    rest, seen = depth - others, own > 0
    return rest if _agreement(rest[seen], own[seen]) > _agreement(depth[seen], own[seen]) else depth


def already_divided(depth: NDArray[np.float64], own: NDArray[np.float64]) -> bool:
    """Tell normalised values from fractional counts, whose sum still grows with the depth."""
    spread = np.cov(np.log(depth), np.log1p(own))
    return bool(spread[0, 1] < 0.5 * spread[0, 0])


def _are_molecules(total: NDArray[np.float64]) -> bool:
    whole = _usable(total).all() and np.array_equal(total, np.rint(total))
    return bool(whole and np.ptp(total) and np.median(total) >= FEWEST_MOLECULES)


def _totals(adata: AnnData) -> list[str]:
    return [name for name in adata.obs.columns if TOTAL.search(str(name)) and not OTHER_ASSAY.search(str(name))]


def _numbers(adata: AnnData, name: str, cells: NDArray[np.intp]) -> NDArray[np.float64]:
    values = column(adata, "obs", name, "depth_key").iloc[cells]
    return pd.to_numeric(values, errors="coerce").to_numpy(float, na_value=np.nan)


def _usable(depth: NDArray[np.float64]) -> NDArray[np.bool_]:
    return np.isfinite(depth) & (depth > 0)


def _checked(adata: AnnData, name: str, cells: NDArray[np.intp], filled: NDArray[np.bool_]) -> NDArray[np.float64]:
    depth = _numbers(adata, name, cells)
    if (unusable := filled & ~_usable(depth)).any():
        raise ValueError(
            f"adata.obs[{name!r}] is the depth for these counts, but is missing or not positive in {unusable.sum():,} "
            f"cells that have counts: {examples(adata.obs_names[cells[unusable]])}. Recompute or delete the column, "
            "or name another with depth_key."
        )
    return depth


def _taken_after_normalising(depth: NDArray[np.float64], own: NDArray[np.float64]) -> bool:
    """Totals taken after normalising are all alike, and those taken after log1p fall short of the counts."""
    alike, short = np.ptp(depth) < 1e-3 * depth.mean(), np.median(depth) < 0.9 * np.median(own)
    return bool((depth != np.rint(depth)).any() and (alike or short))


def _agreement(depth: NDArray[np.float64], own: NDArray[np.float64]) -> float:
    """Correlate a total with the genes' sum, on a log scale. Give 0 if it cannot be a total that includes them."""
    if not (_usable(depth).all() and _usable(own).all() and np.ptp(depth) and np.ptp(own)):
        return 0
    if np.mean(depth >= own * (1 - 1e-4)) < 0.99 or already_divided(depth, own):
        return 0
    return float(np.corrcoef(np.log(depth), np.log(own))[0, 1])
