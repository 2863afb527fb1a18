"""Which rows of ``var`` are genes, as opposed to guides, antibodies, hashtags, peaks and control probes."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .slots import as_text, column

if TYPE_CHECKING:
    from anndata import AnnData
    from numpy.typing import NDArray

GENE_EXPRESSION = re.compile(r"gene[ _.-]?expression|gex", re.IGNORECASE)
# These words are also gene names and biotypes, so they count only in a column that is named for the purpose.
RNA = re.compile(r"m?rna|genes?|expression|transcriptome", re.IGNORECASE)
TYPE_COLUMN = re.compile(r"(feature|library|assay)[ _.]?(types?|class|kind)|modality|assay|type|kind", re.IGNORECASE)


def is_gene(adata: AnnData) -> NDArray[np.bool_]:
    """Mark the genes. All features are genes unless a column such as Cell Ranger's ``feature_types`` says otherwise."""
    genes = np.ones(adata.n_vars, bool)
    for name in adata.var.columns:
        values = column(adata, "var", name, "features")
        if pd.api.types.infer_dtype(values) not in {"string", "categorical"}:
            continue
        patterns = [GENE_EXPRESSION, RNA] if TYPE_COLUMN.fullmatch(str(name)) else [GENE_EXPRESSION]
        kinds = as_text(values)
        rna = np.array([any(pattern.fullmatch(kind) for pattern in patterns) for kind in kinds.categories], bool)
        if rna[kinds.codes].sum() > 1:
            genes &= rna[kinds.codes] | values.isna().to_numpy()
    return genes
