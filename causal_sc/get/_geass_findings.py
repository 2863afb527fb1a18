"""What GEASS found besides edges: programmes, associations and sets of targets."""

from __future__ import annotations

from typing import TYPE_CHECKING

from causal_sc._results import stored
from causal_sc._results.tables import readable

from ._edges import of_present_genes, with_detectable

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData


def programmes(adata: AnnData, key: str = "geass", *, genes: bool = False, unconfirmed: bool = False) -> pd.DataFrame:
    """List the programmes: a few genes in the neighbours that predict a few others in the cell itself.

    Along time, the sources' levels predict the sinks' change.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass`.
    key
        The result's name.
    genes
        Give one row a gene instead: ``programme``, ``gene``, ``role``, and as ``weight`` its correlation with the
        score of its side.
    unconfirmed
        Also list the proposals that held-out cells did not confirm, marked by a ``confirmed`` column.

    Returns
    -------
    One row a programme, best first. ``sources`` and ``sinks`` are its genes, strongest first, with ``↓`` after one that
    falls as the score rises. ``senders`` are the types in which the sources vary most, and ``receiver`` and ``range``
    say where it was sought. ``weight`` is the correlation between the sinks' score and the neighbours' sources in the
    held-out cells, with its ``se`` and ``qvalue``. ``claim`` is ``"association"`` unless its pairs are edges.
    """
    result = stored(adata, key, "geass")
    table, members = readable(result["programmes"]), readable(result["programme_genes"])
    table = table if unconfirmed else table[table["confirmed"]].drop(columns="confirmed")
    members = members[members["programme"].isin(table["programme"]) & members["gene"].isin(adata.var_names)]
    if genes:
        return members.reset_index(drop=True)
    text = members["gene"].where(members["weight"] >= 0, members["gene"] + "↓")
    for at, role in enumerate(("source", "sink"), 1):
        own = text[members["role"] == role].groupby(members["programme"]).agg(", ".join)
        table.insert(at, f"{role}s", [own.get(number, "") for number in table["programme"]])
    return table


def associations(adata: AnnData, key: str = "geass") -> pd.DataFrame:
    """List the genes that vary with a gene or a cell type nearby, for which a shared niche may be the cause.

    An association holds beyond the cell's own type, depth and slide, beyond spill-over and, for a gene, beyond the
    neighbours' types. It does not say that the source acts on the target: only an edge does. Every edge is listed too.

    Along time, an association says that the source leads the target: its level predicts the target's change.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass`.
    key
        The result's name.

    Returns
    -------
    The rows that pass ``fdr``, best first, up to a million: ``source``, its ``source_kind`` (``"gene"`` or
    ``"cell_type"``), ``target``, ``receiver``, ``range``, the correlation as ``weight`` with its ``se``, ``qvalue``,
    and the ``programme`` that holds the genes, or -1. ``attrs["detectable"]`` is as for :func:`edges`.
    """
    result = stored(adata, key, "geass")
    return with_detectable(readable(of_present_genes(adata, result["associations"])), result, "association")


def target_sets(adata: AnnData, key: str = "geass") -> pd.DataFrame:
    """List each source's association with its whole set of targets, from a ``prior`` of ``source`` and ``target``.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass` in tissue.
    key
        The result's name.

    Returns
    -------
    One row for each source with at least three measured targets and each receiver, significant or not, best first:
    ``source``, ``n_targets``, ``receiver``, the best ``range``, ``weight``, ``se`` and ``qvalue``. A positive weight
    means that the targets move as the prior's weights say.
    """
    result = stored(adata, key, "geass")
    if "target_sets" not in result:
        raise KeyError("The fit had no sets of targets. Pass prior=, a table with the columns 'source' and 'target'.")
    return readable(result["target_sets"][result["target_sets"]["source"].isin(adata.var_names)])
