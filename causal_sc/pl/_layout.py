"""Where the genes of a network go, so that labels cover neither each other nor other genes' edges."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAX_EDGE = 110.0  # points; a small network is not stretched over the whole axes
GAP = np.array([16.0, 14.0])  # points between labels, which leaves room for an arrow head
N_STEPS = 150


def place(links: NDArray[np.intp], sizes: NDArray[np.float64], room: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give the centres of labels of these ``sizes`` (genes by 2) in a box of size ``room``, all in points."""
    xy = _pack(_parts(links, len(sizes)), room[0] / room[1] / 1.2)
    xy -= (xy.max(0) + xy.min(0)) / 2
    xy *= np.minimum((room - sizes.max(0)) / np.maximum(np.ptp(xy, axis=0), 1e-6), MAX_EDGE)
    return spread(xy, links, sizes, room) + room / 2


def _parts(links: NDArray[np.intp], n_genes: int) -> list[tuple[list[int], NDArray[np.float64]]]:
    """Lay out each connected part with edges of about unit length, lying along x, the largest first."""
    import networkx as nx

    graph = nx.empty_graph(n_genes)
    graph.add_edges_from(links.tolist())
    # Longer edges between busy genes open up the core, and shorter ones draw the leaves in.
    lengths = {
        (a, b): min(graph.degree[a], graph.degree[b]) ** 0.6 + max(graph.degree[a], graph.degree[b]) / 20
        for a, b in graph.edges
    }
    nx.set_edge_attributes(graph, lengths, "length")
    parts, rng = [], np.random.default_rng(0)
    for members in sorted(map(sorted, nx.connected_components(graph)), key=len, reverse=True):
        xy = np.zeros((1, 2))
        if len(members) > 1:
            part = graph.subgraph(members)
            # Classical scaling gives a start with few crossings; the jitter parts genes that have the same links.
            squared = nx.floyd_warshall_numpy(part, members, weight="length") ** 2
            values, axes = np.linalg.eigh(squared.mean(0) + squared.mean(1)[:, None] - squared - squared.mean())
            start = axes[:, -2:] * np.sqrt(np.abs(values[-2:]) / 2) + rng.normal(0, 0.1, (len(members), 2))
            found = nx.kamada_kawai_layout(part, pos=dict(zip(members, start, strict=True)), weight="length")
            xy = np.array([found[gene] for gene in members])
            xy = (xy - xy.mean(0)) / np.mean([np.linalg.norm(found[a] - found[b]) for a, b in part.edges])
            xy = xy @ np.linalg.svd(xy)[2].T
            xy *= np.where(xy[0] > 0, -1, 1)  # the first gene, the strongest source, is on the left
        parts.append((members, xy - xy.min(0)))
    return parts


def _pack(parts: list[tuple[list[int], NDArray[np.float64]]], aspect: float) -> NDArray[np.float64]:
    """Set the parts in rows, like words on a page."""
    boxes = np.array([xy.max(0) for _, xy in parts]) + np.array([0.9, 0.6])
    width = max(boxes[:, 0].max(), np.sqrt(boxes.prod(1).sum() * aspect))
    placed = np.zeros((sum(len(members) for members, _ in parts), 2))
    left = top = bottom = 0.0
    for (members, xy), box in zip(parts, boxes, strict=True):
        if left + box[0] / 2 > width:
            left, top = 0.0, bottom
        placed[members] = (xy + np.array([left, top])) * [1, -1]
        left, bottom = left + box[0], max(bottom, top + box[1])
    return placed


def spread(
    xy: NDArray[np.float64], links: NDArray[np.intp], sizes: NDArray[np.float64], room: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Push labels off each other and, at first, off the edges that pass under them."""
    xy = xy + np.random.default_rng(0).normal(0, 1e-3, xy.shape)
    reach, limit = (sizes[:, None] + sizes) / 2 + GAP, np.maximum(room - sizes, 0) / 2
    foreign = (np.arange(len(xy))[:, None, None] != links).all(2)
    clearance = sizes[:, None] / 2 + 8
    for step in range(N_STEPS):
        xy += _push(xy[:, None] - xy, reach).sum(1) / 2
        if step < 0.7 * N_STEPS:
            offset, along = xy[:, None] - xy[links[:, 0]], xy[links[:, 1]] - xy[links[:, 0]]
            share = np.clip((offset * along).sum(2) / ((along**2).sum(1) + 1e-9), 0, 1)
            push = _push(offset - share[..., None] * along, clearance) * foreign[..., None]
            xy += push.sum(1) / 2
            np.subtract.at(xy, links, push.sum(0)[:, None] / 8)
        xy = np.clip(xy, -limit, limit)
    return xy


def _push(offset: NDArray[np.float64], reach: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give the move that takes each offset out of a rounded box whose half-sides are ``reach``."""
    depth = np.sqrt(np.sqrt(np.square(np.square(offset / reach)).sum(-1, keepdims=True)))
    return offset * np.maximum(1 / np.maximum(depth, 1e-9) - 1, 0)
