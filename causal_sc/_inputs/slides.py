"""Which cells lie on one slide, when several slides or fields of view share the same coordinates."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from .slots import as_text, column, in_memory

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

    from anndata import AnnData
    from numpy.typing import NDArray

    Codes = NDArray[np.intp]
    Pairs = tuple[NDArray[np.intp], NDArray[np.intp]]

# Cells that differ in the first are never neighbours. Those that differ in the second are if the parts are tiles.
SLIDE = re.compile(r"(tissue[ _.]?)?(slide|slice|section|library|sample)s?([ _.]?(id|key|name))?", re.IGNORECASE)
PART = re.compile(
    r"(.*[ _.])?(fov|field|field[ _.]of[ _.]view|roi|image|img|tile|core|well|position|point|region|puck|slide|slice"
    r"|section|library|sample|specimen|batch|run|replicate|patient|donor|subject|animal|mouse|embryo|orig.ident)s?"
    r"([ _.]?(id|key|name|number|num|nb|no|index|idx|label)s?)?",
    re.IGNORECASE,
)
CELL_TYPE = re.compile(r"type|clust|class|leiden|louvain|annot|label|state|lineage|phase", re.IGNORECASE)
COMPONENTS = "the graph's connected parts"
MIN_CELLS = 20  # on an average slide
N_PAIRS = 50_000


def coordinates(adata: AnnData, cells: NDArray[np.intp]) -> NDArray[np.float64] | None:
    """Give the cells' positions, if all are known."""
    if "spatial" not in adata.obsm:
        return None
    xy = np.asarray(in_memory(adata.obsm["spatial"]), float)[cells].reshape(len(cells), -1)
    return xy if np.isfinite(xy).all() else None


def find_slides(
    adata: AnnData,
    graph: sparse.csr_array,
    cells: NDArray[np.intp],
    sample_key: str | None,
    categories: Mapping[str, Codes],
    *,
    ask: bool,
) -> tuple[list[str], Codes | None]:
    """Give the columns that tell slides apart, and each cell's slide.

    ``sample_key`` is one. Any other column is added if its categories lie on top of each other within the slides
    found so far. With ``ask``, a column that may be either slides or kinds of cell is an error.
    """
    xy, edges = coordinates(adata, cells), _edges(graph)
    names, slide = [], np.zeros(len(cells), np.intp)
    if sample_key is not None:
        names, slide = [sample_key], _codes(column(adata, "obs", sample_key, "sample_key").iloc[cells])
    near, doubtful = None, []
    for name, codes in _candidates(adata, graph, cells, categories):
        joint = pd.factorize(slide * (codes.max() + 1) + codes, sort=True)[0]
        if joint.max() == slide.max():
            continue
        if sample_key is not None or not SLIDE.fullmatch(name):
            near = near or _nearest(xy, slide, edges)
            if not _are_overlaid(name, codes, slide, near, edges, xy):
                if xy is not None and _may_be_overlaid(codes, slide, near):
                    doubtful.append((name, codes))
                continue
        names, slide, near = [*names, name], joint, None
    for name, codes in doubtful if ask and sample_key is None else ():
        if _may_be_overlaid(codes, slide, near := near or _nearest(xy, slide, edges)):
            raise ValueError(
                f"The categories of adata.obs[{name!r}] are stored one after another and lie on top of each other, as "
                f"slides or fields of view do, and the graph joins them. If they are such, pass sample_key={name!r}. "
                "If their cells really are neighbours, pass graph_kind='space'."
            )
    return names, slide if names else None


def within_slides(
    graph: sparse.csr_array, slide: Codes, xy: NDArray[np.float64] | None
) -> tuple[sparse.csr_array, int]:
    """Drop the edges that cross slides, and count them.

    In a graph of nearest neighbours they took the place of true ones. If they were many, each cell is joined to as
    many nearest cells of its own slide instead. In a graph of all cells within a radius, they displaced none.
    """
    degree, kept = np.diff(graph.indptr), graph.copy()
    kept.data[np.repeat(slide, degree) != slide[graph.indices]] = 0
    kept.eliminate_zeros()
    n_crossing = int(graph.nnz - kept.nnz)
    if xy is None or n_crossing < 0.1 * graph.nnz or _is_radius_graph(graph, xy):
        return kept, n_crossing
    points, k = _apart(xy, slide), max(int(np.median(degree)), 1)
    end = KDTree(points, balanced_tree=False).query(points, min(k + 1, len(xy)))[1]
    start = np.broadcast_to(np.arange(len(xy))[:, None], end.shape)
    near = (start != end) & (slide[start] == slide[end])
    return sparse.csr_array((np.ones(near.sum(), np.float32), (start[near], end[near])), graph.shape), n_crossing


def _is_radius_graph(graph: sparse.csr_array, xy: NDArray[np.float64]) -> bool:
    (start, end), some = _edges(graph), slice(None, None, len(xy) // 200 + 1)
    radius = np.linalg.norm(xy[start] - xy[end], axis=1).max()
    inside = KDTree(xy, balanced_tree=False).query_ball_point(xy[some], radius, return_length=True) - 1
    return bool(inside.sum() <= 1.05 * np.diff(graph.indptr)[some].sum())


def _apart(xy: NDArray[np.float64], slide: Codes) -> NDArray[np.float64]:
    """Stack the slides along a further axis, farther apart than any is wide."""
    return np.column_stack([xy, slide * (2 * np.ptp(xy, axis=0).sum() + 1)])


def _codes(values: pd.Series) -> Codes:
    return as_text(values).remove_unused_categories().codes.astype(np.intp)


def _candidates(
    adata: AnnData, graph: sparse.csr_array, cells: NDArray[np.intp], categories: Mapping[str, Codes]
) -> Iterator[tuple[str, Codes]]:
    """Yield slides before their parts, and coarse columns before fine ones."""
    found = dict(categories)
    for name in adata.obs.columns:
        if name not in found:
            values = column(adata, "obs", name, "graph").iloc[cells]
            measured = values.dtype.kind == "f" and values.iloc[:1000].nunique() > min(len(cells), 1000) / 2
            if not measured and values.nunique() <= len(cells) / MIN_CELLS:
                found[str(name)] = _codes(values)
    for name in sorted(found, key=lambda n: (not SLIDE.fullmatch(n), not PART.fullmatch(n), found[n].max(), n)):
        if PART.fullmatch(name) or not CELL_TYPE.search(name):
            yield name, found[name]
    count, parts = connected_components(graph, directed=False)
    if np.bincount(parts)[parts].mean() > 5 * MIN_CELLS and count <= len(cells) / MIN_CELLS:
        yield COMPONENTS, parts.astype(np.intp)


def _edges(graph: sparse.csr_array) -> Pairs:
    chosen = np.arange(0, graph.nnz, graph.nnz // N_PAIRS + 1)
    return np.searchsorted(graph.indptr, chosen, "right") - 1, graph.indices[chosen]


def _nearest(xy: NDArray[np.float64] | None, slide: Codes, edges: Pairs) -> Pairs:
    """Pair cells with their nearest neighbour on the same slide or, without positions, with those in the graph."""
    if xy is None:
        start, end = edges
    else:
        apart = _apart(xy, slide)
        start = np.arange(0, len(xy), len(xy) // N_PAIRS + 1)
        first, second = KDTree(apart, balanced_tree=False).query(apart[start], 2)[1].T
        end = np.where(first == start, second, first)
    within = slide[start] == slide[end]
    return start[within], end[within]


def _mixing(codes: Codes, slide: Codes, pairs: Pairs) -> float:
    """Give the share of pairs that cross categories, over the share if categories were shuffled within slides."""
    joint = pd.factorize(slide * (codes.max() + 1) + codes)[0]
    chance = (1 - np.bincount(joint)[joint] / np.bincount(slide)[slide])[pairs[0]].sum()
    return float((codes[pairs[0]] != codes[pairs[1]]).sum() / chance) if chance >= MIN_CELLS else 0.0


def _are_overlaid(
    name: str, codes: Codes, slide: Codes, near: Pairs, edges: Pairs, xy: NDArray[np.float64] | None
) -> bool:
    """Tell slides laid over each other from tiles, which meet only at their borders, and from cells that mingle."""
    if _mixing(codes, slide, near) < 0.5:
        return False
    if PART.fullmatch(name) or (codes[edges[0]] == codes[edges[1]]).all():
        return True
    if xy is None:
        return False
    # Cells of one slide cannot overlap, so the very closest pairs all join different slides.
    length, same = np.square(xy[near[0]] - xy[near[1]]).sum(1), codes[near[0]] == codes[near[1]]
    closest = length <= np.quantile(length, 0.2)
    expected = closest.sum() * np.square(np.bincount(codes) / len(codes)).sum()
    return bool(expected >= MIN_CELLS and same[closest].sum() < 0.15 * expected)


def _may_be_overlaid(codes: Codes, slide: Codes, near: Pairs) -> bool:
    """Say whether categories were concatenated and mingle at random. Kinds of cell seldom do either."""
    return np.count_nonzero(np.diff(codes)) == len(np.unique(codes)) - 1 and _mixing(codes, slide, near) > 0.9
