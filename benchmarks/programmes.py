"""Do programmes recur, and do they predict better than canonical correlation? ``python -m benchmarks.programmes FILE``.

The file has counts, ``obsm["spatial"]``, ``obs["cell_type"]`` and several sections in ``obs["slide"]``. Each section
is left out in turn. Both methods are scored there as linear sums of their genes, by the correlation between the sinks
in a receiver and the sources in its 7th to 40th nearest cells.
"""

from __future__ import annotations

import argparse
import logging

import anndata as ad
import numpy as np
import pandas as pd
from scipy import linalg, sparse, stats
from scipy.spatial import KDTree

import causal_sc as csc


def neighbours(adata, first, last):
    xy = np.column_stack([adata.obsm["spatial"], 1e9 * pd.factorize(adata.obs["slide"])[0]])
    index = KDTree(xy).query(xy, last + 1)[1][:, first:]
    starts = np.arange(0, index.size + 1, index.shape[1])
    return sparse.csr_matrix((np.full(index.size, 1 / index.shape[1]), index.ravel(), starts), (adata.n_obs,) * 2)


def sides(adata):
    """Give each cell's exposure and its own levels, without slide, type and depth."""
    x = adata.X.toarray()
    depth = np.maximum(x.sum(1), 1)
    x = np.log1p(x * np.median(depth) / depth[:, None])
    for cells in adata.obs.groupby(["slide", "cell_type"], observed=True).indices.values():
        design = np.vander(np.log(depth[cells]), 3)
        x[cells] -= design @ np.linalg.lstsq(design, x[cells])[0]
    x /= np.maximum(x.std(0), 1e-9)
    return neighbours(adata, 7, 40) @ x, x


def beyond_types(adata, *tables):
    """Remove from each table what the neighbours' types explain, within each type."""
    types = pd.get_dummies(adata.obs["cell_type"]).to_numpy(float)
    design = np.column_stack([neighbours(adata, 1, k) @ types for k in (6, 40)])
    for cells in adata.obs.groupby("cell_type", observed=True).indices.values():
        for x in tables:
            x[cells] -= design[cells] @ np.linalg.lstsq(design[cells], x[cells])[0]
    return tables


def sparse_cca(x, y, n_sources, n_sinks, free):
    """Choose genes by truncated power iteration from the leading singular pair, then fit ridge CCA on them."""
    cross = np.corrcoef(x, y, rowvar=False)[: x.shape[1], x.shape[1] :]
    cross = np.nan_to_num(cross) * np.outer(free, free) * (1 - np.eye(len(free)))
    v, sinks = np.linalg.svd(cross)[2][0], []
    for _ in range(20):
        u = np.where(np.isin(np.arange(len(v)), sinks), 0, cross @ v)
        sources = np.argsort(-np.abs(u))[:n_sources]
        v = np.where(np.isin(np.arange(len(v)), sources), 0, u[sources] @ cross[sources])
        sinks = np.argsort(-np.abs(v))[:n_sinks]
        v = np.where(np.isin(np.arange(len(v)), sinks), v, 0) / np.linalg.norm(v)
    a, b = x[:, sources], y[:, sinks]
    white = [
        linalg.inv(linalg.sqrtm(np.atleast_2d(np.cov(m.T)) + 0.01 * m.var() * np.eye(m.shape[1]))).real for m in (a, b)
    ]
    left, _, right = np.linalg.svd(white[0] @ a.T @ b @ white[1])
    return sources, white[0] @ left[:, 0], sinks, white[1] @ right[0]


def fitted(adata):
    adata.obsp["spatial_connectivities"] = neighbours(adata, 1, 6).sign()
    csc.tl.geass(adata, cell_type_key="cell_type", sample_key="slide")
    return csc.get.programmes(adata), csc.get.programmes(adata, genes=True)


def left_out(adata, section, adjust):
    train, test = (adata[(adata.obs["slide"] == section) == held].copy() for held in (False, True))
    (table, genes), learn, judge, free = fitted(train), sides(train), sides(test), np.ones(adata.n_vars)
    if adjust:
        learn, judge = beyond_types(train, *learn), beyond_types(test, *judge)
    for row in table.itertuples():
        own = [genes[(genes["programme"] == row.programme) & (genes["role"] == role)] for role in ("source", "sink")]
        ours = [part for side in own for part in (adata.var_names.get_indexer(side["gene"]), side["weight"].to_numpy())]
        cells = [(row.receiver == "all") | (part.obs["cell_type"] == row.receiver).to_numpy() for part in (train, test)]
        theirs = sparse_cca(learn[0][cells[0]], learn[1][cells[0]], len(own[0]), len(own[1]), free)
        free[np.r_[theirs[0], theirs[2]]] = 0
        x, y = (values[cells[1]] for values in judge)
        scores = [stats.pearsonr(x[:, i] @ a, y[:, j] @ b)[0] for i, a, j, b in (ours, theirs)]
        yield section, row.programme, row.receiver, len(own[0]) + len(own[1]), *scores


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    logging.getLogger("causal_sc").setLevel("WARNING")
    data = ad.read_h5ad(parser.parse_args().file)
    sections = data.obs["slide"].unique()
    for adjust in (False, True):
        found = [row for section in sections for row in left_out(data, section, adjust)]
        print("Beyond the neighbours' types" if adjust else "Within each type")
        print(pd.DataFrame(found, columns=["left out", "programme", "receiver", "genes", "GEASS", "CCA"]).round(2))
    alone = {section: fitted(data[data.obs["slide"] == section].copy())[1] for section in sections}
    sets = {(section, n): set(own["gene"]) for section, genes in alone.items() for n, own in genes.groupby("programme")}
    for (section, number), genes in sets.items():
        shared = max((len(genes & other) for key, other in sets.items() if key[0] != section), default=0)
        print(f"{section} alone, programme {number}: {shared} of {len(genes)} genes are in one of another section")
