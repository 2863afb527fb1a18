"""``tl.geass_pairs``: test pairs that the user names, called or not."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causal_sc._geass.settings import Settings
from causal_sc._inputs.names import GeneNames
from causal_sc._inputs.slots import examples, require_anndata
from causal_sc._results import FORMAT_VERSION, name_column, stored, write
from causal_sc._results.tables import readable, storable
from causal_sc._stats.tables import stacked
from causal_sc._stats.testing import critical_z, detectable
from causal_sc.get._responses import Responses

from ._geass_inputs import read_inputs
from ._geass_slots import spread

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from anndata import AnnData

MAX_PAIRS = 500
PAIR = ["source", "target"]
COLUMNS = [
    "source", "source_kind", "target", "claim", "receiver", "range", "weight", "se", "low", "high", "curved", "pvalue",
    "qvalue", "detectable",
]  # fmt: skip


def geass_pairs(
    adata: AnnData,
    pairs: tuple[str, str] | Iterable[tuple[str, str]] | pd.DataFrame,
    *,
    key: str = "geass",
    device: str = "auto",
) -> pd.DataFrame:
    """Test named pairs in tissue, in every receiver and at every range, and make them ready to plot.

    The input is read as in the fit. A pair is tested as given: it is neither oriented nor set against rival pairs.
    For a pair that you chose by looking at the fit's tables, trust the fit's q-value and not this one.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass` on a spatial graph.
    pairs
        ``(source, target)``, a list of up to 500 of them, or a table with those columns. A source may be a cell type.
    key
        The result's name.
    device
        As for :func:`~causal_sc.tl.geass`.

    Returns
    -------
    One row for each pair, ``claim`` (``"edge"`` or ``"association"``), ``receiver`` and ``range``, best first: the
    ``weight`` with its ``se`` and its 95% interval from ``low`` to ``high``, the ``pvalue``, the ``qvalue`` among these
    rows, and the smallest weight that was ``detectable``: the fit would have called it four times in five.

    Each pair's best row is added to the result, so that :func:`~causal_sc.get.strength`,
    :func:`~causal_sc.get.contrast` and the plots of pairs take it.

    Examples
    --------
    >>> import causal_sc as csc
    >>> adata = csc.datasets.tissue(n_cells=1000, n_genes=20, n_pairs=2)
    >>> csc.tl.geass(adata, cell_type_key="cell_type", sample_key="sample")
    >>> tests = csc.tl.geass_pairs(adata, tuple(adata.var_names[:2]))
    """
    require_anndata(adata)
    result = stored(adata, key, "geass")
    if result["graph"]["kind"] != "space" or result["format_version"] < FORMAT_VERSION:
        raise ValueError(
            f"Pairs are tested in tissue, and {key!r} is from a time graph or from release 0.1. Run tl.geass."
        )
    from causal_sc._runtime import pick_device
    from causal_sc._tissue.fit import fit_pairs

    from ._geass_names import Tissue

    wanted, settings, before = _as_table(pairs), Settings.of(result["params"]), Responses(adata, key)
    modelled = adata.var_names.isin(np.asarray(result["modelled"], object))
    inputs = read_inputs(
        adata, result["params"], mask_var=modelled, keep=pd.unique(wanted.to_numpy().ravel()), check_smoothing=False
    )
    tissue = Tissue(adata, inputs)
    exposures, table, followed = fit_pairs(
        tissue.slides, _positions(wanted, tissue), tissue.senders, settings, pick_device(device)
    )

    table = tissue.named(table, exposures)
    margin = critical_z(0.05) * table["se"]
    n_tests = table["claim"].map(result["n_tests"]).to_numpy(float)
    table = table.assign(
        low=table["weight"] - margin, high=table["weight"] + margin,
        detectable=detectable(table["se"], (settings.fdr or 0.05) / n_tests),
    )  # fmt: skip

    added, details = tissue.details(followed, exposures)
    added = added.assign(reason="named", module=-1, directed=False)[before.pairs.columns]
    # A called edge keeps the values of the fit. Any other pair that is named takes the new ones.
    new = ~_among(added, before.pairs[before.pairs["reason"] == "edge"])
    kept = ~_among(before.pairs, added[new])
    cells, obsm = inputs.expression.cells[exposures[0].cells.index], {}
    for name in ("exposure", "response"):
        values = spread(getattr(followed, name)[:, new], cells, adata.n_obs, np.nan)
        obsm[f"{key}_{name}"] = np.hstack([getattr(before, name)[:, kept], values])
    record = {**result, "followed": storable(stacked([before.pairs[kept], added[new]]))}
    for name, part in details.items():
        old, part = readable(result[name]), readable(part)
        old = old[~_among(old, added[new])]
        record[name] = storable(stacked([old, part[~_among(part, old)]]))
    write(adata, {"obsm": obsm, "uns": {key: record}, "var": name_column(adata, key)}, copy=False)
    return table[COLUMNS].reset_index(drop=True)


def _as_table(pairs: Any) -> pd.DataFrame:
    if not isinstance(pairs, pd.DataFrame):
        rows = [pairs] if isinstance(pairs, str) else list(pairs)
        rows = [rows] if rows and all(isinstance(name, str) for name in rows) else rows
        if not rows or any(isinstance(row, str) or len(row) != 2 for row in rows):
            raise ValueError(f"pairs must be (source, target) or a list of those; found {examples(rows, 3)}.")
        pairs = pd.DataFrame(rows, columns=PAIR)
    if not set(PAIR) <= set(pairs) or pairs.empty:
        raise ValueError(
            f"pairs needs rows, and the columns 'source' and 'target'; found {examples(pairs.columns, 10)}."
        )
    table = pairs[PAIR].astype(str).apply(lambda names: names.str.strip()).drop_duplicates()
    if len(table) > MAX_PAIRS:
        raise ValueError(f"{len(table):,} pairs are named; the limit is {MAX_PAIRS}. Pass them to tl.geass as prior=.")
    return table


def _positions(pairs: pd.DataFrame, tissue: Any) -> pd.DataFrame:
    """Give the names' positions. A name that is both a gene and a cell type means the gene."""
    genes, types = tissue.sources[: tissue.n_genes], tissue.sources[tissue.n_genes :]
    known, position = GeneNames(genes), {gene: at for at, gene in enumerate(genes)}
    as_source: Mapping[str, int] = {name: tissue.n_genes + at for at, name in enumerate(types)}

    def find(name: str, others: Mapping[str, int]) -> int:
        if name in others and name not in known:
            return others[name]
        if (gene := known.find(name)) is None:
            raise KeyError(f"pairs: {name!r} is not in adata, or does not vary. The genes are {examples(genes)}.")
        return position[gene]

    table = pd.DataFrame([(find(a, as_source), find(b, {})) for a, b in pairs.to_numpy()], columns=PAIR)
    if (same := table["source"] == table["target"]).any():
        raise ValueError(
            f"pairs: {examples(genes[table['target'][same]])} is set against itself, which spill-over would explain."
        )
    return table.drop_duplicates()


def _among(table: pd.DataFrame, other: pd.DataFrame) -> np.ndarray:
    return pd.MultiIndex.from_frame(table[PAIR]).isin(list(other[PAIR].itertuples(index=False, name=None)))
