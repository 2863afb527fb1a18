"""GEASS pairs by sample and by condition."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from causal_sc._inputs.slots import examples
from causal_sc._stats.testing import fdr_bh

from ._geass_pairs import labels_of
from ._responses import Responses

if TYPE_CHECKING:
    from anndata import AnnData

MIN_CELLS = 10


def by_sample(adata: AnnData, sample_key: str, *, n_pairs: int | None = None, key: str = "geass") -> pd.DataFrame:
    """Give each pair's effect in each sample.

    The pairs are the edges, those named in :func:`~causal_sc.tl.geass_pairs`, and in tissue those whose effect differs
    most between the samples of the fit, which must have had a ``sample_key`` with at least four.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass`.
    sample_key
        The ``obs`` column of samples.
    n_pairs
        Use only this many of the best pairs.
    key
        The result's name.

    Returns
    -------
    One row for each pair and sample: ``source``, ``target``, ``receiver``, whether the pair is ``called``, ``sample``,
    ``n_cells`` (its receivers), and the ``effect``: the correlation between the sink and the pair's curve, signed like
    its ``weight``. Its ``se`` takes cells as independent. A sample with under 10 receivers has NaN.
    """
    responses, samples = Responses(adata, key), labels_of(adata, sample_key, "sample_key")
    names, pairs = samples.categories, responses.pairs[responses.pairs["reason"] != "association"][:n_pairs]
    effect, n_cells = np.full((2, len(pairs), len(names)), np.nan)
    for row, found in enumerate(responses.each(pairs)):
        x, y, codes = found.fitted, found.response, samples.codes[found.cells].astype(np.intp)
        n_cells[row] = n = np.bincount(codes, minlength=len(names))
        mx, my, xx, yy, xy = (np.bincount(codes, v, len(names)) / np.maximum(n, 1) for v in (x, y, x * x, y * y, x * y))
        r = (xy - mx * my) / np.sqrt(np.maximum((xx - mx**2) * (yy - my**2), 1e-12))
        effect[row] = np.where(n >= MIN_CELLS, r if found.pair.weight >= 0 else -r, np.nan)
    table = pairs[["source", "target", "receiver"]].assign(called=pairs["reason"] == "edge")
    table = table.merge(pd.DataFrame({"sample": names}), how="cross").assign(n_cells=n_cells.ravel().astype(int))
    return table.assign(effect=effect.ravel(), se=((1 - effect**2) / np.sqrt(np.maximum(n_cells, 1))).ravel())


def contrast(
    adata: AnnData, sample_key: str, condition_key: str, *, groups: tuple[str, str] | None = None, key: str = "geass"
) -> pd.DataFrame:
    """Compare effects between two conditions, with samples as the replicates.

    The pairs are those of :func:`by_sample`, so one whose effects cancel when pooled is found too.

    Parameters
    ----------
    adata
        Holds a result of :func:`~causal_sc.tl.geass`.
    sample_key
        The ``obs`` column of independent samples: animals or donors rather than slides.
    condition_key
        The ``obs`` column of conditions. Each sample has one, and each condition at least two samples.
    groups
        The reference and the other condition. Needed only if there are more than two.
    key
        The result's name.

    Returns
    -------
    One row a pair, best first: ``source``, ``target``, ``receiver``, the mean effect in the ``reference`` and in the
    ``other`` condition, their ``difference`` (other minus reference) with its ``se``, and the ``pvalue`` of Welch's
    t-test with its ``qvalue``. ``attrs["groups"]`` names the two conditions.
    """
    design = (
        pd.crosstab(labels_of(adata, sample_key, "sample_key"), labels_of(adata, condition_key, "condition_key")) > 0
    )
    if (mixed := design.sum(axis=1) > 1).any():
        raise ValueError(f"Each sample needs one condition, but {examples(design.index[mixed])} have several.")
    chosen = list(design.columns if groups is None else map(str, groups))
    if len(set(chosen)) != 2 or not set(chosen) <= set(design.columns):
        raise ValueError(f"Pass groups=(reference, other), two of {examples(design.columns)}.")
    if design[chosen].sum().min() < 2:
        raise ValueError(f"Each condition needs at least two samples; found {design[chosen].sum().to_dict()}.")
    table = by_sample(adata, sample_key, key=key)
    effects = pd.DataFrame(table["effect"].to_numpy().reshape(-1, len(design)))
    reference, other = (effects.loc[:, design[name].to_numpy()] for name in chosen)
    # Welch (1947): the squared errors of the two means add, with Satterthwaite's degrees of freedom.
    errors = [side.sem(axis=1) ** 2 for side in (reference, other)]
    dof = sum(errors) ** 2 / sum(
        e**2 / (side.count(axis=1) - 1) for e, side in zip(errors, (reference, other), strict=True)
    )
    difference, se = other.mean(axis=1) - reference.mean(axis=1), np.sqrt(sum(errors))
    p = np.nan_to_num(2 * special.stdtr(np.asarray(dof, float), -(difference / se).abs().to_numpy(float)), nan=1)
    result = table.iloc[:: len(design)][["source", "target", "receiver"]].reset_index(drop=True).assign(
        reference=reference.mean(axis=1), other=other.mean(axis=1), difference=difference, se=se, pvalue=p,
        qvalue=fdr_bh(p, len(p)),
    )  # fmt: skip
    result = result.sort_values("pvalue", kind="stable", ignore_index=True)
    result.attrs["groups"] = chosen
    return result
