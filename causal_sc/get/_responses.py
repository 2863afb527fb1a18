"""The followed pairs of a GEASS result, with their stored values in each cell."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from causal_sc._inputs.slots import examples
from causal_sc._results import slot, stored
from causal_sc._results.migrations import responses_of_format_1
from causal_sc._results.tables import readable
from causal_sc._stats.curves import bump

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

    import pandas as pd
    from anndata import AnnData
    from numpy.typing import NDArray


@dataclass(frozen=True)
class Response:
    """One pair in its receivers, the ``cells``: the ``exposure``, the sink's ``response``, and the ``fitted`` curve."""

    pair: Any
    cells: NDArray[np.intp]
    exposure: NDArray[np.float32]
    response: NDArray[np.float32]
    fitted: NDArray[np.float32]


def require_one_fit(adata: AnnData, key: str, result: Mapping[str, Any]) -> None:
    """Refuse values in cells that another fit wrote."""
    if (slot(adata, "obs", f"{key}_fit") != result["fit"]).any():
        raise ValueError(
            f"Some cells come from another fit than adata.uns[{key!r}], as after anndata.concat. Read each "
            "result before joining, or fit the joined data."
        )


class Responses:
    """``pairs`` has a row for each column of ``exposure`` and ``response``. ``called`` are the edges among them."""

    def __init__(self, adata: AnnData, key: str) -> None:
        self.result = result = stored(adata, key, "geass")
        if result["format_version"] == 1:
            pairs, self.exposure, self.response = responses_of_format_1(adata, key, result)
        else:
            require_one_fit(adata, key, result)
            pairs = result["followed"]
            self.exposure, self.response = (
                np.asarray(slot(adata, "obsm", f"{key}_{part}")) for part in ("exposure", "response")
            )
        self.pairs = readable(pairs)
        self.called = self.pairs[self.pairs["reason"] == "edge"]

    def choose(
        self, source: str | None, target: str | None, module: int | None, receiver: str | None = None
    ) -> pd.DataFrame:
        """Give the called pairs that match, or all of them. Naming both genes also finds any other followed pair."""
        asked = {"source": source, "target": target, "module": module, "receiver": receiver}
        asked = {name: value for name, value in asked.items() if value is not None}
        for pairs in [self.called, self.pairs][: 2 if source and target else 1]:
            for name, value in asked.items():
                pairs = pairs[pairs[name] == value]
            if len(pairs) or not asked:
                return pairs
        found = examples((self.called["source"] + " -> " + self.called["target"]).unique())
        raise KeyError(
            f"No called pair has {', '.join(f'{name}={value!r}' for name, value in asked.items())}; found {found}. "
            "In tissue, tl.geass_pairs(adata, (source, target)) tests any other pair and makes it ready."
        )

    def each(self, pairs: pd.DataFrame) -> Iterator[Response]:
        """Yield the pairs one by one."""
        for pair in pairs.itertuples():
            cells = np.flatnonzero(np.isfinite(self.exposure[:, pair.Index]))
            x, y = self.exposure[cells, pair.Index], self.response[cells, pair.Index]
            yield Response(pair, cells, x, y, pair.intercept + pair.slope * x + pair.bend * bump(x))
