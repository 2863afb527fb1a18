"""``tl.nodags``: validate, fetch, compute, write."""

from __future__ import annotations

from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from scipy import sparse

from causal_sc._inputs.annotations import read_annotations
from causal_sc._inputs.prior import read_prior
from causal_sc._inputs.slots import require_anndata
from causal_sc._results import name_column, require_free_key

from ._nodags_again import mapping_table
from ._nodags_inputs import read_screen
from ._report import store_and_report

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    import pandas as pd
    from anndata import AnnData
    from numpy.typing import ArrayLike

    from causal_sc._screen.design import Screen


def nodags(
    adata: AnnData,
    perturbation_key: str = "perturbation",
    *,
    control: str | Iterable[str] | None = None,
    covariates: str | Iterable[str] | None = None,
    guide_key: str | None = None,
    replicate_key: str | None = None,
    n_cells_key: str | None = None,
    intervention: Literal["soft", "hard"] = "soft",
    mechanism: Literal["auto", "linear", "neural"] = "auto",
    n_factors: int | None = None,
    prior: pd.DataFrame | Iterable[str] | None = None,
    annotations: pd.DataFrame | dict[str, Iterable[str]] | None = None,
    fdr: float = 0.05,
    gene_symbols: str | None = None,
    targets: Mapping[str, str | Iterable[str]] | None = None,
    layer: str | None = None,
    mask_var: str | ArrayLike | None = None,
    depth_key: str | None = None,
    check_smoothing: bool = True,
    key_added: str = "nodags",
    device: str = "auto",
    rng: int | np.random.Generator | None = 0,
    copy: bool = False,
) -> AnnData | None:
    """Learn a signed gene network, feedback loops included, from a perturbation screen.

    Every target is a node, measured or not, and every gene is read out.
    An edge is called only where perturbing its source moved its target by more than other paths explain. Edges
    that rest on co-variation alone are ranked and never called. Finding nothing is a normal result.

    Parameters
    ----------
    adata
        Counts or log-normalised expression of cells or, with at most five rows a perturbation, of bulk samples.
        Counts are normalised and logged internally.
    perturbation_key
        The ``obs`` column of labels: genes, guides, combinations such as ``"A+B"``, and controls.
    control
        Labels of control cells, besides the usual spellings. A screen need not have any.
    covariates
        Categorical or numeric ``obs`` columns to adjust for, such as batch.
    guide_key
        The ``obs`` column of guides, if the labels are not the guides themselves. An effect of one guide alone is then
        no edge, and :func:`~causal_sc.get.guides` compares each with its siblings.
    replicate_key
        The ``obs`` column of repeats of the screen. It is adjusted for, and errors include the variation between them.
    n_cells_key
        For pseudobulk: the ``obs`` column of the number of cells that each row is the mean of.
    intervention
        ``"soft"`` learns how far each perturbation pushes its target, and allows for measurement noise, hidden
        factors and cells that escape. ``"hard"`` is the paper's model, with none of these: the target is cut off
        from its regulators and set freely.
    mechanism
        ``"auto"`` trains the neural flow if curves predict the cells better than lines do. If it then explains
        held-out cells better than the linear network, it adds and removes edges.
    n_factors
        The number of hidden factors under soft interventions. By default it is learned.
    prior
        Restricts the search to these regulators, or to the edges of a table with ``source`` and ``target``.
    annotations
        What predictions for new targets may borrow from: embeddings, as a table of numbers with genes as its index, or
        gene sets, as a dict or a table with ``source`` (the set) and ``target`` (the gene).
    fdr
        The false discovery rate of the called edges.
    gene_symbols
        The ``var`` column of the names that labels use, if they are not ``var_names``.
    targets
        Maps labels that are not gene names, such as drugs, to their target genes.
    layer
        Read this layer instead of ``X``.
    mask_var
        Model only these genes and the perturbed ones: a boolean array or the name of such a ``var`` column.
    depth_key
        The ``obs`` column of depths or size factors to divide counts by. By default a recorded total is used if it
        reaches well beyond these genes; otherwise size factors are estimated that the perturbations do not bias.
    check_smoothing
        Refuse values that look smoothed or imputed. Turn it off for a simulation without measurement noise.
    key_added
        Replaces ``nodags`` in the names of the slots.
    device
        ``"cpu"``, ``"cuda"``, ``"mps"``, or ``"auto"``: CUDA if there is one, and otherwise the CPU.
    rng
        Seed of the neural flow. The linear fit and the predictor draw nothing.
    copy
        Return a copy with the result instead of writing into ``adata``.

    Returns
    -------
    The copy if ``copy`` is set. These slots are written:

    ``varp["nodags"]``
        The called edges, sparse. Row acts on column, and the weight is the change in the target for a unit
        change in the source, in the units of the fitted matrix. Edges of targets that are not measured are in
        :func:`~causal_sc.get.edges` only.
    ``varp["nodags_score"]``
        Non-negative scores that rank called and uncalled edges. Sparse, with the best pairs only, beyond 2,000 genes
        or if some were left out.
    ``obs["nodags_response"]``
        The probability that the cell responded to its perturbation and did not escape. NaN for controls, for
        perturbations that did not work, under hard interventions and for bulk samples.
    ``var["nodags_fitted_as"]``
        Each gene's name at the time of the fit, by which the tables follow a renaming.
    ``uns["nodags"]``
        The tables ``edges``, ``shifts``, ``efficacy``, ``guides`` and ``interactions``, each with a getter of that
        name; ``params``, ``expression`` and ``labels`` (how the input was read); ``genes``, ``unmeasured_targets``,
        ``model`` and ``predictor`` (the fit, as plain arrays); and ``training``. That holds ``loss`` (the change in the
        edges' probabilities) and ``n_edges`` by round of the linear fit, ``converged``, ``n_factors``, ``kappa``,
        ``links_confirmed``, the ``mechanism`` kept, and ``flow_loss`` and ``flow_held_out`` by check of the flow (empty
        if it was not needed) beside ``linear_held_out``.

    Examples
    --------
    >>> import causal_sc as csc
    >>> adata = csc.datasets.screen(n_genes=15)
    >>> csc.tl.nodags(adata, perturbation_key="perturbation", covariates=["batch"])
    >>> edges, loops = csc.get.edges(adata, "nodags"), csc.get.loops(adata)
    """
    require_anndata(adata)
    _check(intervention, mechanism, n_factors, fdr)
    require_free_key(adata, "nodags", key_added)
    from causal_sc._forecast.stacking import fit_predictor
    from causal_sc._runtime import pick_device
    from causal_sc._screen.fit import Settings, fit

    from ._nodags_slots import slots_of

    where, stream, hard = pick_device(device), np.random.default_rng(rng), intervention == "hard"
    if control is not None:
        control = np.array([control] if np.isscalar(control) else list(control), object).astype(str).astype(object)
    options: dict[str, Any] = {
        "control": control, "covariates": covariates, "gene_symbols": gene_symbols, "targets": targets, "layer": layer,
        "depth_key": depth_key, "guide_key": guide_key, "replicate_key": replicate_key, "n_cells_key": n_cells_key,
    }  # fmt: skip
    reading = read_screen(
        adata, perturbation_key, **options, mask_var=mask_var, hidden_factors=not hard and n_factors != 0,
        check_smoothing=check_smoothing,
    )  # fmt: skip
    screen, nodes = reading.screen, reading.nodes
    _check_model(screen, mechanism, n_factors)
    allowed = screen.sources[:, None] != np.arange(len(nodes))
    if prior is not None:
        allowed = read_prior(prior, nodes, symbols=reading.symbols, sources=screen.sources)
    others, vectors = np.zeros(0, object), None
    if annotations is not None:
        others, vectors = read_annotations(annotations, nodes, reading.symbols, nodes[np.unique(screen.hits.indices)])
    result = fit(screen, Settings(hard=hard, mechanism=mechanism, n_factors=n_factors, allowed=allowed), stream, where)

    given = options | {
        "perturbation_key": perturbation_key, "covariates": np.array(reading.covariates, object),
        "intervention": intervention, "mechanism": mechanism, "n_factors": n_factors, "fdr": fdr, "device": str(where),
        "rng": int(rng) if isinstance(rng, Integral) else None,
        "targets": None if targets is None else mapping_table(targets),
        "allowed": None if prior is None else sparse.csr_matrix(allowed),
    }  # fmt: skip
    entries = {
        "params": {name: value for name, value in given.items() if value is not None},
        "predictor": fit_predictor(result, allowed, vectors).to_arrays(),
        "annotated": others,
    }
    slots = slots_of(result, reading, adata.shape, entries, key_added)
    return store_and_report(adata, {**slots, "var": name_column(adata, key_added)}, key_added, copy=copy)


def _check_model(screen: Screen, mechanism: str, n_factors: int | None) -> None:
    if screen.n_cells is not None and mechanism == "neural":
        raise ValueError("mechanism='neural' needs single cells, and these rows are read as samples.")
    if screen.n_cells is None and n_factors is not None and n_factors > (most := len(screen.core) // 2):
        raise ValueError(f"n_factors={n_factors} is too many for {len(screen.core)} genes; the most is {most}.")


def _check(intervention: str, mechanism: str, n_factors: int | None, fdr: float) -> None:
    if intervention not in ("soft", "hard"):
        raise ValueError(f"intervention must be 'soft' or 'hard'; found {intervention!r}.")
    if mechanism not in ("auto", "linear", "neural"):
        raise ValueError(f"mechanism must be 'auto', 'linear' or 'neural'; found {mechanism!r}.")
    if n_factors is not None and not (isinstance(n_factors, Integral) and n_factors >= 0):
        raise ValueError(f"n_factors must be a whole number, 0 or more; found {n_factors!r}.")
    if n_factors and intervention == "hard":
        raise ValueError("intervention='hard' has no hidden factors. Leave out n_factors, or use 'soft'.")
    if fdr is None or not 0 < fdr < 1:
        raise ValueError(f"fdr must lie between 0 and 1; found {fdr!r}.")
