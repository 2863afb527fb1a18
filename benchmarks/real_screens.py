"""What the neural flow changes in real screens, where only a few edges are known."""

from __future__ import annotations

from itertools import product
from typing import Any, Literal

import causal_sc as csc

from .data import read
from .jobs import Row, Settings, stopwatch

SCREENS: dict[str, tuple[str, dict[str, Any]]] = {
    "Frangieh": ("frangieh61_cocult", {"perturbation_key": "targets"}),
    "Papalexi": ("papalexi_eccite", {"perturbation_key": "grna_target", "covariates": "bio_rep"}),
}
# Interferon gamma's receptor and kinases raise STAT1, and STAT1 raises MHC class I.
INTERFERON = {
    *product(["IFNGR1", "IFNGR2", "JAK1", "JAK2"], ["STAT1"]),
    *product(["STAT1"], ["B2M", "HLA-A", "HLA-B", "HLA-C", "HLA-E"]),
}


def interferon_edges(name: str, mechanism: Literal["auto", "neural"], settings: Settings) -> Row:
    """Count the edges, and the pathway's among those whose source is perturbed and whose target is measured."""
    file, options = SCREENS[name]
    (adata,) = read(settings.data, file)
    with stopwatch() as row:
        csc.tl.nodags(adata, **options, mechanism=mechanism, device=settings.device)
    perturbed = set(adata.obs[options["perturbation_key"]])
    known = {(source, target) for source, target in INTERFERON if source in perturbed and target in adata.var_names}
    edges = csc.get.edges(adata, "nodags")
    raised = set(edges.loc[edges["weight"] > 0, ["source", "target"]].itertuples(index=False, name=None))
    row |= {"files": 1, "flows_kept": int(adata.uns["nodags"]["training"]["mechanism"] == "neural")}
    return row | {"edges": len(edges), "true": len(known), "found": len(known & raised)}
