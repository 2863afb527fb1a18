"""Inputs and peers' environments, made once and kept in a directory."""

from __future__ import annotations

import hashlib
import subprocess
import sys
import venv
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse

from causal_sc import datasets

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .suites import Method, Problem


def interpreter(method: Method, cache: Path) -> Path:
    """Give the Python that runs ``method``, first installing a peer from PyPI in an environment of its own."""
    if not method.requirements:
        return Path(sys.executable)
    home = cache / "environments" / method.name
    python, stamp = home / "bin" / "python", home / "requirements.txt"
    wanted = "\n".join(method.requirements)
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"installing {method.name}", flush=True)
        venv.create(home, clear=True, symlinks=True, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", *method.requirements], check=True)
        subprocess.run([python, "-c", f"import {', '.join(method.imports)}"], check=True)
        stamp.write_text(wanted)
    return python


def input_file(problem: Problem, cache: Path) -> Path:
    """Give the problem's h5ad file, simulating it again if its arguments or its simulator have changed."""
    sample = getattr(datasets, problem.simulator)(n_genes=30).X
    recipe = f"{problem.arguments} {problem.backed} {sample.sum():.5g}"
    path = cache / "inputs" / f"{problem.name}-{hashlib.sha256(recipe.encode()).hexdigest()[:8]}.h5ad"
    if not path.exists():
        print(f"simulating {problem.name}", flush=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial.h5ad")
        partial.unlink(missing_ok=True)
        with ProcessPoolExecutor(1) as pool:  # so that the memory is returned before anything is measured
            pool.submit(_simulate, problem, partial).result()
        partial.replace(path)
    return path


def _simulate(problem: Problem, path: Path) -> None:
    if problem.backed and problem.simulator == "screen":
        datasets.screen(**problem.arguments, path=path).file.close()
    else:
        getattr(datasets, problem.simulator)(**problem.arguments).write_h5ad(path)


def peer_arrays(problem: Problem, path: Path) -> dict[str, NDArray]:
    """Prepare the input as a careful user of a peer would, in arrays that any environment can read.

    ``x`` is log-normalised if the file holds counts, and the covariates are regressed out of it.
    """
    adata = ad.read_h5ad(path)
    raw = adata.to_df().to_numpy(dtype=float)
    arrays = {"x": raw}
    if problem.simulator not in {"series", "sem"}:
        depth = np.asarray(adata.obs.get("total_counts", raw.sum(axis=1)))
        arrays = {"x": np.log1p(raw * (np.median(depth) / depth)[:, None]), "counts": raw, "depth": depth}
    columns = [pd.get_dummies(adata.obs[name], drop_first=True) for name in problem.options.get("covariates", [])]
    design = np.column_stack([np.ones(adata.n_obs), *columns])
    x = arrays["x"] - design @ np.linalg.lstsq(design, arrays["x"], rcond=None)[0]
    arrays |= {"x": x, "covariates": design[:, 1:]}

    if problem.tool == "nodags":
        target = adata.var_names.get_indexer(adata.obs["perturbation"])
        return arrays | {"target": target, "hard": np.array(problem.simulator == "sem")}
    if problem.simulator == "series":
        graphs = [sparse.eye(adata.n_obs, k=-lag) for lag in range(1, adata.obsp["time_graph"][0].nnz + 1)]
    elif problem.simulator == "tissue":
        graphs = [adata.obsp["spatial_connectivities"]]
        arrays["neighbours"] = graphs[0].indices.reshape(adata.n_obs, -1)
    else:
        graphs = [(10 * adata.uns["velocity_graph"]).expm1().T]
    means = [graph @ x / np.maximum(graph @ np.ones((adata.n_obs, 1)), 1e-12) for graph in graphs]
    return arrays | {"earlier": np.stack(means)}
