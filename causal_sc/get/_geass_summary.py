"""The lines that summarise a GEASS result."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from causal_sc._results import slot

from ._edges import edges
from ._geass_findings import associations, programmes, target_sets
from ._geass_regulators import drivers
from ._phrases import N_SHOWN, count, pair_list

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

    from anndata import AnnData

RATES = {
    "splicing": "the spliced and unspliced reads",
    "track": "each row's next step",
    "stages": "the stages of the graph",
    "drift": "the tilt of the graph",
}


def _padding(adata: AnnData, key: str, result: Mapping[str, Any]) -> Iterator[str]:
    if "n_genes" in result["params"] and f"{key}_significant" in list(adata.var.columns):
        passed, asked = int(slot(adata, "var", f"{key}_significant").sum()), result["params"]["n_genes"]
        yield f"Of the {asked} genes asked for, {passed} are significant and {asked - passed} are not."


def tissue_lines(adata: AnnData, key: str, result: Mapping[str, Any]) -> Iterator[str]:
    graph, found = result["graph"], edges(adata, key)
    if result["format_version"] == 1:
        yield f"{pair_list(found, 'edge')}."
        yield "Release 0.1 looked at contact only. Run tl.geass again for cell types, ranges and programmes."
        return
    unit, ranges = "steps" if result["units"] == "steps" else "in the units of the coordinates", graph["ranges"]
    yield (
        f"{count(graph['n_slides'], 'slide')}, {count(len(graph['receivers']), 'receiver type')}; "
        f"ranges from {ranges[0]:.3g} to {ranges[-1]:.3g} {unit}."
    )
    confirmed, nearby = programmes(adata, key), associations(adata, key)
    yield from _programme_lines(adata, key, result, "{sources} nearby; {sinks} in {receiver}")
    yield f"{pair_list(found, 'edge')}."
    if len(couples := nearby[["source", "target"]].drop_duplicates()):
        yield f"{count(len(couples), 'association')}, which a shared niche may explain."
    else:
        yield f"{pair_list(nearby, 'association')}."
    if "target_sets" in result:
        sets = target_sets(adata, key)
        passed = sets["source"][sets["qvalue"] <= result["params"].get("fdr", 0)].unique()
        yield f"{len(passed)} of {count(sets['source'].nunique(), 'source')} go with their sets of targets."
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


def time_lines(adata: AnnData, key: str, result: Mapping[str, Any]) -> Iterator[str]:
    found, report = edges(adata, key), result["expression"]
    if result["format_version"] == 1:
        yield f"{pair_list(found, 'pair')}."
        if result["graph"]["kind"] == "flow":
            yield "Release 0.1 gave the order of genes. Run tl.geass again for direct edges."
        yield from _padding(adata, key, result)
        return
    rates, moving, leading = result["graph"]["rates"], report["n_moving_genes"], associations(adata, key)
    yield f"Rates come from {RATES[rates]}." + f" {moving:,} genes depart from rest." * (rates == "splicing")
    if report["n_sources_over_limit"]:
        yield f"The {report['n_sources']:,} genes of most signal were tried as sources. Name others in sources."
    if rates == "drift":
        yield "No edges: a graph alone gives the order of genes. Direct links need unspliced reads, or pp.time_graph."
    elif rates == "stages" and not moving:
        yield "No edges: a slope needs three successive stages, of at least five cells, that no gap sets apart."
    else:
        yield f"{pair_list(found, 'edge')}."
    yield f"{count(len(leading), 'association')}, in which one gene leads the other."
    yield from _programme_lines(adata, key, result, "{sources} before {sinks}")
    for fate, own in drivers(adata, key).groupby("fate", sort=False) if "drivers" in result else ():
        genes = own["gene"][own["significant"] & (own["weight"] > 0)]
        yield f"{count(len(genes), 'driver')} of {fate}{': ' * bool(len(genes))}{', '.join(genes[:N_SHOWN])}."
    yield from _padding(adata, key, result)
    steps = {
        "get.edges, get.regulons and pl.geass": len(found),
        "get.edges(uncalled=True) for the runners-up": not len(found) and rates != "drift",
        "get.associations and pl.geass_time": len(leading),
        "get.drivers and pl.geass_drivers": "drivers" in result,
        "pass transcription factors as sources": not result["narrowed"],
    }
    yield f"Next: {'; '.join(step for step, applies in steps.items() if applies) or 'get.programmes'}."


def _programme_lines(adata: AnnData, key: str, result: Mapping[str, Any], wording: str) -> Iterator[str]:
    confirmed = programmes(adata, key)
    how = "confirmed on held-out cells" if "fdr" in result["params"] else "selected, untested"
    yield f"{count(len(confirmed), 'programme')} {how}{':' if len(confirmed) else '.'}"
    for row in confirmed[:N_SHOWN].itertuples():
        sources, sinks = (", ".join(text.split(", ")[:N_SHOWN]) for text in (row.sources, row.sinks))
        receiver = "all cells" if row.receiver == "all" else row.receiver
        yield f"  {row.programme}: {wording.format(sources=sources, sinks=sinks, receiver=receiver)}"
