"""The spliced and unspliced reads, as velocyto, kallisto and scVelo leave them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from causal_sc._matrix import Matrix
from causal_sc._stats.counts import one_count, unlogged

from .survey import survey

if TYPE_CHECKING:
    from anndata import AnnData

    from .expression import Expression

SAMPLE_CELLS = 100
NAMES = (("spliced", "unspliced"), ("mature", "nascent"))


def read_splicing(adata: AnnData, expression: Expression) -> tuple[Matrix, Matrix] | None:
    """Give both layers for the modelled cells and genes, each divided by its own depth and logged."""
    for names in NAMES:
        if all(name in adata.layers for name in names):
            return _layer(adata, names[0], expression), _layer(adata, names[1], expression)
    return None


def _layer(adata: AnnData, name: str, expression: Expression) -> Matrix:
    matrix = Matrix(adata.layers[name], cells=expression.cells)
    sample = matrix.subset(np.arange(0, matrix.shape[0], matrix.shape[0] // SAMPLE_CELLS + 1)).dense()
    if np.isfinite(sample).all() and one_count(sample) is None and one_count(unlogged(sample)) is not None:
        matrix = matrix.unlogged()
    found = survey(matrix)
    if found.low < 0 or found.not_finite.any():
        raise ValueError(
            f"adata.layers[{name!r}] holds negative, NaN or infinite values, so it is not reads. Restore the counts, "
            "or delete the layer to go by the graph alone."
        )
    depth = np.where(found.filled, found.cell_sum, np.inf)
    scale = np.median(depth[found.filled]) / depth if found.filled.any() else np.zeros(len(depth))
    return matrix.subset(genes=expression.genes).logged(scale)
