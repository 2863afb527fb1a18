"""The stages of GEASS in order: scan the pairs, train the network, test it, call, and describe each cell."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from causal_sc._runtime import progress, torch_stream

from .graph import FOLDS, Tile, split
from .heldout import confirm
from .scan import Scan
from .start import pool_, start_from
from .tiles import Source, tile_size
from .train import WIDTH, Trained, train
from .verdict import Selection, select

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from causal_sc._geass.settings import Settings

    from .confounders import Confounders
    from .field import Field

CANDIDATES = 64
PROFILE_VALUES = 50_000_000
MIN_DOF = 20


@dataclass(frozen=True)
class Profiles:
    """Per cell: the embeddings f and g, and the ``level`` and unexplained ``response`` of the selected ``genes``."""

    embedding: NDArray[np.float32]
    genes: NDArray[np.intp]
    level: NDArray[np.float32]
    response: NDArray[np.float32]


@dataclass(frozen=True)
class Fit:
    """A whole result. ``gate`` is each gene's open probability, averaged over the copies of the network."""

    selection: Selection
    profiles: Profiles
    gate: NDArray[np.float32]
    score: NDArray[np.float32]
    trained: Trained | None
    n_factors: int
    n_tiles: int


@torch.inference_mode(False)
@torch.no_grad()
def fit(data: Source, settings: Settings, rng: np.random.Generator) -> Fit:
    """Run GEASS."""
    tiles = split(data.links, tile_size(data.matrix.shape[1]), rng)
    field, scan, confounders = _sweep(data, tiles)
    scores = scan.scores()
    trained, members = None, None
    if settings.network:
        trained = _train(tiles[0], field, scan.training, settings, torch_stream(rng, data.device))
        # Along a flow every patch borders on many others, so no fold is truly held out and nothing is confirmed.
        if settings.fdr is not None and field.kind != "flow":
            members = confirm(field, trained, field.tensor(tiles[0].fold), settings.fdr)
    del scan
    gate, side = _gates(trained, len(scores.z))
    selection = select(field, scores, members, (gate, side), settings)
    profiles = _profiles(data, tiles, field, confounders, selection, trained)
    # Along a flow, z holds for both readings of a pair, and the scan lists the drifting gene first.
    score = (scores.z.T if field.kind == "flow" else scores.z).cpu().numpy()
    return Fit(selection, profiles, gate, score, trained, field.confounders.factors.shape[1], len(tiles))


def _sweep(data: Source, tiles: list[Tile]) -> tuple[Field, Scan, list[Confounders]]:
    """Scan every tile. Only the first stays in memory, as a fair sample for the later stages."""
    values = data.read(tiles)
    with progress(len(tiles), "GEASS pairs") as bar:
        first = data.field(tiles[0], next(values))
        if first.dof < MIN_DOF:
            raise ValueError(
                f"{first.n} cells leave {first.dof} degrees of freedom after the covariates and their neighbour "
                f"means; at least {MIN_DOF} are needed. Use more cells or fewer covariates."
            )
        scan, confounders = Scan(first, first.tensor(tiles[0].fold)), [first.confounders]
        for tile in tiles[1:]:
            bar.update()
            field = data.field(tile, next(values))
            scan.add(field)
            confounders.append(field.confounders)
            del field
    return first, scan, confounders


def _train(tile: Tile, field: Field, z: Tensor, settings: Settings, stream: torch.Generator) -> Trained:
    n_genes = CANDIDATES if settings.moments else z.shape[1]
    fold = field.tensor(tile.fold)
    rows = fold != torch.arange(FOLDS, device=field.device)[:, None]
    if settings.fdr is None:
        z, rows = z.mean(0, keepdim=True), rows.any(0, keepdim=True)
    if settings.moments and field.kind != "flow":
        pool_(z, field.here.T @ field.here / field.n, field.n)
    starts = [start_from(one, n_genes, WIDTH) for one in z]
    discount = settings.discount and field.kind != "flow"  # the drift has already discounted similarity
    return train(
        field, starts, rows, stream,
        informed=settings.moments, discount=discount, penalty=settings.penalty,
    )  # fmt: skip


def _gates(trained: Trained | None, n_genes: int) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Give each gene's open probability, and whether it is used on the neighbours' side."""
    gate, side = np.zeros((2, n_genes), np.float32)
    if trained is not None:
        gates, genes = trained.network.gates, trained.genes.cpu().numpy()
        np.add.at(gate, genes, gates.p_open().cpu().numpy() / len(genes))
        np.add.at(side, genes, 0.5 - gates.mu[1].cpu().numpy())
    return gate, side > 0


def _profiles(
    data: Source,
    tiles: list[Tile],
    first: Field,
    confounders: list[Confounders],
    selection: Selection,
    trained: Trained | None,
) -> Profiles:
    """Describe every cell, reading again only the genes that were selected or that the network uses."""
    n = data.matrix.shape[0]
    ranked = np.argsort(-selection.score, kind="stable")
    kept = ranked[(selection.source | selection.sink)[ranked]][: max(PROFILE_VALUES // n, 2)]
    used = kept[:0] if trained is None else trained.genes[0].cpu().numpy()
    genes, place = np.unique(np.concatenate([kept, used]), return_inverse=True)
    at, selected, inputs = map(first.tensor, (genes, place[: len(kept)], place[len(kept) :]))
    level, response = np.zeros((2, n, len(kept)), np.float32)
    embedding = np.zeros((n, 0 if trained is None else 2 * WIDTH), np.float32)
    values = data.read(tiles[1:], genes)
    for tile, own in zip(tiles, confounders, strict=True) if len(genes) else ():
        field = first.of(at) if tile is tiles[0] else data.field(tile, next(values), own.of(at))
        level[tile.cells] = field.level[:, selected].cpu().numpy()
        response[tile.cells] = field.responses(selected).cpu().numpy()
        if trained is not None:
            x = field.here[:, inputs].expand(len(trained.genes), -1, -1)
            embedding[tile.cells] = torch.cat(trained.network.embed(x), 2)[0].cpu().numpy()
    return Profiles(embedding, kept, level, response)
