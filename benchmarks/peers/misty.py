"""Linear MISTy in each cell type, with views of 6 and of 40 neighbours.

Views are fitted apart, so leaving out the view of the cell itself saves it time and changes no importance.
"""

from __future__ import annotations

import numpy as np
from anndata import AnnData
from liana.method import MistyData
from liana.method.sp import LinearModel
from numpy.typing import NDArray

from benchmarks.networks.significance import ranked_and_called
from benchmarks.tissue import mean_over


def answer(data: dict[str, NDArray]) -> dict[str, NDArray]:
    x = data["x"]
    views = {"intra": AnnData(x)}
    views["intra"].obs["receiver"] = data["receiver"].astype(str)
    views["intra"].strings_to_categoricals()
    for name, k in {"juxta": 6, "para": 40}.items():
        views[name] = AnnData(x, obsp={"spatial_connectivities": mean_over(data["neighbours"][:, :k])})
    _, table = MistyData(views)(LinearModel, bypass_intra=True, predict_self=True, maskby="receiver", inplace=False)
    test = table.groupby(["view", "intra_group"]).ngroup()
    t = np.full((test.max() + 1, x.shape[1], x.shape[1]), np.nan)
    t[test, table["predictor"].astype(int), table["target"].astype(int)] = table["importances"]
    return ranked_and_called(t)
