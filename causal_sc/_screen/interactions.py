"""Genetic interactions: how an observed pair departs from the sum of its two targets alone."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from causal_sc._stats.testing import fdr_bh

from .noise import OUTLIER

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .design import Screen
    from .model import Model
    from .shifts import Shifts

GUIDE_SPREAD = 0.1  # by which a guide's efficacy differs between a single and a double construct
_MASKED = 0.5  # a target is masked if it keeps less than this share of what the other keeps
_NEGLIGIBLE = 0.1  # a squared effect under this share of the other's is too small to be followed in the pair
COLUMNS = ["group", "first", "second", "kept_first", "kept_second", "ratio", "se", "pvalue"]


def interaction_table(screen: Screen, shifts: Shifts, model: Model) -> pd.DataFrame:
    """Fit ``y_AB = c_A y_A + c_B y_B`` to each pair whose targets were also perturbed alone (Norman et al. 2019).

    The test is of ``c_A = c_B = 1``. ``ratio`` is the size of the pair's shift along the sum, over that of the sum.
    """
    hits, present = screen.hits, shifts.free.any(1)
    alone = {
        int(hits.indices[hits.indptr[group]]): group for group in np.flatnonzero(present & (hits.sum(1) == 1)).tolist()
    }
    rows = []
    for group in np.flatnonzero(present & (hits.sum(1) == 2)).tolist():
        pair = np.sort(hits.indices[hits.indptr[group] : hits.indptr[group + 1]])
        if all(target in alone for target in pair):
            rows.append([group, *pair, *_tested(shifts, model, group, [alone[target] for target in pair])])
    table = pd.DataFrame(rows, columns=COLUMNS, dtype=float).astype(dict.fromkeys(COLUMNS[:3], int))
    table["qvalue"] = fdr_bh(table["pvalue"].to_numpy(), len(table))
    return table.sort_values("pvalue", kind="stable", ignore_index=True)


def kinds(table: pd.DataFrame, fdr: float) -> NDArray:
    """Name each interaction. In epistasis one target's effect is masked while the other's stays."""
    kept = table[["kept_first", "kept_second"]].to_numpy()
    masked = (kept.min(1) < _MASKED * kept.max(1)) & (kept.max(1) > _MASKED) & (kept.min(1) < _MASKED)
    cases = {"none seen": table["qvalue"] > fdr, "epistasis": masked, "synergy": table["ratio"] > 1}
    return np.select(list(cases.values()), list(cases), "buffering").astype(object)


def _tested(shifts: Shifts, model: Model, group: int, singles: list[int]) -> list[float]:
    """Regress the gap from the sum on the singles as estimated under no gap, which is independent of it."""
    errors = shifts.variance[singles].astype(float)
    variance = shifts.variance[group] + errors.sum(0) + shifts.baseline_variance
    gap = shifts.estimate[group] - shifts.estimate[singles].sum(0)
    errors += shifts.baseline_variance
    parts, noise = shifts.estimate[singles] + errors / variance * gap, errors * (1 - errors / variance)
    parts *= (parts**2 > OUTLIER**2 * noise) & shifts.free[group]
    x, y = parts / np.sqrt(variance), gap / np.sqrt(variance)
    if not x.any():
        return [np.nan, np.nan, np.nan, np.nan, 1.0]
    core = np.minimum(model.sources[: model.loadings.shape[1]], model.n_genes - 1)
    shared, explained = x[:, core] @ model.loadings.T, np.square(model.loadings).sum(0)
    gram, score = x @ x.T, x @ y
    # Genes share noise within cells, and the guides' efficacy is not quite that of the singles.
    covariance = gram + shared @ shared.T - x[:, core] * explained @ x[:, core].T + GUIDE_SPREAD**2 * gram @ gram
    pvalue = special.chdtrc(np.linalg.matrix_rank(gram), score @ np.linalg.pinv(covariance) @ score)
    # Where there is a gap those regressors hold some of it, so the sizes come from the singles as they were seen.
    x = shifts.estimate[singles] * (shifts.estimate[singles] ** 2 > OUTLIER**2 * errors) * shifts.free[group]
    x = x / np.sqrt(variance)
    gram, score = x @ x.T, x @ y
    if gram.sum() <= 0:
        return [np.nan, np.nan, np.nan, np.nan, 1.0]
    ratio, sizes = 1 + score.sum() / gram.sum(), gram.diagonal()
    # Where the two profiles are alike, the split between them is shrunk to their common ratio.
    split = np.linalg.solve(gram + np.diag(OUTLIER + GUIDE_SPREAD * sizes), score - (ratio - 1) * gram.sum(1))
    kept = np.where(sizes > _NEGLIGIBLE * sizes.max(), ratio + split, np.nan)
    return [
        *kept,
        ratio,
        np.sqrt(1 / gram.sum() + GUIDE_SPREAD**2 * np.square(gram.sum(1)).sum() / gram.sum() ** 2),
        pvalue,
    ]
