"""``tl.geass`` along a velocity or time graph."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causal_sc._dynamics.fit import fit
from causal_sc._dynamics.graph import Links
from causal_sc._dynamics.tiles import Source
from causal_sc._inputs.expression import read_expression
from causal_sc._results.responses import from_genes
from causal_sc._results.tables import at_one_step

from ._geass_slots import MAX_UNCALLED, Findings, best_scores, slots_of

if TYPE_CHECKING:
    import torch
    from anndata import AnnData
    from numpy.typing import ArrayLike, NDArray

    from causal_sc._dynamics.verdict import Selection
    from causal_sc._geass.settings import Settings
    from causal_sc._results import Slots

    from ._geass_inputs import Inputs

MAX_GENES_ON_A_TRACK = 2000


def run_in_time(
    adata: AnnData,
    inputs: Inputs,
    mask_var: str | ArrayLike | None,
    settings: Settings,
    rng: np.random.Generator,
    device: torch.device,
    key: str,
) -> Slots:
    """Fit, and lay the result out."""
    links, expression = Links.read(inputs.graph.weights, inputs.graph.kind), inputs.expression
    if links.kind == "flow" and not settings.moments and settings.fdr is not None:
        raise ValueError("Along a flow the network cannot be tested on its own. Pass fdr=None, or stages='both'.")
    if links.kind == "track" and len(expression.genes) > MAX_GENES_ON_A_TRACK:
        expression = read_expression(
            adata, layer=inputs.params.get("layer"), mask_var=mask_var, depth_key=inputs.params.get("depth_key"),
            max_genes=MAX_GENES_ON_A_TRACK, check_smoothing=False,
        )  # fmt: skip
    data = Source(expression.matrix, links, inputs.covariates.design, expression.depth, settings.adjust, device)
    result = fit(data, settings, rng)
    chosen, profiles, everything = result.selection, result.profiles, np.arange(len(expression.genes))
    edges = at_one_step(_edge_table(chosen, expression.names, links.kind))
    followed, exposure, response = from_genes(
        edges, expression.names[profiles.genes], profiles.level, profiles.response, links.causes, links.kind
    )
    genes = pd.DataFrame({
        "source": chosen.source, "sink": chosen.sink, "significant": chosen.module >= 0, "score": chosen.score,
        "module": chosen.module, "gate": result.gate, "programme": -1, "role": "",
    })  # fmt: skip
    found = Findings(
        cells=np.arange(len(expression.cells)), genes=genes, edges=edges,
        score=best_scores(result.score, everything, everything, len(everything)),
        followed=followed, exposure=exposure, response=response, selected=profiles.genes, level=profiles.level,
        embedding=profiles.embedding, programme_scores=profiles.level[:, :0], contact=links.causes.tocoo(),
        trained=result.trained,
        record={
            "expression": {"n_factors": result.n_factors, "n_tiles": result.n_tiles},
            "graph": {"kind": links.kind, "n_lags": links.n_lags},
            "units": "steps",
        },
    )  # fmt: skip
    return slots_of(adata, replace(inputs, expression=expression), found, key)


def _edge_table(chosen: Selection, names: NDArray[np.object_], kind: str) -> pd.DataFrame:
    """List the called pairs, then the runners-up. A pair with no direction has a row for each."""
    rows = np.concatenate([np.flatnonzero(chosen.called), np.flatnonzero(~chosen.called)[:MAX_UNCALLED]])
    rows = np.repeat(rows, np.where(chosen.pairs.directed[rows], 1, 2))
    pairs, mirrored = chosen.pairs[rows], np.diff(rows, prepend=-1) == 0
    source, sink = np.where(mirrored, [pairs.sink, pairs.source], [pairs.source, pairs.sink])
    same_module = chosen.called[rows] & (chosen.module[source] == chosen.module[sink])
    return pd.DataFrame({
        "source": names[source],
        "target": names[sink],
        # Along a flow, the other reading of "a raises b" is "b lowers a".
        "weight": np.where(mirrored & (kind == "flow"), -pairs.weight, pairs.weight),
        "qvalue": chosen.qvalue[rows],
        "evidence": np.where(chosen.by_module[rows], "module", "order" if kind == "flow" else "pair"),
        "directed": pairs.directed,
        "curved": 2 * pairs.bend**2 > pairs.z**2,
        "lag": pairs.lag,
        "z": pairs.z,
        "module": np.where(same_module, chosen.module[source], -1),
        "called": chosen.called[rows],
    })  # fmt: skip
