"""Tests of what the user names, with no screen: single pairs, and ligands against their sets of targets."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch

from causal_sc._stats.regression import standardize
from causal_sc._stats.testing import chi_sf, fdr_bh

from . import spillover
from .associations import associate
from .edges import tested
from .scan import KEYS, joined

if TYPE_CHECKING:
    from scipy import sparse

    from .exposure import Exposure

MIN_SET = 3
SETS_AT_ONCE = 16


def named_pairs(exposures: list[Exposure], pairs: pd.DataFrame) -> pd.DataFrame:
    """Test ``source`` and ``target`` in every receiver and at every range, as an association and as an edge."""
    cells = exposures[0].cells
    contexts = pd.MultiIndex.from_product([cells.receivers, range(len(exposures))], names=KEYS[2:]).to_frame(
        index=False
    )
    table = pairs[KEYS[:2]].merge(contexts, how="cross")
    edges = tested(exposures, table[table["source"] < cells.n_genes])
    edges = edges.assign(z=np.minimum(edges["z"], edges.pop("check")), as_edge=True)
    rows = []
    for row in table[table["scale"] > 0].itertuples(index=False):
        exposure, own, source = exposures[row.scale], cells.rows_of(row.receiver), cells.columns([row.source])
        spilled = spillover.from_types(cells, [row.target], row.receiver) if row.source >= cells.n_genes else None
        found = associate(exposure, row.receiver, source, cells.columns([row.target], own), spilled)
        rows.append((*row, float(found.weight), float(found.se), float(found.z), False, False))
    associations = pd.DataFrame(rows, columns=[*KEYS, "weight", "se", "z", "curved", "as_edge"])
    table = joined([edges, associations], "weight", "se", "z", "curved", "as_edge")
    return table.assign(pvalue=chi_sf(table["z"]), qvalue=fdr_bh(chi_sf(table["z"]), len(table)))


def against_target_sets(exposures: list[Exposure], sets: sparse.csr_array) -> pd.DataFrame:
    """Test each source, as for an association, against the weighted sum of its standardised targets.

    A rare ligand moves each target too little to see, but its targets' noise averages out. ``sets`` is sources
    by targets.
    """
    cells, sizes, parts = exposures[0].cells, np.diff(sets.indptr), []
    sources = np.flatnonzero(sizes >= MIN_SET)
    for run in np.array_split(sources, range(SETS_AT_ONCE, len(sources), SETS_AT_ONCE)) if len(sources) else ():
        source, weights = cells.block(run), cells.tensor(sets[run].T.toarray().astype(np.float32))
        per_sd = cells.residual.norm(dim=0).reciprocal().nan_to_num(posinf=0)
        sums = standardize(cells.residual @ (weights * per_sd[:, None]), 1e-12)
        for exposure in exposures[1:]:
            for receiver in cells.receivers:
                rows = cells.rows_of(receiver)
                found = associate(exposure, receiver, source, sums[rows])
                weight, se, z = torch.stack(found[:3]).diagonal(dim1=1, dim2=2).cpu().numpy()
                keys = dict(zip(KEYS, (run, sizes[run], receiver, exposure.scale), strict=True))
                parts.append(pd.DataFrame({**keys, "weight": weight, "se": se, "z": z}))
    table = joined(parts, "weight", "se", "z").rename(columns={"target": "n_targets"})
    table = table.assign(qvalue=fdr_bh(chi_sf(table["z"]), len(table)))
    return table.drop_duplicates(["source", "receiver"], ignore_index=True)
