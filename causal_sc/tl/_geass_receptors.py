"""Which receptors of a ligand its receivers express."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import NDArray

    from causal_sc._inputs.candidates import Knowledge

    from ._geass_inputs import Inputs

MIN_SHARE = 0.05  # of the receivers in which every measured subunit must be detected


def with_receptors(table: pd.DataFrame, knowledge: Knowledge, inputs: Inputs) -> pd.DataFrame:
    """Add ``receptors``, such as ``"CXCR3 (12%)"``, if the user gave a table of them.

    The share is that of a complex's rarest measured subunit. Where no receptor is measured, the column says so.
    """
    if knowledge.receptors is None:
        return table
    types, known = inputs.cell_types, knowledge.receptors
    measured = known[known["subunits"].map(len) > 0]
    genes = np.unique(np.array([gene for subunits in measured["subunits"] for gene in subunits], np.intp))
    # One column for each type, and a last for all cells.
    members = np.column_stack([types.codes[:, None] == np.arange(len(types.names)), np.ones(len(types.codes), bool)])
    share = np.zeros((members.shape[1], len(inputs.expression.genes)))
    if len(genes) and len(table):
        detected = inputs.expression.matrix.subset(genes=genes).total(partial(_detected, members))[0]
        share[:, genes] = detected / np.maximum(members.sum(0), 1)[:, None]
    by_ligand, text = dict(list(measured.groupby("ligand"))), {}
    for source, receiver in table[["source", "receiver"]].drop_duplicates().itertuples(index=False):
        if source not in by_ligand:
            text[source, receiver] = "none measured" if source < share.shape[1] else ""
            continue
        found = [(share[receiver, row.subunits].min(), row.receptor) for row in by_ligand[source].itertuples()]
        expressed = [f"{name} ({part:.0%})" for part, name in sorted(found, reverse=True) if part >= MIN_SHARE]
        text[source, receiver] = ", ".join(expressed) or "none expressed"
    return table.assign(
        receptors=np.array([text[key] for key in zip(table["source"], table["receiver"], strict=True)], object)
    )


def _detected(members: NDArray[np.bool_], block: NDArray[np.float32], rows: slice) -> tuple[NDArray[np.float32]]:
    return (members[rows].T.astype(np.float32) @ (block > 0),)
