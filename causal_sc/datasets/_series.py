"""A multivariate time series with lagged links."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from ._common import draw_genes, edge_matrix, numbered, require_at_least, standardised

if TYPE_CHECKING:
    from numpy.typing import NDArray

_BURN_IN = 100
_RESPONSES = {"linear": lambda z: z, "curved": lambda z: standardised(np.logaddexp(0, 3 * z))}


def series(
    *,
    n_cells: int = 1000,
    n_genes: int = 50,
    n_links: int = 8,
    max_lag: int = 3,
    response: Literal["linear", "curved"] = "linear",
    effect: float = 0.4,
    confounding: float = 0.5,
    rng: int | np.random.Generator | None = 0,
) -> AnnData:
    """Simulate genes that drive one another after a delay.

    Every gene is an autoregressive process of its own. A sink also takes a push from its source's value
    some steps earlier, and every fourth link carries on from the sink of the link before it, which makes a
    chain. One slow hidden process is added to all genes, so each of them helps to predict every other.

    Parameters
    ----------
    n_cells
        Time steps, one a row.
    n_genes
        Variables, linked or not.
    n_links
        Planted links, of alternating sign. With 0 there is nothing to find.
    max_lag
        Links take 1 to this many steps, and the graph reaches as far.
    response
        ``"linear"``, or ``"curved"`` for a sink that is flat until its source passes its mean.
    effect
        The push for one standard deviation of the source, in standard deviations of the sink's own noise.
    confounding
        The typical loading of the hidden process, in the same units.
    rng
        Seed or generator.

    Returns
    -------
    Real values in ``X``, with

    ``obs["time"]``
        The step.
    ``obsp["time_graph"]``
        Joins each step (row) to the next ``max_lag`` steps (columns).
    ``varp["truth"]``, ``varp["lag"]``
        Each link's signed effect and its delay in steps. Sparse; row acts on column.

    Examples
    --------
    >>> series(n_cells=200, n_genes=20, n_links=3).varp["truth"].nnz
    3
    """
    if response not in _RESPONSES:
        raise ValueError(f"response must be one of {list(_RESPONSES)}; got {response!r}.")
    require_at_least(0, n_links=n_links)
    require_at_least(1, n_genes=n_genes, max_lag=max_lag)
    require_at_least(max_lag + 1, n_cells=n_cells)
    rng = np.random.default_rng(rng)

    link = np.arange(n_links)
    chained = link % 4 == 3
    genes = draw_genes(rng, n_genes, 2 * n_links - chained.sum())
    sinks = genes[:n_links]
    sources = np.roll(sinks, 1)
    sources[~chained] = genes[n_links:]
    lags = 1 + link % max_lag
    effects = effect * (-1.0) ** link * rng.uniform(0.85, 1.15, n_links)

    n_steps = _BURN_IN + max_lag + n_cells
    memory = rng.uniform(0.2, 0.7, n_genes)
    x = _autoregress(rng.standard_normal((n_steps, n_genes)), memory)
    for stage in (~chained, chained):
        earlier = np.maximum(np.arange(n_steps)[:, None] - lags[stage], 0)
        push = effects[stage] * _RESPONSES[response](standardised(x[earlier, sources[stage]]))
        x[:, sinks[stage]] += _autoregress(push, memory[sinks[stage]])
    hidden = standardised(_autoregress(rng.standard_normal((n_steps, 1)), np.array([0.9])))
    x += hidden * rng.normal(0, confounding, n_genes)

    steps_ahead = range(1, max_lag + 1)
    return AnnData(
        x[-n_cells:].astype(np.float32),
        obs=pd.DataFrame({"time": np.arange(n_cells)}, index=numbered("step", n_cells)),
        var=pd.DataFrame(index=numbered("gene", n_genes)),
        obsp={"time_graph": sparse.diags([1.0] * max_lag, steps_ahead, (n_cells, n_cells), "csr", np.float32)},
        varp={
            "truth": edge_matrix(sources, sinks, effects, n_genes),
            "lag": edge_matrix(sources, sinks, lags, n_genes),
        },
    )


def _autoregress(shocks: NDArray, memory: NDArray) -> NDArray:
    """Solve ``x[t] = memory * x[t - 1] + shocks[t]`` in each column, doubling the steps covered on each pass."""
    x = shocks.copy()
    for reach in 2 ** np.arange(9):  # 0.9 ** 512 is below rounding error
        x[reach:] += memory**reach * x[:-reach]
    return x
