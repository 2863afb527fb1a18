"""Where a GEASS pair acts: by cell, by exposure, by distance and by cell type."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from causal_sc._inputs.slots import as_text, column
from causal_sc._results import slot
from causal_sc._results.tables import readable
from causal_sc._stats.graphs import row_mean

from ._responses import Responses

if TYPE_CHECKING:
    from anndata import AnnData
    from numpy.typing import NDArray

N_BINS = 12
MAX_PAIRS = 25  # a module's strongest pairs stand for it


def labels_of(adata: AnnData, name: str, argument: str) -> pd.Categorical:
    """Read a column as text, in the order of its own categories."""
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
    receiver: str | None = None,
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
    source, target, module, receiver
        Which called pairs to score. Where several match, the score is the mean over the 25 strongest that act on the
        cell, and zero where none does. With both genes named, it may also be one of the ten best associations, or a
        pair given to :func:`~causal_sc.tl.geass_pairs`.
    key
        The result's name.

    Returns
    -------
    One value a cell.
    """
    responses = Responses(adata, key)
    values = strength_of(responses, responses.choose(source, target, module, receiver), 0)
    return pd.Series(values, adata.obs_names, name="strength")


def strength_of(responses: Responses, pairs: pd.DataFrame, elsewhere: float) -> NDArray[np.float32]:
    """Give :func:`strength` for chosen pairs, with the value ``elsewhere`` in cells on which none acts."""
    total, count = np.zeros((2, len(responses.exposure)), np.float32)
    for found in responses.each(pairs[:MAX_PAIRS]):
        total[found.cells] += found.fitted * found.response
        count[found.cells] += 1
    return np.where(count > 0, total / np.maximum(count, 1), np.float32(elsewhere))


def response(
    adata: AnnData, source: str, target: str, *, receiver: str | None = None, n_bins: int = N_BINS, key: str = "geass"
) -> pd.DataFrame:
    """Trace a sink's response to its source.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass`.
    source, target, receiver
        A pair, as for :func:`strength`. By default the receiver is the one in which it shows best.
    n_bins
        The most bins of equally many cells.
    key
        The result's name.

    Returns
    -------
    One row a bin: the mean ``exposure`` to the source and the sink's mean adjusted ``response`` (with
    splicing, its unspliced reads), both in standard deviations, the ``error`` of that mean, and ``n_cells``.
    """
    responses = Responses(adata, key)
    return response_of(responses, responses.choose(source, target, None, receiver), n_bins)


def response_of(responses: Responses, pairs: pd.DataFrame, n_bins: int = N_BINS) -> pd.DataFrame:
    """Give :func:`response` for the first of the chosen pairs."""
    pair = next(responses.each(pairs))
    if not len(pair.cells):
        raise ValueError(f"adata holds none of the pair's receivers, {pair.pair.receiver!r}.")
    cells = pd.DataFrame({"exposure": pair.exposure, "response": pair.response})
    edges = np.unique(np.quantile(pair.exposure, np.linspace(0, 1, n_bins + 1)[1:-1]))
    bins = cells.groupby(np.searchsorted(edges, pair.exposure))
    return bins.mean().assign(error=bins["response"].sem(), n_cells=bins.size()).reset_index(drop=True)


def distances(
    adata: AnnData, source: str, target: str, *, receiver: str | None = None, key: str = "geass"
) -> pd.DataFrame:
    """Trace a pair's effect against the distance of the sending cell, in tissue.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass`.
    source, target, receiver
        A pair, as for :func:`response`.
    key
        The result's name.

    Returns
    -------
    One row for each shell of neighbours, from ``start`` to ``stop`` in the units of the result's ranges. ``weight``,
    with its ``se``, is the change in the sink when the source rises in one cell of that shell, both in standard
    deviations. It is a straight-line effect, and in the first shell includes any spill-over.
    """
    responses = Responses(adata, key)
    return distances_of(responses, responses.choose(source, target, None, receiver))


def distances_of(responses: Responses, pairs: pd.DataFrame) -> pd.DataFrame:
    """Give :func:`distances` for the first of the chosen pairs."""
    pair, table = pairs.iloc[0], readable(responses.result["distances"])
    table = table[(table[["source", "target", "receiver"]] == pair[["source", "target", "receiver"]]).all(axis=1)]
    if table.empty:
        raise KeyError(
            f"No distances are stored for {pair.source} -> {pair.target}. In tissue, tl.geass_pairs adds them."
        )
    return table.reset_index(drop=True)


def senders(
    adata: AnnData,
    groupby: str | None = None,
    source: str | None = None,
    target: str | None = None,
    *,
    module: int | None = None,
    value: Literal["weight", "se", "qvalue"] = "weight",
    key: str = "geass",
) -> pd.DataFrame:
    """Test which cell types send a pair's signal, to each type that receives it.

    The exposure is split by the senders' types, and the sink is regressed on all parts together. A ``weight`` is the
    effect that the pair would have if all its source came from that type, so it does not reflect how common a type is.
    It is a straight-line effect. Along time and in results of release 0.1 there is no test: the weights split the mean
    :func:`strength` by the source that each type supplies.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass`.
    groupby
        The fit's ``cell_type_key`` or else one of its categorical ``covariates``. By default, the first.
    source, target, module
        Which pairs to use, as in :func:`strength`. For several, weights are turned to the sign of each pair and
        averaged, and the q-value is the smallest, times the number of pairs.
    value
        What to give: the ``"weight"``, its ``"se"``, or its ``"qvalue"`` among the pair's senders and receivers.
    key
        The result's name.

    Returns
    -------
    Sender types (rows) by receiver types (columns). NaN marks a receiver that is too rare, or a sender that lacks
    the gene or that fewer than 20 of the receivers have in range.
    """
    if value not in ("weight", "se", "qvalue"):
        raise ValueError(f"value must be 'weight', 'se' or 'qvalue'; found {value!r}.")
    responses = Responses(adata, key)
    return senders_of(adata, key, responses, responses.choose(source, target, module), groupby, value)


def senders_of(
    adata: AnnData, key: str, responses: Responses, pairs: pd.DataFrame, groupby: str | None, value: str
) -> pd.DataFrame:
    """Give :func:`senders` for chosen pairs."""
    result, pairs = responses.result, pairs[:MAX_PAIRS]
    tested = next(iter(result["senders"]["groupby"]), None)
    if (groupby := groupby or result["params"].get("cell_type_key", tested)) is None:
        raise ValueError("Pass groupby, the obs column of cell types, since the fit had no cell_type_key.")
    if result["graph"]["kind"] != "space" or result["format_version"] == 1:
        table = _share_of_strength(adata, key, responses, pairs, labels_of(adata, groupby, "groupby"))
        return table if value == "weight" else table * np.nan
    tests, pairs = readable(result["senders"]), pairs.drop_duplicates(["source", "target"])
    if groupby not in {result["params"].get("cell_type_key"), *tests["groupby"]} and len(pairs):
        raise ValueError(f"Senders were not tested by {groupby!r}. Run tl.geass with cell_type_key={groupby!r}.")
    tests = tests[tests["groupby"] == groupby].merge(pairs[["source", "target", "slope"]])
    if tests.empty and len(pairs):
        raise KeyError("No senders are stored for these pairs. For a pair of genes, tl.geass_pairs adds them.")
    if len(pairs) > 1:
        tests["weight"] *= np.sign(tests["slope"])
    by_types = tests.groupby(["sender", "receiver"])
    combined = (
        by_types["qvalue"].min().mul(by_types.size()).clip(upper=1) if value == "qvalue" else by_types[value].mean()
    )
    if groupby not in list(adata.obs.columns):
        return combined.unstack()
    names = labels_of(adata, groupby, "groupby").categories
    names = names.append(pd.Index(tests["sender"].unique()).difference(names))
    return combined.unstack().reindex(index=names.rename("sender"), columns=names.rename("receiver")).astype(float)


def _share_of_strength(
    adata: AnnData, key: str, responses: Responses, pairs: pd.DataFrame, types: pd.Categorical
) -> pd.DataFrame:
    """Share each cell's strength among the cells that act on it, by their weight and their level of the source."""
    graph, levels = row_mean(slot(adata, "obsp", f"{key}_graph")), np.asarray(slot(adata, "obsm", f"{key}_level"))
    genes, size = pd.Index(np.asarray(responses.result["genes"], object)), len(types.categories)
    member, table = np.eye(size, dtype=np.float32)[types.codes], np.zeros((size, size))
    for found in responses.each(pairs):
        sent = levels[:, genes.get_loc(found.pair.source)]
        supplied = (graph @ (member * (sent - sent.min() + 1e-6)[:, None]))[found.cells]
        supplied *= (found.fitted * found.response / np.maximum(supplied.sum(1), 1e-9))[:, None]
        table += supplied.T @ member[found.cells] / adata.n_obs / len(pairs)
    return pd.DataFrame(table, types.categories.rename("sender"), types.categories.rename("receiver"))
