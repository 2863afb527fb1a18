"""The ``causal-sc`` command: a thin layer over ``tl`` for pipelines."""

from __future__ import annotations

import argparse
import inspect
import logging
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from causal_sc import __version__

if TYPE_CHECKING:
    from collections.abc import Sequence

TABLES = (
    "activity", "associations", "by_sample", "contrast", "distances", "drivers", "edges", "effects", "efficacy",
    "fates", "guides", "interactions", "loops", "programmes", "regulons", "response", "senders", "shifts", "strength",
    "summary", "target_sets",
)  # fmt: skip
_SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"causal-sc: error: {message} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and give its exit status."""
    options = vars(_parser().parse_args(argv))
    command, verbose = options.pop("command"), options.pop("verbose", False)
    if verbose:
        logging.basicConfig(format="%(message)s")
        logging.getLogger("causal_sc").setLevel(logging.INFO)
    # A scheduler stops a job with SIGTERM. As an interrupt, it lets half-written files be cleared away.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        # The slow imports come only here, where an interrupt is caught.
        if command == "demo":
            from causal_sc._demo import demo

            demo(options["output"])
        elif command == "get":
            _get(options)
        else:
            _run(command, options)
    except KeyboardInterrupt:
        print("causal-sc: interrupted", file=sys.stderr)
        return 130
    except Exception as error:
        if isinstance(error.__cause__ or error.__context__, KeyboardInterrupt):  # as extension modules report it
            print("causal-sc: interrupted", file=sys.stderr)
            return 130
        if verbose:
            raise
        message = error.args[0] if isinstance(error, KeyError) and error.args else str(error) or type(error).__name__
        print("causal-sc: error:", *str(message).split(), file=sys.stderr)
        return 1
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0


def _run(method: str, options: dict[str, Any]) -> None:
    """Take the paths out of ``options``; what remains are the tool's arguments."""
    from causal_sc import _files, _streams, get, tl

    source = options.pop("input")
    outputs = {kind: options.pop(kind) for kind in _files.SUFFIXES if kind in options}
    paths = [options.get("annotations"), options.get("targets"), *options.get("prior", ())]
    _files.check_outputs(outputs, [path for path in paths if isinstance(path, Path)])
    options |= _tables_read(method, options)
    if len(options.get("fates", ())) == 1:
        options["fates"] = options["fates"][0]

    with _files.staged(outputs) as drafts, _streams.opened(source) as (adata, store):
        if "covariates" in options:
            given = options["covariates"]
            options["covariates"] = [
                part for name in given for part in ([name] if name in adata.obs else name.split(","))
            ]
        getattr(tl, method)(adata, **options)
        key = options.get("key_added", method)
        _files.write_result(adata, key, drafts, store)
        n_edges = len(get.edges(adata, key))
    print(f"{method}: {n_edges} edges called; wrote", ", ".join(map(str, outputs.values())))


def _tables_read(method: str, options: dict[str, Any]) -> dict[str, Any]:
    """Give the arguments that name a table, with its contents."""
    from causal_sc import _tables

    read: dict[str, Any] = {}
    if "prior" in options:
        priors = [_tables.read_prior(path, for_geass=method == "geass") for path in options["prior"]]
        read["prior"] = priors[0] if len(priors) == 1 else priors
    if "annotations" in options:
        read["annotations"] = _tables.read_annotations(options["annotations"])
    if "targets" in options and method == "nodags":
        read["targets"] = _tables.read_targets(options["targets"])
    return read


def _get(options: dict[str, Any]) -> None:
    """Write one table of a stored result. What remains of ``options`` are the getter's arguments."""
    import pandas as pd

    from causal_sc import _files, _streams, _tables, get
    from causal_sc._results.slots import is_result

    name, source = options.pop("name"), options.pop("input")
    outputs = {"table": options.pop("table")} if "table" in options else {}
    _files.check_outputs(outputs, ())
    parameters = dict(list(inspect.signature(getattr(get, name)).parameters.items())[1:])
    flags = {argument: f"--{argument.replace('_', '-')}" for argument in [*parameters, *options]}
    if unknown := [flags[argument] for argument in options if argument not in parameters]:
        raise ValueError(f"{name} takes no {' or '.join(unknown)}; it takes {', '.join(flags[p] for p in parameters)}.")
    if name == "summary" and outputs:
        raise ValueError("summary is text, and is printed. Leave out --table.")
    with _files.staged(outputs) as drafts, _streams.opened(source) as (adata, _):
        if len(keys := [key for key, value in adata.uns.items() if is_result(value)]) == 1:
            options.setdefault("key", keys[0])
        needed = [argument for argument, about in parameters.items() if about.default is about.empty]
        if missing := [flags[argument] for argument in needed if argument not in options]:
            raise ValueError(f"{name} needs {' and '.join(missing)}.")
        found = getattr(get, name)(adata, **options)
        if name == "summary":
            print(found)
        else:
            _tables.write_table(pd.DataFrame(found), drafts.get("table"))


def _rate(text: str) -> float | None:
    return None if text.casefold() == "none" else float(text)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="causal-sc", description="Find which genes drive which.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        # An option that is not given is not passed on, so the defaults are those of tl.
        sub = commands.add_parser(name, help=purpose, description=purpose, argument_default=argparse.SUPPRESS)
        sub.add_argument("-v", "--verbose", action="store_true", help="log how the input is read, and show tracebacks")
        return sub

    add = command("demo", "Fit both methods to simulated data and compare with the truth.").add_argument
    add("-o", "--output", type=Path, default=Path("causal_sc_demo"), help="folder to write to (default: %(default)s)")

    add = _with_shared_options(command("geass", "Find source and sink genes across a cell graph.")).add_argument
    add("--graph", metavar="KEY", help="cell graph in obsp or uns (default: spatial_connectivities)")
    add("--graph-kind", choices=["auto", "space", "time"], help="override how the graph is read")
    add("--cell-type-key", metavar="KEY", help="obs column of cell types, or obsm table of their proportions")
    add("--sample-key", metavar="COLUMN", help="obs column of slides or samples")
    add("--sources", **_SEVERAL, metavar="NAME", help="test only these genes or cell types as sources")
    add("--targets", **_SEVERAL, metavar="GENE", help="test only these genes as sinks")
    add(
        "--prior",
        type=Path,
        action="append",
        metavar="TABLE",
        help="CSV or TSV of pairs, sources or ligands; repeatable",
    )
    add("--fates", **_SEVERAL, metavar="NAME", help="terminal cell types, or one obsm key of their chances")
    add("--fdr", type=_rate, help="false discovery rate, or none to let the gates select (default: 0.05)")
    add("--n-genes", type=int, metavar="N", help="select exactly this many genes instead of cutting at --fdr")
    add("--stages", choices=["both", "moments", "network"], help="only scan the pairs, or only train (default: both)")
    add("--objective", choices=["mte", "te"], help="te leaves out the discount for shared states (default: mte)")
    add("--no-adjust", dest="adjust", action="store_false", help="keep depth, hidden states, spill-over and trends")
    add("--penalty", type=float, metavar="NATS", help="cost of an open gate (default: from the number of cells)")

    add = _with_shared_options(command("nodags", "Learn a gene network from a perturbation screen.")).add_argument
    add("--perturbation-key", metavar="COLUMN", help="obs column of labels (default: perturbation)")
    add("--control", **_SEVERAL, metavar="LABEL", help="control labels, beside the usual spellings")
    add("--guide-key", metavar="COLUMN", help="obs column of guides, if the labels are not the guides")
    add("--replicate-key", metavar="COLUMN", help="obs column of repeats of the screen")
    add("--n-cells-key", metavar="COLUMN", help="for pseudobulk: obs column of the cells behind each row")
    add("--annotations", type=Path, metavar="TABLE", help="CSV or TSV of gene sets, or of an embedding of genes")
    add("--graphml", type=Path, metavar="PATH", help="also write the network as .graphml, for Cytoscape")
    add("--intervention", choices=["soft", "hard"], help="whether a target keeps its regulators (default: soft)")
    add("--mechanism", choices=["auto", "linear", "neural"], help="how genes respond to regulators (default: auto)")
    add("--gene-symbols", metavar="COLUMN", help="var column of the symbols that labels use")
    add("--targets", type=Path, metavar="TABLE", help="CSV or TSV with columns label and target, as for drugs")
    add("--prior", type=Path, nargs=1, metavar="TABLE", help="CSV or TSV of allowed edges or regulators")
    add("--n-factors", type=int, metavar="N", help="number of hidden factors (default: learned)")
    add("--fdr", type=float, help="false discovery rate (default: 0.05)")

    _with_table_options(command("get", "Write a table of a stored result, as causal_sc.get gives it."))
    return parser


def _with_table_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", choices=TABLES, type=lambda name: name.replace("-", "_"), metavar="NAME", help=", ".join(TABLES))
    add("input", type=Path, help="an .h5ad file or a .zarr store with a result")
    add("-o", "--table", type=Path, metavar="PATH", help="a .csv or .tsv file (default: CSV on standard output)")
    add("--key", help="name of the result (default: the only one, or else the method's name)")
    add("--uncalled", action="store_true", help="edges, shifts: also the runners-up")
    add("--genes", action="store_true", help="programmes: one row for each gene")
    add("--unconfirmed", action="store_true", help="programmes: also those that failed in held-out cells")
    add("--source", metavar="NAME", help="distances, response, senders, strength: the pair's source")
    add("--target", metavar="GENE", help="the same: its target")
    add("--receiver", metavar="NAME", help="distances, response, strength: the receiving cell type")
    add("--module", type=int, metavar="N", help="senders, strength: a module in place of a pair")
    add("--n-bins", type=int, metavar="N", help="response: the most bins")
    add("--groupby", metavar="COLUMN", help="senders: obs column of cell types")
    add("--value", choices=["weight", "se", "qvalue"], help="senders: what to give")
    add("--sample-key", metavar="COLUMN", help="by_sample, contrast: obs column of samples")
    add("--n-pairs", type=int, metavar="N", help="by_sample: only the best pairs")
    add("--condition-key", metavar="COLUMN", help="contrast: obs column of conditions")
    add("--groups", nargs=2, metavar="NAME", help="contrast: the two conditions")
    add("--fate", metavar="NAME", help="regulons: only this lineage")
    add("--perturbations", **_SEVERAL, metavar="LABEL", help="shifts: only these")
    add("--sources", **_SEVERAL, metavar="GENE", help="effects: only these")
    add("--min-effect", type=float, metavar="SIZE", help="effects: the smallest to list")
    add("--max-length", type=int, metavar="N", help="loops: the most genes in one")
    add("--max-loops", type=int, metavar="N", help="loops: the most to list")


def _with_shared_options(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    add = parser.add_argument
    add("input", type=Path, help="an .h5ad file or a .zarr store")
    add("-o", "--output", type=Path, required=True, help="the input with the result added, as .h5ad or .zarr")
    add("--edges", type=Path, metavar="PATH", help="also write the called edges, as .csv or .tsv")
    add("--figure", type=Path, metavar="PATH", help="also draw the result, as .png, .pdf or .svg")
    add("--covariates", **_SEVERAL, metavar="COLUMN", help="obs columns to adjust for")
    add("--layer", help="read this layer instead of X")
    add("--mask-var", metavar="COLUMN", help="boolean var column of the genes to model")
    add("--depth-key", metavar="COLUMN", help="obs column of depths or size factors to divide counts by")
    add("--no-check-smoothing", dest="check_smoothing", action="store_false", help="accept values that look smoothed")
    add("--key-added", metavar="KEY", help="name of the result's slots (default: the method's name)")
    add("--device", help="cpu, cuda, mps, or auto: cuda if present, else cpu (default: auto)")
    add("--seed", "--rng", dest="rng", type=int, metavar="N", help="random seed (default: 0)")
    return parser
