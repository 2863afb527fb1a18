"""Which perturbation to do next: to reach a state, or to settle the network."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causal_sc import get
from causal_sc._inputs.labels import parse_perturbations
from causal_sc._inputs.slots import require_anndata
from causal_sc._results import stored
from causal_sc._results.screens import nodes_of, predictor_of, symbols_of
from causal_sc._screen.design import target_matrix
from causal_sc._screen.model import Model
from causal_sc._screen.planning import information

from ._nodags_predict import check_counts, check_strength, targets_of

if TYPE_CHECKING:
    from collections.abc import Iterable

    from anndata import AnnData

MAX_TARGETS = 4
_BEAM = 20  # the best sets of one size, each of which is joined with each of as many best single targets
_SHORTLIST = 60  # singles that a neural mechanism simulates, chosen by the linear one


def nodags_rank(
    adata: AnnData,
    *,
    up: str | Iterable[str] = (),
    down: str | Iterable[str] = (),
    strength: float | None = None,
    max_targets: int = 1,
    n_top: int = 20,
    key: str = "nodags",
) -> pd.DataFrame:
    """Rank the perturbations that best move some genes up and others down.

    Parameters
    ----------
    adata
        Holds a result of :func:`nodags`.
    up, down
        The genes to raise and to lower. A perturbation gets no credit for moving its own target.
    strength
        As in :func:`nodags_predict`. Pass a positive number to rank activations after a knock-down screen.
    max_targets
        Also search combinations of up to this many targets, at most 4. The best of each size are extended by the best
        single targets, and observed combinations are always scored. One is listed only if it beats its parts by half
        its standard error.
    n_top
        How many perturbations to list.
    key
        The result's name.

    Returns
    -------
    Best first: ``perturbation``; ``score``, the mean predicted shift of the chosen genes in the wanted direction, in
    the units of the fitted matrix; its ``se``, as if the errors of those genes moved together; ``tested``, whether the
    screen perturbed every target with success; and the ``basis`` of :func:`nodags_predict`.

    Examples
    --------
    >>> import causal_sc as csc
    >>> adata = csc.datasets.screen(n_genes=15)
    >>> csc.tl.nodags(adata, covariates=["batch"])
    >>> best = csc.tl.nodags_rank(adata, up=["GENE01"], down=["GENE02"], max_targets=2)
    """
    require_anndata(adata)
    result = stored(adata, key, "nodags")
    check_strength(strength)
    check_counts(n_top=n_top, max_targets=max_targets)
    if max_targets > MAX_TARGETS:
        raise ValueError(f"max_targets may be at most {MAX_TARGETS}; found {max_targets}.")
    names, measured, model = targets_of(result), result["genes"], Model.from_arrays(result["model"])
    raised, lowered = (
        target_matrix(parse_perturbations(side, measured, symbols=result.get("symbols")), measured).sum(0) > 0
        for side in (up, down)
    )
    if (raised & lowered).any() or not len(genes := np.flatnonzero(raised | lowered)):
        raise ValueError("Name at least one gene in up or down, and none in both.")
    goal = (raised.astype(float) - lowered)[genes] / len(genes)

    def scored(sets: list[tuple[str, ...]], *, linear: bool = False) -> pd.DataFrame:
        hits = target_matrix(sets, names)
        predictor = predictor_of({**result, "model": {**result["model"], "flow": {}}} if linear else result)
        found, credit = predictor.predict(hits, genes, strength), goal * ~hits[:, genes].toarray()
        columns = {"score": (found.shift * credit).sum(1), "se": (found.se * np.abs(credit)).sum(1)}
        table = pd.DataFrame({"perturbation": sets, **columns, "tested": found.tested, "basis": found.basis})
        return table.sort_values(["score", "tested"], ascending=False, kind="stable")

    candidates = names[: len(measured)] if strength is not None else nodes_of(result)
    table = scored([(name,) for name in candidates], linear=True)
    table = scored(list(table["perturbation"][: max(n_top, _SHORTLIST)])) if model.flow else table
    best, beam = list(table["perturbation"][:_BEAM]), table
    done = [] if strength is not None or "shifts" not in result else result["shifts"]["hits"].tolil().rows
    for size in range(2, max_targets + 1):
        width = _BEAM // 2 if model.flow else _BEAM
        sets = {tuple(sorted({*old, *new})) for old in beam["perturbation"][:width] for new in best[:width]}
        if not (sets := {part for part in sets | {tuple(sorted(names[row])) for row in done} if len(part) == size}):
            break
        beam, earlier = scored(sorted(sets)), dict(zip(table["perturbation"], table["score"], strict=True))
        parts = [max(earlier.get(one[:at] + one[at + 1 :], 0) for at in range(size)) for one in beam["perturbation"]]
        table = pd.concat([table, beam[beam["score"] - beam["se"] / 2 > parts]])
    table = table.sort_values(["score", "tested"], ascending=False, kind="stable", ignore_index=True).head(n_top)
    return table.assign(perturbation=table["perturbation"].map("+".join))


def nodags_design(
    adata: AnnData,
    edge: tuple[str, str] | None = None,
    *,
    n_cells: int | None = None,
    n_top: int = 20,
    key: str = "nodags",
) -> pd.DataFrame:
    """Rank the perturbations, new or repeated, that would best settle the edges in doubt.

    An edge is in doubt if its probability is neither near 0 nor near 1. One that rests on co-variation counts as at
    most even odds, since only a perturbation can have it called.

    Parameters
    ----------
    adata
        Holds a result of :func:`nodags`.
    edge
        A source and a target. Only this edge counts, with those that could take its place: its reverse, and the other
        edges into its target.
    n_cells
        The cells that the new perturbation would get; by default as many as the screen's usual one.
    n_top
        How many perturbations to list.
    key
        The result's name.

    Returns
    -------
    Best first: ``perturbation``; ``information``, the expected bits that it would give about which edges exist;
    ``n_edges``, the number that it bears on; ``target``, that of the edge it would tell most about; and ``tested``,
    whether the screen has perturbed it already.

    Examples
    --------
    >>> import causal_sc as csc
    >>> adata = csc.datasets.screen(n_genes=15, n_targets=8)
    >>> csc.tl.nodags(adata, covariates=["batch"])
    >>> following = csc.tl.nodags_design(adata)
    """
    require_anndata(adata)
    result = stored(adata, key, "nodags")
    model, nodes, sizes = Model.from_arrays(result["model"]), pd.Index(nodes_of(result)), result["efficacy"]["n_cells"]
    check_counts(n_top=n_top, **({} if n_cells is None else {"n_cells": n_cells}))
    edges = get.edges(adata, key, uncalled=True)
    if edge is not None:
        ends = parse_perturbations(edge, nodes, symbols=symbols_of(result, nodes.to_numpy()))
        if list(map(len, ends)) != [1, 1]:
            raise ValueError(f"edge must be a source and a target, as in ('A', 'B'); found {edge!r}.")
        (cause,), (effect,) = ends
        edges = edges[(edges["target"] == effect) | ((edges["source"] == effect) & (edges["target"] == cause))]
    edges = edges[edges["target"].isin(result["genes"])]
    source, target = nodes.get_indexer(edges["source"]), nodes.get_indexer(edges["target"])
    usual = (
        np.median(result["shifts"]["se"], 0)
        if "shifts" in result
        else model.scale[: model.n_genes] / sizes.median() ** 0.5
    )
    z = (
        edges["weight"]
        * (model.push * model.scale)[source]
        / usual[target]
        * np.sqrt((n_cells or sizes.median()) / sizes.median())
    )
    probability = edges["probability"].where(edges["called"], edges["probability"].clip(upper=0.5))
    edges = edges.assign(information=information(probability.to_numpy(), z.to_numpy()), tested=model.tested[source])
    by_source = edges[edges["information"] > 0.01].sort_values("information", ascending=False).groupby("source")
    table = by_source.agg(
        information=("information", "sum"),
        n_edges=("target", "size"),
        target=("target", "first"),
        tested=("tested", "first"),
    )
    return table.rename_axis("perturbation").sort_values("information", ascending=False).head(n_top).reset_index()
