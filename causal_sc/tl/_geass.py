"""``tl.geass``: validate, fetch, compute, write."""

from __future__ import annotations

import logging
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Literal

import numpy as np

from causal_sc._inputs.covariates import read_covariates
from causal_sc._inputs.expression import read_expression
from causal_sc._inputs.graphs import read_graph
from causal_sc._inputs.slots import require_anndata
from causal_sc._results import require_free_key, write

from ._geass_slots import slots_of

if TYPE_CHECKING:
    from collections.abc import Iterable

    from anndata import AnnData
    from numpy.typing import ArrayLike

logger = logging.getLogger("causal_sc")

MAX_CELLS = 20_000_000
MAX_GENES = 5000
MAX_GENES_IN_TIME = 2000


def geass(
    adata: AnnData,
    graph: str = "spatial_connectivities",
    *,
    covariates: str | Iterable[str] | None = None,
    sample_key: str | None = None,
    fdr: float | None = 0.05,
    n_genes: int | None = None,
    graph_kind: Literal["auto", "space", "time"] = "auto",
    stages: Literal["both", "moments", "network"] = "both",
    objective: Literal["mte", "te"] = "mte",
    adjust: bool = True,
    penalty: float | None = None,
    layer: str | None = None,
    mask_var: str | ArrayLike | None = None,
    depth_key: str | None = None,
    check_smoothing: bool = True,
    key_added: str = "geass",
    device: str = "auto",
    rng: int | np.random.Generator | None = 0,
    copy: bool = False,
) -> AnnData | None:
    """Find source genes that act on sink genes across a spatial, velocity or time graph.

    *Source* always means cause: the gene in the neighbours, or the earlier one. Finding nothing is a normal
    result. The paper's plain procedure is ``stages="network", adjust=False, fdr=None, penalty=...``.

    Parameters
    ----------
    adata
        Counts or log-normalised expression. Counts are normalised and logged internally.
    graph
        The cell graph, in ``obsp`` or ``uns``: from Squidpy, scVelo, CellRank,
        :func:`~causal_sc.pp.time_graph` or your own.
    covariates
        Categorical or numeric ``obs`` columns to adjust for, in the cell and in its neighbours: cell type, batch.
        On a velocity graph leave out the clusters, which are the trajectory.
    sample_key
        The ``obs`` column of slides or samples. It is adjusted for, and spatial edges that cross it are dropped.
    fdr
        The false discovery rate, for pairs and for genes. ``None`` tests nothing and lets the gates select.
    n_genes
        Select exactly this many top genes instead. Pairs among them are still called at ``fdr``.
    graph_kind
        Overrides the reading of the graph. In a time graph, row is now and column is later.
    stages
        Run only the scan of pairs (``"moments"``) or only the gated network (``"network"``).
    objective
        ``"te"`` leaves out mTE's discount for genes that share a cell state.
    adjust
        Whether to remove depth, hidden factors and smooth spatial trends besides ``covariates``.
    penalty
        Fixes the cost of an open gate, in nats. By default it follows from the number of cells.
    layer
        Read this layer instead of ``X``.
    mask_var
        Model only these genes: a boolean array or the name of such a ``var`` column.
    depth_key
        The ``obs`` column of depths or size factors to divide counts by. By default a recorded total is used, and
        otherwise the sum over genes.
    check_smoothing
        Refuse values that look smoothed or imputed. Turn it off for a simulation without measurement noise.
    key_added
        Replaces ``geass`` in the names of the slots.
    device
        ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"mps"``.
    rng
        Seed of the folds and the network.
    copy
        Return a copy with the result instead of writing into ``adata``.

    Returns
    -------
    The copy if ``copy`` is set. These slots are written:

    ``var["geass_source"]``, ``var["geass_sink"]``
        The selected genes. A gene inside a chain, or in a pair with no direction, is both.
    ``var["geass_score"]``
        The z of the gene's best pair or, along a flow, its level's best correlation with another gene's drift.
    ``var["geass_module"]``
        The gene's module, from 0 for the strongest; -1 for none.
    ``var["geass_gate"]``
        The probability that the network's gate for the gene is open.
    ``varp["geass"]``
        The called pairs' signed effects. Row acts on column; a pair with no direction is entered both ways.
    ``obsm["X_geass"]``
        The network's embeddings: f, of the sinks, then g, of the sources.
    ``obsm["geass_level"]``, ``obsm["geass_response"]``, ``obsp["geass_graph"]``
        What :func:`~causal_sc.get.strength` reads: the selected genes as sources and as sinks, and each cell's
        weights on the cells that act on it.
    ``uns["geass"]``
        ``edges`` (see :func:`~causal_sc.get.edges`), ``params``, ``expression`` and ``graph`` (how the input was
        read), ``network`` (training), and ``genes`` (the columns of the two ``obsm`` matrices).

    Examples
    --------
    >>> import causal_sc as csc
    >>> adata = csc.datasets.series(n_genes=20)
    >>> csc.tl.geass(adata, graph="time_graph")
    >>> pairs = csc.get.edges(adata, "geass")
    """
    require_anndata(adata)
    _check(fdr, n_genes, stages, objective, penalty)
    require_free_key(adata, "geass", key_added)
    if adata.n_obs > MAX_CELLS:
        raise ValueError(f"adata has {adata.n_obs:,} cells; the limit is {MAX_CELLS:,}. Run a few samples at a time.")
    from causal_sc._geass.fit import fit
    from causal_sc._geass.graph import Links
    from causal_sc._geass.tiles import Source
    from causal_sc._geass.verdict import Settings
    from causal_sc._runtime import pick_device

    where, stream = pick_device(device), np.random.default_rng(rng)
    names = [covariates] if isinstance(covariates, str) else list(() if covariates is None else covariates)
    read = partial(read_expression, adata, layer=layer, mask_var=mask_var, depth_key=depth_key)
    expression = read(max_genes=MAX_GENES, check_smoothing=check_smoothing)
    known = read_covariates(adata, names if sample_key is None else [*names, sample_key], expression.cells)
    cell_graph = read_graph(
        adata, graph, kind=graph_kind, sample_key=sample_key, cells=expression.cells, categories=known.codes
    )
    links = Links.read(cell_graph.weights, cell_graph.kind)
    if links.kind == "flow" and stages == "network" and fdr is not None:
        raise ValueError("Along a flow the network cannot be tested on its own. Pass fdr=None, or stages='both'.")
    if links.kind == "track" and len(expression.genes) > MAX_GENES_IN_TIME:
        expression = read(max_genes=MAX_GENES_IN_TIME, check_smoothing=False)
    if n_genes is not None and n_genes > len(expression.genes):
        raise ValueError(f"n_genes={n_genes} is more than the {len(expression.genes)} genes that can be modelled.")

    data = Source(expression.matrix, links, known.design, expression.depth, adjust, where)
    settings = Settings(fdr, n_genes, stages != "network", stages != "moments", objective == "mte", penalty)
    result = fit(data, settings, stream)
    given = {
        "graph": graph, "covariates": np.array(known.names, dtype=object), "sample_key": sample_key, "fdr": fdr,
        "n_genes": n_genes, "stages": stages, "objective": objective, "adjust": adjust, "layer": layer,
        "depth_key": depth_key, "device": str(where), "rng": int(rng) if isinstance(rng, Integral) else None,
    }  # fmt: skip
    params = {name: value for name, value in given.items() if value is not None}
    slots = slots_of(result, adata.shape, expression, links, cell_graph.report, params, key_added)
    logger.info(
        "GEASS called %d pairs; %d genes are sources and %d are sinks.",
        result.selection.called.sum(), result.selection.source.sum(), result.selection.sink.sum(),
    )  # fmt: skip
    return write(adata, slots, copy=copy)


def _check(fdr: float | None, n_genes: int | None, stages: str, objective: str, penalty: float | None) -> None:
    if fdr is not None and not 0 < fdr < 1:
        raise ValueError(f"fdr must lie between 0 and 1; found {fdr!r}.")
    if n_genes is not None and not (isinstance(n_genes, Integral) and n_genes > 0):
        raise ValueError(f"n_genes must be a positive whole number; found {n_genes!r}.")
    if stages not in ("both", "moments", "network"):
        raise ValueError(f"stages must be 'both', 'moments' or 'network'; found {stages!r}.")
    if objective not in ("mte", "te"):
        raise ValueError(f"objective must be 'mte' or 'te'; found {objective!r}.")
    if penalty is not None and not 0 <= penalty < np.inf:
        raise ValueError(f"penalty must be a non-negative number; found {penalty!r}.")
    if stages == "moments" and fdr is None:
        raise ValueError("fdr=None lets the network's gates select, so it cannot go with stages='moments'.")
