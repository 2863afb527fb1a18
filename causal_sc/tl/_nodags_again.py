"""The arguments of a fit as they are stored, and the screen read again with them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causal_sc._results import header, name_column, write
from causal_sc._results.screens import nodes_of

from ._nodags_inputs import ARGUMENTS, Reading, read_screen

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from anndata import AnnData
    from numpy.typing import NDArray

    from causal_sc._screen.fit import Settings


def mapping_table(targets: Mapping[str, str | Iterable[str]]) -> dict[str, NDArray]:
    """Give a mapping from labels to genes as two columns, since a label cannot be a key of ``uns``."""
    pairs = pd.Series(dict(targets), dtype=object).explode().fillna("")
    return {"label": pairs.index.to_numpy(str).astype(object), "gene": pairs.to_numpy(str).astype(object)}


def read_again(adata: AnnData, result: Mapping[str, Any]) -> tuple[Reading, Settings]:
    """Read the cells that ``adata`` has now, with the arguments and the genes of the stored fit."""
    from causal_sc._screen.fit import Settings

    params = result["params"]
    options = {name: params[name] for name in ARGUMENTS if name in params}
    if mapped := options.get("targets"):
        options["targets"] = pd.Series(mapped["gene"], mapped["label"]).groupby(level=0).agg(list).to_dict()
    hard, n_factors = params["intervention"] == "hard", params.get("n_factors")
    reading = read_screen(
        adata, params["perturbation_key"], **options, mask_var=adata.var_names.isin(result["genes"]),
        hidden_factors=not hard and n_factors != 0, check_smoothing=False,
    )  # fmt: skip
    allowed = reading.screen.sources[:, None] != np.arange(len(reading.nodes))
    if "allowed" in params:
        allowed &= as_now(params["allowed"].toarray(), result, reading)
    return reading, Settings(hard=hard, mechanism=params["mechanism"], n_factors=n_factors, allowed=allowed)


def as_now(pairs: NDArray, result: Mapping[str, Any], reading: Reading) -> NDArray:
    """Lay out a stored mask of sources by nodes for the screen as it was read again."""
    nodes = pd.Index(nodes_of(result))
    rows = nodes[result["model"]["sources"]].get_indexer(reading.nodes[reading.screen.sources])
    return np.pad(pairs, (0, 1))[np.ix_(rows, nodes.get_indexer(reading.nodes))]


def add_to_result(adata: AnnData, key: str, result: Mapping[str, Any], **parts: Any) -> None:
    """Store further parts with a result."""
    record = {**result, **header("nodags"), **parts}
    write(adata, {"uns": {key: record}, "var": name_column(adata, key)}, copy=False)
