"""How causal_sc is called: as a library, and from its command line."""

from __future__ import annotations

import inspect
import io
import traceback
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from collections.abc import Callable
    from contextlib import AbstractContextManager

    from anndata import AnnData

    Clock = Callable[[str, float], AbstractContextManager]

_FOLLOW_UP_CAP = 20
# These need a further fit or a prior.
_NOT_FROM_A_FIT = {"nodags_calibration", "nodags_evaluation", "nodags_prediction", "target_sets"}
_ALONG_TIME = {"activity", "drivers", "fates", "geass_drivers"}


def library(task: dict[str, Any], clock: Clock) -> None:
    """Fit with default settings, then time everything that reads the result."""
    import anndata as ad

    import causal_sc as csc

    tool = task["tool"]
    adata = ad.read_h5ad(task["path"], backed="r" if task["backed"] else None)
    with clock("fit", task["cap"]):
        getattr(csc.tl, tool)(adata, **task["options"], device=task["device"])
    if tool not in adata.uns:  # capped
        return
    _save_answer(adata, tool)
    if task["follow_up"]:
        _time_follow_ups(adata, tool, clock)


def command_line(task: dict[str, Any], clock: Clock) -> None:
    """Run the command from the first import to the written file."""
    arguments = [task["tool"], task["path"], "-o", "out.h5ad", "--device", task["device"]]
    for name, value in task["options"].items():
        arguments += [f"--{name.replace('_', '-')}", *np.atleast_1d(value).tolist()]
    finished = False
    with clock("fit", task["cap"]):
        from causal_sc.cli import main

        if status := main(arguments):
            raise RuntimeError(f"The command ended with status {status}.")
        finished = True
    if finished:
        import anndata as ad

        _save_answer(ad.read_h5ad("out.h5ad", backed="r"), task["tool"])


def _save_answer(adata: AnnData, tool: str) -> None:
    """List the called edges and the others that the result ranks."""
    from scipy import sparse

    genes = {}
    if tool == "geass":
        genes["genes"] = np.flatnonzero(adata.var["geass_source"] | adata.var["geass_sink"])
    score = sparse.coo_matrix(adata.varp[f"{tool}_score"])
    called = adata.varp[tool].tocoo()
    is_called = np.isin(*(np.ravel_multi_index(matrix.coords, matrix.shape) for matrix in (score, called)))
    np.savez("answer.npz", source=score.row, target=score.col, score=score.data, called=is_called, **genes)


def _time_follow_ups(adata: AnnData, tool: str, clock: Clock) -> None:
    """Time each call that reads the result, a plot up to its saved image. One that fails does not stop the rest."""
    import matplotlib.pyplot as plt

    for name, call in _follow_ups(adata, tool).items():
        try:
            with clock(name, _FOLLOW_UP_CAP):
                result = call()
                if name.startswith("pl."):
                    result.figure.savefig(io.BytesIO())
        except Exception:  # noqa: BLE001
            traceback.print_exc()
        plt.close("all")


def _follow_ups(adata: AnnData, tool: str) -> dict[str, Callable[[], Any]]:
    """Find every public table and plot of the tool, and give each the arguments that it requires."""
    import causal_sc as csc

    source, target = csc.get.edges(adata, tool, uncalled=True).iloc[0][["source", "target"]]
    values = {"adata": adata, "key": tool, "source": source, "target": target}
    calls: dict[str, Callable[[], Any]] = {}
    if tool == "geass":
        adata.obs["x"] = adata.obsm["spatial"][:, 0]
        values |= {"groupby": "cell_type", "sample_key": "sample", "condition_key": "condition", "time_key": "x"}
    else:
        calls["tl.nodags_predict"] = partial(csc.tl.nodags_predict, adata, [source])
        calls["tl.nodags_rank"] = partial(csc.tl.nodags_rank, adata, up=[target])
    for prefix, module in {"get": csc.get, "pl": csc.pl}.items():
        for name in sorted(set(module.__all__) - _NOT_FROM_A_FIT - _ALONG_TIME):
            function = getattr(module, name)
            defaults = {key: parameter.default for key, parameter in inspect.signature(function).parameters.items()}
            if defaults["key"] in (tool, None, inspect.Parameter.empty):
                given = {key: values[key] for key, default in defaults.items() if default is inspect.Parameter.empty}
                calls[f"{prefix}.{name}"] = partial(function, **given, **({"show": False} if prefix == "pl" else {}))
    return calls
