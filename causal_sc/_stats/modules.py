"""Groups of genes that edges join."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

TANGLE_GENES = 40


def modules_of(source: ArrayLike, sink: ArrayLike, z: ArrayLike, n_genes: int) -> NDArray[np.intp]:
    """Give each gene its module's number, from 0 for the strongest, or -1 if it is in no pair.

    A module is a connected group of pairs, cut along its communities where it is a tangle of several.
    """
    strength = sparse.csr_array((np.square(np.asarray(z), dtype=float), (source, sink)), (n_genes, n_genes))
    label = csgraph.connected_components(strength, directed=False)[1]
    if (tangled := np.flatnonzero(np.bincount(label)[label] > TANGLE_GENES)).size:
        import networkx as nx

        network = nx.from_scipy_sparse_array((strength + strength.T)[tangled][:, tangled])
        for number, community in enumerate(nx.community.louvain_communities(network, seed=0), n_genes):
            label[tangled[list(community)]] = number
    total = np.bincount(label, strength.sum(0) + strength.sum(1))
    return np.where(total[label] > 0, np.argsort(np.argsort(-total, kind="stable"))[label], -1)
