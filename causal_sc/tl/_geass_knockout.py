"""``tl.geass_knockout``: what silencing a regulator would do."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causal_sc import get
from causal_sc._dynamics.knockout import shifts
from causal_sc._inputs.candidates import listed
from causal_sc._inputs.names import GeneNames
from causal_sc._inputs.slots import examples
from causal_sc._results import slot, stored

if TYPE_CHECKING:
    from collections.abc import Iterable

    from anndata import AnnData


def geass_knockout(adata: AnnData, genes: str | Iterable[str] | None = None, *, key: str = "geass") -> pd.DataFrame:
    """Predict how silencing a regulator moves its targets, and theirs in turn.

    Only called edges pass the effect on, so a prediction is too small more often than too large. It has no error rate:
    use it to choose an experiment.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass` along time.
    genes
        The regulators to silence, one at a time. By default, every source of an edge.
    key
        The result's name.

    Returns
    -------
    ``source``, ``target``, and the ``shift`` of the target's mean in its standard deviations, the largest first for
    each source.

    Examples
    --------
    >>> import causal_sc as csc
    >>> adata = csc.datasets.series(n_genes=20)
    >>> csc.tl.geass(adata, graph="time_graph")
    >>> list(csc.tl.geass_knockout(adata))
    ['source', 'target', 'shift']
    """
    result = stored(adata, key, "geass")
    regulators = get.activity(adata, key).columns
    names, level = pd.Index(np.asarray(result["genes"], object)), np.asarray(slot(adata, "obsm", f"{key}_level"))
    regulators, pairs = regulators[regulators.isin(names)], get.regulons(adata, key)
    if genes is not None:
        known = GeneNames(regulators)
        if lacking := [name for name in listed(genes) if not known.find(name)]:
            raise KeyError(
                f"No edge starts at {examples(lacking)}, so nothing can be predicted. The regulators are "
                f"{examples(regulators, 10)}."
            )
        regulators = pd.Index([known.find(name) for name in listed(genes)]).unique()
    ends = np.stack([names.get_indexer(pairs[end]) for end in ("source", "target")])
    moved = np.zeros((0, len(names)))
    if len(regulators):
        moved = shifts(level[level.any(1)], ends[:, (ends >= 0).all(0)], names.get_indexer(regulators))
    source, target = np.nonzero(moved)
    table = pd.DataFrame({"source": regulators[source], "target": names[target], "shift": moved[source, target]})
    table = table.iloc[np.lexsort([-table["shift"].abs(), source])]
    return table[table["source"] != table["target"]].reset_index(drop=True)
