"""What GEASS reads from an AnnData, for a fit and again for named pairs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from causal_sc._inputs.cell_types import CellTypes, read_cell_types
from causal_sc._inputs.covariates import Covariates, read_covariates
from causal_sc._inputs.expression import Expression, read_expression
from causal_sc._inputs.graphs import CellGraph, read_graph
from causal_sc._inputs.names import GeneNames
from causal_sc._inputs.prior import positions_in

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from anndata import AnnData
    from numpy.typing import ArrayLike

MAX_GENES = 5000


@dataclass(frozen=True)
class Inputs:
    """The validated parts of a call with these ``params``. ``covariates`` include ``sample_key``."""

    params: Mapping[str, Any]
    expression: Expression
    covariates: Covariates
    cell_types: CellTypes
    graph: CellGraph


def read_inputs(
    adata: AnnData,
    params: Mapping[str, Any],
    *,
    mask_var: str | ArrayLike | None,
    keep: Sequence[str],
    check_smoothing: bool,
) -> Inputs:
    """Read the input. The genes in ``keep`` are modelled even if they are not among the most informative."""
    kept = (
        [at for found in positions_in(GeneNames(adata.var_names), keep).values() for at in found] if len(keep) else []
    )
    expression = read_expression(
        adata, layer=params.get("layer"), mask_var=mask_var, depth_key=params.get("depth_key"), max_genes=MAX_GENES,
        keep_genes=kept if len(kept) <= MAX_GENES // 2 else (), check_smoothing=check_smoothing,
    )  # fmt: skip
    sample_key, cells = params.get("sample_key"), expression.cells
    covariates = read_covariates(adata, [*params["covariates"], *([] if sample_key is None else [sample_key])], cells)
    cell_types = read_cell_types(adata, params.get("cell_type_key"), cells)
    graph = read_graph(
        adata, params["graph"], kind=params["graph_kind"], sample_key=sample_key, cells=np.asarray(cells),
        categories=covariates.codes,
    )  # fmt: skip
    return Inputs(params, expression, covariates, cell_types, graph)
