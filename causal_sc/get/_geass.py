"""Where a GEASS result happens: by cell, by cell type, by sample and by condition."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse

from causal_sc._inputs.slots import as_text, column, examples

from ._responses import Responses

if TYPE_CHECKING:
    from anndata import AnnData

MAX_PAIRS = 25  # a module's strongest pairs stand for it


def _labels(adata: AnnData, name: str, argument: str) -> pd.Categorical:
    values = column(adata, "obs", name, argument)
    labels = as_text(values).remove_unused_categories()
    own_order = values.reset_index(drop=True).astype("category").cat.codes.groupby(labels.codes).min()
    return labels.reorder_categories(labels.categories[own_order.sort_values(kind="stable").index])


def strength(
    adata: AnnData,
    source: str | None = None,
    target: str | None = None,
    *,
    module: int | None = None,
    key: str = "geass",
) -> pd.Series:
    """Score each cell for a pair or a module, to draw on the tissue or an embedding.

    The score is the sink's adjusted level times the level that its exposure to the source predicts, both
    standardised. It is positive where the cell behaves as the pair says, and its mean is about the size of the
    pair's effect. One cell's score is noisy: read regions.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass`.
    source, target, module
        Which called pairs to score. Where several match, the score is the mean over the 25 strongest. With no
        called pair at all, it is zero.
    key
        The result's name.

    Returns
    -------
    One value a cell.
    """
    responses = Responses(adata, key)
    pairs, total = responses.choose(source, target, module)[:MAX_PAIRS], np.zeros(adata.n_obs, np.float32)
    for pair in responses.each(pairs):
        total += pair.fitted * pair.observed / len(pairs)
    return pd.Series(total, adata.obs_names, name="strength")


def response(adata: AnnData, source: str, target: str, *, n_bins: int = 12, key: str = "geass") -> pd.DataFrame:
    """Trace a sink's response to its source.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass`.
    source, target
        A called pair.
    n_bins
        The most bins of equally many cells.
    key
        The result's name.

    Returns
    -------
    One row a bin: the mean ``exposure`` to the source and the sink's mean adjusted ``response`` (along a flow,
    its drift), both in standard deviations, the ``error`` of that mean, and ``n_cells``.
    """
    responses = Responses(adata, key)
    pair = next(responses.each(responses.choose(source, target, None)))
    cells = pd.DataFrame({"exposure": pair.exposure, "response": pair.shown})
    edges = np.unique(np.quantile(pair.exposure, np.linspace(0, 1, n_bins + 1)[1:-1]))
    bins = cells.groupby(np.searchsorted(edges, pair.exposure))
    return bins.mean().assign(error=bins["response"].sem(), n_cells=bins.size()).reset_index(drop=True)


def senders(
    adata: AnnData,
    groupby: str,
    source: str | None = None,
    target: str | None = None,
    *,
    module: int | None = None,
    key: str = "geass",
) -> pd.DataFrame:
    """Split a pair's or a module's strength by the type of the sending and of the receiving cell.

    Each cell's :func:`strength` is shared among its neighbours in proportion to their weight and to how much of
    the source they express. The table adds up to the mean strength, so common types weigh more.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass`.
    groupby
        The ``obs`` column of cell types.
    source, target, module
        Which called pairs to use, as in :func:`strength`.
    key
        The result's name.

    Returns
    -------
    Sender types (rows) by receiver types (columns).
    """
    responses, types = Responses(adata, key), _labels(adata, groupby, "groupby")
    pairs, graph = responses.choose(source, target, module)[:MAX_PAIRS], responses.graph
    member = sparse.csr_array((np.ones(adata.n_obs, np.float32), types.codes, np.arange(adata.n_obs + 1)))
    sender = member.indices[graph.indices].astype(np.int64) * member.shape[1]
    kinds = sender + np.repeat(member.indices, np.diff(graph.indptr))
    on_edge = np.zeros(graph.nnz, np.float32)
    for pair in responses.each(pairs):
        amount = pair.sent - pair.sent.min() + 1e-6
        per_amount = pair.fitted * pair.observed / np.maximum(graph @ amount, 1e-9)
        on_edge += np.repeat(per_amount, np.diff(graph.indptr)) * amount[graph.indices]
    size = len(types.categories)
    table = np.bincount(kinds, on_edge * graph.data, size**2).reshape(size, size) / adata.n_obs / max(len(pairs), 1)
    return pd.DataFrame(table, types.categories.rename("sender"), types.categories.rename("receiver"))


def by_sample(adata: AnnData, sample_key: str, *, n_pairs: int | None = None, key: str = "geass") -> pd.DataFrame:
    """Give each called pair's effect in each sample.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass`.
    sample_key
        The ``obs`` column of samples.
    n_pairs
        Use only this many of the best pairs.
    key
        The result's name.

    Returns
    -------
    One row for each pair and sample: ``source``, ``target``, ``sample``, ``n_cells``, and the ``effect``: the
    correlation between the sink and the pair's fitted curve, signed like the pair's ``weight``.
    """
    responses, samples = Responses(adata, key), _labels(adata, sample_key, "sample_key")
    codes, names = samples.codes.astype(np.intp), samples.categories
    n_cells, pairs = np.bincount(codes), responses.called[:n_pairs]
    effects = np.zeros((len(pairs), len(names)))
    for row, pair in enumerate(responses.each(pairs)):
        x, y = pair.fitted, pair.observed
        mx, my, xx, yy, xy = (np.bincount(codes, values) / n_cells for values in (x, y, x * x, y * y, x * y))
        effects[row] = np.sign(pair.weight) * (xy - mx * my) / np.sqrt(np.maximum((xx - mx**2) * (yy - my**2), 1e-12))
    table = pairs[["source", "target"]].merge(pd.DataFrame({"sample": names, "n_cells": n_cells}), how="cross")
    return table.assign(effect=effects.ravel())


def contrast(
    adata: AnnData, sample_key: str, condition_key: str, *, groups: tuple[str, str] | None = None, key: str = "geass"
) -> pd.DataFrame:
    """Compare each called pair's effect between two conditions, with samples as the replicates.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass`.
    sample_key
        The ``obs`` column of independent samples: animals or donors rather than slides.
    condition_key
        The ``obs`` column of conditions. Each sample has one, and each condition at least two samples.
    groups
        The reference and the other condition. Needed only if there are more than two.
    key
        The result's name.

    Returns
    -------
    One row a pair: ``source``, ``target``, the mean effect in the ``reference`` and in the ``other`` condition,
    their ``difference`` (other minus reference), and the ``pvalue`` of Welch's t-test with its ``qvalue``.
    ``attrs["groups"]`` names the two conditions.
    """
    from scipy import stats

    design = pd.crosstab(_labels(adata, sample_key, "sample_key"), _labels(adata, condition_key, "condition_key")) > 0
    if (mixed := design.sum(axis=1) > 1).any():
        raise ValueError(f"Each sample needs one condition, but {examples(design.index[mixed])} have several.")
    chosen = list(design.columns if groups is None else map(str, groups))
    if len(set(chosen)) != 2 or not set(chosen) <= set(design.columns):
        raise ValueError(f"Pass groups=(reference, other), two of {examples(design.columns)}.")
    if design[chosen].sum().min() < 2:
        raise ValueError(f"Each condition needs at least two samples; found {design[chosen].sum().to_dict()}.")
    table = by_sample(adata, sample_key, key=key)
    effects = table["effect"].to_numpy().reshape(-1, len(design))
    reference, other = (effects[:, design[name].to_numpy()] for name in chosen)
    p = np.nan_to_num(stats.ttest_ind(other, reference, axis=1, equal_var=False).pvalue, nan=1) if len(table) else []
    result = table.iloc[:: len(design)][["source", "target"]].reset_index(drop=True)
    result = result.assign(
        reference=reference.mean(1), other=other.mean(1), difference=other.mean(1) - reference.mean(1),
        pvalue=p, qvalue=stats.false_discovery_control(p) if len(p) else [],
    )  # fmt: skip
    result.attrs["groups"] = chosen
    return result
