"""A forward cell graph from pseudotime or real time."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse

from causal_sc._inputs.slots import as_text, column, examples, in_memory, require_anndata
from causal_sc._results import require_free_slots, write

if TYPE_CHECKING:
    from collections.abc import Iterable

    from anndata import AnnData
    from numpy.typing import NDArray

logger = logging.getLogger("causal_sc")

WRITER = "causal_sc.pp.time_graph"
N_LINKS = 10
TRACK_STEPS = 5
MAX_STAGES = 20
STAGE_CELLS = 20
MAX_TIME_POINTS = 100  # with more distinct values, the time of a snapshot is a pseudotime


def time_graph(
    adata: AnnData,
    time_key: str,
    *,
    groupby: str | Iterable[str] | None = None,
    tracked: bool | None = None,
    key_added: str = "time_graph",
    copy: bool = False,
) -> AnnData | None:
    """Link each cell to later cells, for :func:`~causal_sc.tl.geass` on data without velocity.

    In a *snapshot*, each row is another cell. Time is cut into at most 20 stages, and each cell is linked to 10
    cells spread over the next stage. Expression plays no part, so similarity cannot pass for direction. In
    *tracked* data, the rows of a group are one system measured again and again, and each is linked to its next 5.

    Parameters
    ----------
    adata
        The cells.
    time_key
        The ``obs`` column of times: numbers, dates, or an ordered categorical. Cells without one get no links.
    groupby
        The ``obs`` columns of lineages, samples or tracks. Links stay within a group.
    tracked
        By default, data are tracked if times are evenly spaced and never repeat within a group. Pass ``False``
        for a pseudotime that was turned into ranks, and ``True`` for tracks with uneven steps.
    key_added
        Where to store the graph. A graph that this function did not make is never replaced.
    copy
        Return a copy with the graph instead of writing into ``adata``.

    Returns
    -------
    The copy if ``copy`` is set. ``obsp["time_graph"]`` is written: row is now and column is later.
    ``uns["time_graph_info"]`` records how it was made, which lets a later call replace it.

    Examples
    --------
    >>> import causal_sc as csc
    >>> adata = csc.datasets.trajectory(n_cells=300, n_genes=100)
    >>> csc.pp.time_graph(adata, "pseudotime", groupby="lineage")
    >>> adata.obsp["time_graph"].shape
    (300, 300)
    """
    require_anndata(adata)
    time = _times(column(adata, "obs", time_key, "time_key"), time_key)
    group, known = np.zeros(adata.n_obs, np.int64), np.isfinite(time)
    if known.sum() < 2:
        raise ValueError(
            f"time_key: adata.obs[{time_key!r}] is missing (NaN) or infinite in {(~known).sum():,} of {len(known):,} "
            "cells. Compute it again, or name another column."
        )
    for name in [groupby] if isinstance(groupby, str) else groupby or ():
        labels = column(adata, "obs", name, "groupby")
        group = pd.factorize(group * (adata.n_obs + 1) + as_text(labels).codes)[0]
        known &= labels.notna().to_numpy()
        if not known.any():
            raise ValueError(f"groupby: adata.obs[{name!r}] is missing (NaN) in every cell that has a time.")
    # Ties are broken by name, so that the order of the cells does not matter.
    name_rank = np.argsort(np.argsort(np.asarray(adata.obs_names, str), kind="stable"))
    cells = np.flatnonzero(known)[np.lexsort([name_rank[known], time[known], group[known]])]
    time, group = time[cells], group[cells]
    steps = np.diff(time)[np.diff(group) == 0]
    if not (steps > 0).any():
        raise ValueError(f"adata.obs[{time_key!r}] takes a single value within each group, so no cell is later.")
    if tracked is None:
        tracked = bool(steps.min() > 0 and np.isclose(steps, np.median(steps), rtol=1e-3, atol=0).mean() > 0.9)
    elif tracked and not steps.min():
        raise ValueError(
            f"tracked=True, but adata.obs[{time_key!r}] repeats within a group. Name the tracks in groupby."
        )
    now, later = _along_tracks(group) if tracked else _between_stages(time, group)
    logger.info("Linked %d cells as %s.", len(cells), "tracks" if tracked else "a snapshot")
    graph = sparse.csr_matrix((np.ones(len(now), bool), (cells[now], cells[later])), (adata.n_obs,) * 2)
    graph = graph.astype(np.float32)
    _require_free(adata, key_added, graph)
    estimated = bool(not tracked and len(np.unique(time)) > MAX_TIME_POINTS)
    record = {"written_by": WRITER, "time_key": time_key, "tracked": tracked, "estimated": estimated}
    return write(adata, {"obsp": {key_added: graph}, "uns": {f"{key_added}_info": record}}, copy=copy)


def pseudotime_of(adata: AnnData, key: str) -> NDArray[np.float64] | None:
    """Give the pseudotime that this function cut into the stages of a graph. It is NaN if that column is gone."""
    record = adata.uns.get(f"{key}_info")
    if not (isinstance(record, Mapping) and in_memory(record.get("estimated"))):
        return None
    if (name := str(in_memory(record["time_key"]))) not in list(adata.obs.columns):
        return np.full(adata.n_obs, np.nan)
    time = _times(column(adata, "obs", name, "time_key"), name)
    return np.where(np.isfinite(time), time, np.nan)


def _require_free(adata: AnnData, key: str, graph: sparse.csr_matrix) -> None:
    """Let a graph replace only one that this function made, or its equal."""
    slots, record = [("obsp", key), ("uns", f"{key}_info")], adata.uns.get(f"{key}_info")
    recorded = isinstance(record, Mapping) and record.get("written_by") == WRITER
    equal = key in adata.obsp and not (sparse.csr_matrix(in_memory(adata.obsp[key])) != graph).nnz
    require_free_slots(adata, key, slots, ours=slots if recorded else slots[:1] if equal else [])


def _times(values: pd.Series, name: str) -> NDArray[np.float64]:
    if isinstance(values.dtype, pd.CategoricalDtype) and values.cat.ordered:
        return np.where(values.notna(), values.cat.codes, np.nan)
    if values.dtype.kind in "mM":
        return (values - values.min()).dt.total_seconds().to_numpy(float)
    numbers = pd.to_numeric(values.astype(object) if values.dtype.kind == "O" else values, errors="coerce")
    if (text := numbers.isna() & values.notna()).any():
        raise ValueError(
            f"time_key: adata.obs[{name!r}] holds {examples(values[text].unique())}, whose order is not known. "
            "Convert it to numbers, or to pandas.Categorical(..., categories=[...], ordered=True)."
        )
    return numbers.to_numpy(float, na_value=np.nan)


def _along_tracks(group: NDArray[np.int64]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    now = np.repeat(np.arange(len(group)), TRACK_STEPS)
    later = now + np.tile(np.arange(1, TRACK_STEPS + 1), len(group))
    same = np.append(group, np.full(TRACK_STEPS, -1))[later] == group[now]
    return now[same], later[same]


def _between_stages(time: NDArray[np.float64], group: NDArray[np.int64]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Link cells, which come sorted by group and time. Equal times share a stage."""
    by_group = pd.Series(time).groupby(group)
    size, level = by_group.transform("size"), by_group.rank(method="dense")
    quantile = (by_group.rank(method="min") - 1) * np.clip(size // STAGE_CELLS, 2, MAX_STAGES) // size
    stage = np.where(level.groupby(group).transform("max") <= MAX_STAGES, level, quantile)
    first = np.flatnonzero(np.diff(stage, prepend=-1).astype(bool) | np.diff(group, prepend=-1).astype(bool))
    count = np.diff(first, append=len(time))
    own = np.repeat(np.arange(len(first)), count)
    now = np.flatnonzero(np.append(group[first[1:]], -1)[own] == group)
    own = own[now]
    # Every cell of the next stage receives about equally many links.
    # Each link is shifted by its own amount, so that shared successors chain all the cells of a stage together.
    shift = np.arange(N_LINKS) * 0.618
    place = (((now - first[own] + 0.5) / count[own])[:, None] + shift) % 1 + np.arange(N_LINKS)
    later = first[own + 1, None] + (place / N_LINKS * count[own + 1, None]).astype(np.intp)
    return np.repeat(now, N_LINKS), later.ravel()
