"""A stored result in a few lines: how the input was read, what was found, and what to try next."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from causal_sc._results import slot, stored
from causal_sc._results.slots import is_result

from ._edges import edges
from ._geass_findings import associations, programmes, target_sets

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

    import pandas as pd
    from anndata import AnnData

N_SHOWN = 3


class Summary(str):
    """Text that a notebook shows as it is."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def summary(adata: AnnData, key: str | None = None) -> str:
    """Say how the input was read, what was found, and what to try next.

    Every fit ends by logging this text to the ``causal_sc`` logger, or by printing it to standard error if logging was
    never set up. ``logging.getLogger("causal_sc").setLevel("WARNING")`` silences it.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass` or :func:`~causal_sc.tl.nodags`.
    key
        The result's name. By default, all results are summarised.

    Examples
    --------
    >>> import causal_sc as csc
    >>> adata = csc.datasets.series(n_genes=20)
    >>> csc.tl.geass(adata, graph="time_graph")
    >>> csc.get.summary(adata).splitlines()[0]
    'GEASS along a track: 1,000 cells x 20 genes, values as given.'
    """
    if key is None:
        keys = [name for name, value in adata.uns.items() if is_result(value)]
        return Summary("\n\n".join(summary(adata, name) for name in keys or ["geass"]))
    result = stored(adata, key)
    kind = "screen" if result["method"] == "nodags" else result["graph"]["kind"]
    titles = {
        "screen": "NODAGS-Flow",
        "space": "GEASS in tissue",
        "flow": "GEASS along a flow",
        "track": "GEASS along a track",
    }
    lines = {"screen": _screen, "space": _tissue}.get(kind, _time)(adata, key, result)
    return Summary("\n  ".join([f"{titles[kind]}: {_reading(result['expression'])}", *lines]))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


def _reading(report: Mapping[str, Any]) -> str:
    values = (
        f"{report['values']}, normalised by {report['depth']} and logged" if report["normalised"] else "values as given"
    )
    omitted = {
        "empty cell": "n_empty_cells",
        "constant gene": "n_constant_genes",
        "less informative gene": "n_genes_over_limit",
    }
    omitted |= {"absent name": "n_absent_genes"}
    left_out = ", ".join(_count(report[name], noun) for noun, name in omitted.items() if report.get(name))
    text = f"{report['n_cells']:,} cells x {report['n_genes']:,} genes, {values}." + f" Left out: {left_out}." * bool(
        left_out
    )
    for done in ("tested", "scored"):
        if report.get(f"n_cells_{done}", report["n_cells"]) < report["n_cells"]:
            text += f" Evenly spread patches of {report[f'n_cells_{done}']:,} cells were {done}."
    return text


def _pairs(table: pd.DataFrame, noun: str) -> str:
    """Count and show pairs. Two readings of one pair, or its rows in several receivers, count once."""
    directed = table["directed"] if "directed" in table else [noun == "edge"] * len(table)
    pairs: dict[Any, str] = {}
    for source, target, has_arrow in zip(table["source"], table["target"], directed, strict=True):
        pairs.setdefault(
            (source, target) if has_arrow else frozenset((source, target)),
            f"{source} {'->' if has_arrow else '--'} {target}",
        )
    shown = [*list(pairs.values())[:N_SHOWN], "and more"][: min(len(pairs), N_SHOWN + 1)]
    text = _count(len(pairs), noun) + f": {', '.join(shown)}" * bool(pairs)
    return text + (
        f" (weights from about {table.attrs['detectable']:.2f} would have been found)"
        if not pairs and table.attrs
        else ""
    )


def _padding(adata: AnnData, key: str, result: Mapping[str, Any]) -> Iterator[str]:
    if "n_genes" in result["params"] and f"{key}_significant" in list(adata.var.columns):
        passed, asked = int(slot(adata, "var", f"{key}_significant").sum()), result["params"]["n_genes"]
        yield f"Of the {asked} genes asked for, {passed} are significant and {asked - passed} are not."


def _tissue(adata: AnnData, key: str, result: Mapping[str, Any]) -> Iterator[str]:
    graph, found = result["graph"], edges(adata, key)
    if result["format_version"] == 1:
        yield f"{_pairs(found, 'edge')}."
        yield "Release 0.1 looked at contact only. Run tl.geass again for cell types, ranges and programmes."
        return
    unit, ranges = "steps" if result["units"] == "steps" else "in the units of the coordinates", graph["ranges"]
    yield (
        f"{_count(graph['n_slides'], 'slide')}, {_count(len(graph['receivers']), 'receiver type')}; "
        f"ranges from {ranges[0]:.3g} to {ranges[-1]:.3g} {unit}."
    )
    confirmed, nearby = programmes(adata, key), associations(adata, key)
    how = "confirmed on held-out cells" if "fdr" in result["params"] else "selected, untested"
    yield f"{_count(len(confirmed), 'programme')} {how}{':' if len(confirmed) else '.'}"
    for row in confirmed[:N_SHOWN].itertuples():
        sources, sinks = (", ".join(text.split(", ")[:N_SHOWN]) for text in (row.sources, row.sinks))
        receiver = "all cells" if row.receiver == "all" else row.receiver
        yield f"  {row.programme}: {sources} nearby; {sinks} in {receiver}"
    yield f"{_pairs(found, 'edge')}."
    if len(couples := nearby[["source", "target"]].drop_duplicates()):
        yield f"{_count(len(couples), 'association')}, which a shared niche may explain."
    else:
        yield f"{_pairs(nearby, 'association')}."
    if "target_sets" in result:
        sets = target_sets(adata, key)
        passed = sets["source"][sets["qvalue"] <= result["params"].get("fdr", 0)].unique()
        yield f"{len(passed)} of {_count(sets['source'].nunique(), 'source')} go with their sets of targets."
    yield from _padding(adata, key, result)
    steps = {
        "get.programmes and pl.geass_programmes": len(confirmed),
        "get.edges and pl.geass": len(found),
        "get.associations": len(nearby),
        "pass cell_type_key to see effects within one type": "cell_type_key" not in result["params"],
        "narrow the tests with sources, targets or prior": not len(found) and not result["narrowed"],
        "tl.geass_pairs for any pair": True,
    }
    yield f"Next: {'; '.join(step for step, applies in steps.items() if applies)}."


def _time(adata: AnnData, key: str, result: Mapping[str, Any]) -> Iterator[str]:
    found = edges(adata, key)
    yield f"{_pairs(found, 'pair')}."
    if result["graph"]["kind"] == "flow" and len(found):
        yield "They give the order of genes, not direct links."
    yield from _padding(adata, key, result)
    steps = "get.edges, pl.geass and pl.geass_time" if len(found) else "get.edges(uncalled=True) lists the runners-up"
    yield f"Next: {steps}."


def _screen(adata: AnnData, key: str, result: Mapping[str, Any]) -> Iterator[str]:
    found, labels, worked = edges(adata, key), result["labels"], result["efficacy"]["worked"]
    yield (
        f"{_count(labels['n_perturbations'], 'perturbation')}, of which {int(worked.sum())} worked; "
        f"{_count(labels['n_control_cells'], 'control cell')}, {labels['n_unassigned_cells']:,} unassigned."
    )
    yield f"{_pairs(found, 'edge')}."
    if not result["training"]["converged"]:
        yield "The search did not converge, so edges near the cut may change with a few cells."
    yield "Next: " + (
        "get.edges, get.loops and pl.nodags; tl.nodags_evaluate."
        if len(found)
        else "get.efficacy shows which perturbations worked."
    )
