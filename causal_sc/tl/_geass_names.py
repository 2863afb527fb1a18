"""Tables of the tissue core, whose genes, receivers and ranges are numbers, in the user's names and units."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causal_sc._inputs.cell_types import POOLED
from causal_sc._inputs.covariates import read_covariates
from causal_sc._inputs.slides import coordinates
from causal_sc._inputs.slots import as_text, column
from causal_sc._results.responses import with_curves
from causal_sc._results.tables import in_stored_form
from causal_sc._tissue.cells import Slides

if TYPE_CHECKING:
    from anndata import AnnData
    from numpy.typing import NDArray

    from causal_sc._tissue.exposure import Exposure
    from causal_sc._tissue.follow import Followed

    from ._geass_inputs import Inputs

MAX_SENDER_TYPES = 50


class Tissue:
    """The way from validated inputs into the core, and from its tables back out.

    Senders are told apart by the cell types or, without them, by each categorical covariate.
    """

    def __init__(self, adata: AnnData, inputs: Inputs) -> None:
        expression, graph, types = inputs.expression, inputs.graph, inputs.cell_types
        cells, handled = expression.cells, [*graph.report["slide_keys"], inputs.params.get("cell_type_key")]
        others = [name for name in inputs.covariates.names if name not in handled]
        self.slides = Slides(
            matrix=expression.matrix, depth=expression.depth, design=read_covariates(adata, others, cells).design,
            sample=np.zeros(len(cells), np.intp) if graph.slides is None else graph.slides,
            cell_type=types.codes, mixture=types.mixture, graph=graph.weights, coordinates=coordinates(adata, cells),
        )  # fmt: skip
        self.n_genes = len(expression.names)
        self.sources = np.array([*expression.names, *types.names], object)
        self._receivers = np.array([*types.names, POOLED], object)
        self.senders, self._sender_names = dict[str, "NDArray[np.float32]"](), dict[str, list[str]]()
        if types.names:
            key = inputs.params["cell_type_key"]
            self.senders[key], self._sender_names[key] = types.mixture, types.names
        for key in () if types.names else (name for name in others if name in inputs.covariates.codes):
            labels = as_text(column(adata, "obs", key, "covariates").iloc[cells]).remove_unused_categories()
            if len(names := labels.categories.tolist()) <= MAX_SENDER_TYPES:
                self.senders[key], self._sender_names[key] = np.eye(len(names), dtype=np.float32)[labels.codes], names

    def named(self, table: pd.DataFrame, exposures: list[Exposure]) -> pd.DataFrame:
        """Name the columns ``source``, ``target``, ``gene`` and ``receiver``, and turn ``scale`` into ``range``."""
        numbers = {
            name: table[name].to_numpy(np.intp) for name in ("source", "target", "gene", "receiver") if name in table
        }
        text = {name: (self._receivers if name == "receiver" else self.sources)[at] for name, at in numbers.items()}
        if "source" in table:
            text["source_kind"] = np.where(numbers["source"] < self.n_genes, "gene", "cell_type").astype(object)
        if "scale" in table:
            distance = np.zeros((len(exposures), len(self._receivers)))
            for receiver in exposures[0].cells.receivers:
                distance[:, receiver] = [exposure.distance(receiver) for exposure in exposures]
            text["range"] = distance[table["scale"].to_numpy(np.intp), numbers["receiver"]]
        if "as_edge" in table:
            text["claim"] = np.where(table["as_edge"], "edge", "association").astype(object)
        return table.assign(**text).drop(columns=["scale", "as_edge"], errors="ignore")

    def details(self, followed: Followed, exposures: list[Exposure]) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
        """Give the followed pairs with their curves, and their tables of distances and senders."""
        pairs = with_curves(self.named(followed.pairs, exposures), followed.exposure, followed.response)
        distances, senders = followed.distances, followed.senders
        distances = distances.join(pairs[["source", "source_kind", "target", "receiver"]], "pair").drop(columns="pair")
        senders = senders.join(pairs[["source", "target"]], "pair").drop(columns="pair")
        for side in ("sender", "receiver"):
            senders[side] = [
                self._sender_names[key][at] for key, at in zip(senders["groupby"], senders[side], strict=True)
            ]
        return pairs, {
            name: in_stored_form(name, table) for name, table in (("distances", distances), ("senders", senders))
        }
