"""``tl.geass``: validate, fetch, compute, write."""

from __future__ import annotations

from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from causal_sc._geass.settings import Settings
from causal_sc._inputs.candidates import listed
from causal_sc._inputs.slots import require_anndata
from causal_sc._results import require_free_key

from ._geass_inputs import read_inputs
from ._report import store_and_report

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    import pandas as pd
    from anndata import AnnData
    from numpy.typing import ArrayLike

MAX_CELLS = 20_000_000


def geass(
    adata: AnnData,
    graph: str = "spatial_connectivities",
    *,
    cell_type_key: str | None = None,
    covariates: str | Iterable[str] | None = None,
    sample_key: str | None = None,
    sources: str | Iterable[str] | None = None,
    targets: str | Iterable[str] | None = None,
    prior: pd.DataFrame | Sequence[pd.DataFrame] | None = None,
    fates: str | Iterable[str] | None = None,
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

    *Source* always means cause: the gene in the neighbours, or the regulator. There are three kinds of finding:
    :func:`~causal_sc.get.programmes`, :func:`~causal_sc.get.edges` and :func:`~causal_sc.get.associations`, which are
    no causes. The call ends with a :func:`~causal_sc.get.summary`. The paper's plain procedure is
    ``stages="network", adjust=False, fdr=None, penalty=...``.

    Parameters
    ----------
    adata
        Counts or log-normalised expression. Counts are normalised and logged internally.
    graph
        The cell graph, in ``obsp`` or ``uns``: from Squidpy, scVelo, CellRank,
        :func:`~causal_sc.pp.time_graph` or your own. In tissue, ranges are taken from ``obsm["spatial"]`` where
        there is one, and else from steps on the graph. Along time, rates are taken from the layers ``spliced`` and
        ``unspliced`` where there are any.
    cell_type_key
        The ``obs`` column of cell types or, for spots, the ``obsm`` table of their proportions. In tissue, types are
        adjusted for, each is a receiver of its own, and each can be a source. Along time they are not adjusted for,
        and name the fates.
    covariates
        Further categorical or numeric ``obs`` columns to adjust for, in the cell and in its neighbours. On a velocity
        graph leave out the clusters, which are the trajectory.
    sample_key
        The ``obs`` column of slides or samples. It is adjusted for, and spatial edges that cross it are dropped.
    sources, targets
        Test only these genes as sources or as sinks, which gains power. Along time, name the transcription factors.
        In tissue, ``sources`` may name cell types.
    prior
        A table of what is known, or a list of tables. With the columns ``source``, ``target`` and perhaps ``weight``,
        only those pairs are tested, and in tissue each source also against its whole set. With ``ligand`` and
        ``receptor``, only ligands are sources, and each finding in tissue lists its receivers' receptors.
    fates
        Along time, two or more terminal cell types, or the ``obsm`` key of CellRank's fate probabilities. Each fate
        gets :func:`~causal_sc.get.drivers`, and the edges of its own lineage.
    fdr
        The false discovery rate. ``None`` calls no pair and lets the gates select.
    n_genes
        Select exactly this many top genes instead, significant or not. Pairs among them are still called at ``fdr``.
    graph_kind
        Overrides the reading of the graph. In a time graph, row is now and column is later.
    stages
        Run only the scan of pairs (``"moments"``) or only the gated network (``"network"``).
    objective
        ``"te"`` leaves out mTE's discount for genes that share a cell state.
    adjust
        Whether to remove depth, hidden states, spill-over and smooth trends besides ``covariates``.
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
        ``"cpu"``, ``"cuda"``, ``"mps"``, or ``"auto"``: CUDA if there is one, else the CPU.
    rng
        Seed of the folds and the network.
    copy
        Return a copy with the result instead of writing into ``adata``.

    Returns
    -------
    The copy if ``copy`` is set. These slots are written:

    ``var["geass_programme"]``, ``var["geass_role"]``
        The gene's best confirmed programme, from 0, and its role there: ``"source"`` or ``"sink"``. Else -1 and ``""``.
    ``obsm["geass_programmes"]``
        Each cell's score for each confirmed programme: its sinks' level, in standard deviations. NaN outside the
        programme's receivers.
    ``var["geass_source"]``, ``var["geass_sink"]``, ``var["geass_significant"]``
        The genes of the edges and, along time, of the confirmed programmes. A gene inside a chain, or in a pair with no
        direction, is both source and sink. With ``n_genes``, the last column is False for those that fill the list.
    ``var["geass_score"]``, ``var["geass_module"]``, ``var["geass_gate"]``
        The gene's evidence, summed over its findings, or else that of its best pair; its
        connected group of edges, from 0 for the strongest and -1 for none; the probability that its gate is open.
    ``varp["geass"]``, ``varp["geass_score"]``
        The edges' signed effects, and a non-negative score that ranks called and uncalled pairs. Row acts on column;
        a pair with no direction is entered both ways.
    ``obsm["X_geass"]``
        The programmes' scores: f, of the sinks, then g, of the sources. Along time both are weighted sums of levels.
    ``obsm["geass_activity"]``, ``obsm["geass_fates"]``
        Along time, what :func:`~causal_sc.get.activity` and :func:`~causal_sc.get.fates` read.
    ``obsm["geass_exposure"]``, ``obsm["geass_response"]``, ``obsm["geass_level"]``, ``obsp["geass_graph"]``
        What the getters read: two columns for each followed pair, one for each selected gene, and the cells in contact
        or one step earlier.
    ``obs["geass_fit"]``, ``var["geass_fitted_as"]``
        Which fit a cell belongs to, and each gene's name at the time, by which the tables follow a renaming.
    ``uns["geass"]``
        The tables, ``params``, ``expression`` and ``graph`` (how the input was read), and ``network`` (training).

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
    from causal_sc._runtime import pick_device

    where, stream = pick_device(device), np.random.default_rng(rng)
    names = [covariates] if isinstance(covariates, str) else list(() if covariates is None else covariates)
    given: dict[str, Any] = {
        "graph": graph, "graph_kind": graph_kind, "cell_type_key": cell_type_key, "sample_key": sample_key,
        "covariates": np.array(names, object),
        "fdr": fdr, "n_genes": n_genes, "stages": stages, "objective": objective, "adjust": adjust, "penalty": penalty,
        "layer": layer, "depth_key": depth_key, "device": str(where),
        "rng": int(rng) if isinstance(rng, Integral) else None,
    }  # fmt: skip
    params = {name: value for name, value in given.items() if value is not None}
    sources, targets = (None if genes is None else listed(genes) for genes in (sources, targets))
    inputs = read_inputs(adata, params, mask_var=mask_var, keep=sources or (), check_smoothing=check_smoothing)
    if n_genes is not None and n_genes > len(inputs.expression.genes):
        raise ValueError(
            f"n_genes={n_genes} is more than the {len(inputs.expression.genes)} genes that can be modelled."
        )
    known, settings = (sources, targets, prior), Settings.of(params)
    if inputs.graph.kind != "space":
        from . import _geass_time

        slots = _geass_time.run(adata, inputs, known, fates, settings, stream, where, key_added)
    elif fates is not None:
        raise ValueError(f"fates need a velocity or time graph, and {graph!r} is a graph of neighbours in tissue.")
    else:
        from . import _geass_tissue

        slots = _geass_tissue.run(adata, inputs, known, settings, stream, where, key_added)
    return store_and_report(adata, slots, key_added, copy=copy)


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
