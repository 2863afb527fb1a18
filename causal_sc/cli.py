"""The ``causal-sc`` command: a thin layer over ``tl`` for pipelines."""

from __future__ import annotations

import argparse
import logging
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from causal_sc import __version__

if TYPE_CHECKING:
    from collections.abc import Sequence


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
    from causal_sc import _files, get, tl

    source = options.pop("input")
    outputs = {kind: options.pop(kind) for kind in _files.SUFFIXES if kind in options}
    tables = {name: options[name] for name in ("prior", "targets", "annotations") if name in options}
    _files.check_outputs(outputs, tables.values())
    if "prior" in tables:
        options["prior"] = _files.read_table(tables["prior"], ["source"], optional=["target"])
    if len(options.get("fates", ())) == 1:
        options["fates"] = options["fates"][0]
    if "annotations" in tables:
        options["annotations"] = _files.read_table(tables["annotations"], ["source", "target"])
    if "targets" in tables:
        options["targets"] = _files.read_targets(tables["targets"])

    with _files.staged(outputs) as drafts:
        adata = _files.read_adata(source)
        if "covariates" in options:
            given = options["covariates"]
            options["covariates"] = [
                part for name in given for part in ([name] if name in adata.obs else name.split(","))
            ]
        getattr(tl, method)(adata, **options)
        key = options.get("key_added", method)
        _files.write_result(adata, key, drafts)
    print(f"{method}: {len(get.edges(adata, key))} edges called; wrote", ", ".join(map(str, outputs.values())))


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
    add("--prior", type=Path, metavar="TABLE", help="CSV or TSV of allowed pairs (source, target) or sources (source)")
    add(
        "--fates",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="terminal cell types, or one obsm key of their chances",
    )
    add("--n-genes", type=int, metavar="N", help="select exactly this many genes instead of cutting at --fdr")

    add = _with_shared_options(command("nodags", "Learn a gene network from a perturbation screen.")).add_argument
    add("--perturbation-key", metavar="COLUMN", help="obs column of labels (default: perturbation)")
    add("--control", nargs="+", action="extend", metavar="LABEL", help="control labels, beside the usual spellings")
    add("--guide-key", metavar="COLUMN", help="obs column of guides, if the labels are not the guides")
    add("--replicate-key", metavar="COLUMN", help="obs column of repeats of the screen")
    add("--n-cells-key", metavar="COLUMN", help="for pseudobulk: obs column of the cells behind each row")
    add("--annotations", type=Path, metavar="TABLE", help="CSV or TSV of gene sets (source) and their genes (target)")
    add("--graphml", type=Path, metavar="PATH", help="also write the network as .graphml, for Cytoscape")
    add("--intervention", choices=["soft", "hard"], help="whether a target keeps its regulators (default: soft)")
    add("--mechanism", choices=["auto", "linear", "neural"], help="how genes respond to regulators (default: auto)")
    add("--gene-symbols", metavar="COLUMN", help="var column of the symbols that labels use")
    add(
        "--targets", type=Path, metavar="TABLE", help="CSV or TSV with columns label and target, for drugs and the like"
    )
    add(
        "--prior",
        type=Path,
        metavar="TABLE",
        help="CSV or TSV of allowed edges (source, target) or regulators (source)",
    )
    return parser


def _with_shared_options(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    add = parser.add_argument
    add("input", type=Path, help="an .h5ad file or a .zarr store")
    add("-o", "--output", type=Path, required=True, help="the input with the result added, as .h5ad or .zarr")
    add("--edges", type=Path, metavar="PATH", help="also write the called edges, as .csv or .tsv")
    add("--figure", type=Path, metavar="PATH", help="also draw the result, as .png, .pdf or .svg")
    add("--covariates", nargs="+", action="extend", metavar="COLUMN", help="obs columns to adjust for")
    add("--fdr", type=float, help="false discovery rate (default: 0.05)")
    add("--layer", help="read this layer instead of X")
    add("--mask-var", metavar="COLUMN", help="boolean var column of the genes to model")
    add("--depth-key", metavar="COLUMN", help="obs column of depths or size factors to divide counts by")
    add("--no-check-smoothing", dest="check_smoothing", action="store_false", help="accept values that look smoothed")
    add("--key-added", metavar="KEY", help="name of the result's slots (default: the method's name)")
    add("--device", help="cpu, cuda, mps, or auto: cuda if present, else cpu (default: auto)")
    add("--seed", "--rng", dest="rng", type=int, metavar="N", help="random seed (default: 0)")
    return parser
