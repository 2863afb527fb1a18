"""Each called pair's response curve, refitted from the per-cell values that ``tl.geass`` stored."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from causal_sc._inputs.slots import examples, in_memory
from causal_sc._results import stored

if TYPE_CHECKING:
    from collections.abc import Iterator

    from anndata import AnnData
    from numpy.typing import NDArray

FIT_CELLS = 100_000


def _unit(x: NDArray[Any]) -> NDArray[np.float32]:
    x = x - x.mean(0)
    return x / np.maximum(x.std(0), 1e-6)


@dataclass(frozen=True)
class Response:
    """One pair in every cell: the source as ``sent``, and the sink as ``observed`` and as ``fitted``.

    ``shown`` against ``exposure`` traces the response curve.
    """

    weight: float
    sent: NDArray[np.float32]
    observed: NDArray[np.float32]
    fitted: NDArray[np.float32]
    exposure: NDArray[np.float32]
    shown: NDArray[np.float32]


class Responses:
    """The stored per-cell part of a GEASS result."""

    def __init__(self, adata: AnnData, key: str) -> None:
        result = stored(adata, key, "geass")
        self._genes = pd.Index(np.asarray(result["genes"], object))
        self._level, self._observed = (
            np.asarray(in_memory(adata.obsm[f"{key}_{part}"])) for part in ("level", "response")
        )
        self._kind = result["graph"]["kind"]
        self.graph = sparse.csr_array(in_memory(adata.obsp[f"{key}_graph"]), dtype=np.float32, copy=True)
        self.graph.data /= np.repeat(self.graph.sum(1), np.diff(self.graph.indptr))
        edges = result["edges"].astype({"source": object, "target": object})
        self.called = edges[edges["called"] & edges["source"].isin(self._genes) & edges["target"].isin(self._genes)]

    def choose(self, source: str | None, target: str | None, module: int | None) -> pd.DataFrame:
        """Give the called pairs that match what was asked for, or all of them."""
        pairs = self.called
        for name, value in {"source": source, "target": target, "module": module}.items():
            pairs = pairs if value is None else pairs[pairs[name] == value]
        if pairs.empty and (source, target, module) != (None, None, None):
            found = examples(self.called["source"] + " -> " + self.called["target"])
            raise KeyError(f"No called pair has {source=}, {target=} and {module=}; found {found}.")
        return pairs

    def each(self, pairs: pd.DataFrame) -> Iterator[Response]:
        """Fit the pairs one by one, with the curves of the scan where it found a bend and a line elsewhere."""
        step = len(self._level) // FIT_CELLS + 1
        for pair in pairs.to_dict("records"):
            source, target = self._genes.get_indexer([pair["source"], pair["target"]])
            sent, observed = (
                np.ascontiguousarray(self._level[:, source]),
                np.ascontiguousarray(self._observed[:, target]),
            )
            for _ in range(pair["lag"] - 1 if self._kind == "track" else 0):
                sent = self.graph @ sent
            # The exposure loses what the sink lost: its confounders or, along a flow, the sink's own decay.
            line = _unit(self.graph @ (self._observed[:, source] if self._kind == "space" else sent))
            if self._kind == "flow":
                own = _unit(self.graph @ self._level[:, target])
                line, observed = (_unit(x - own * (own @ x) / len(own)) for x in (line, observed))
            exposure, shown, fitted = line, observed, np.float32(np.sign(pair["weight"])) * line
            if pair["curved"]:  # the bend lies on the scale that the cell sees, so the curve gets its trend back
                exposure = _unit(self.graph @ sent)
                curves = np.stack([line, _unit(np.exp(-(exposure**2) / 3))])
                slopes = np.linalg.lstsq(curves[:, ::step].T, observed[::step])[0]
                fitted = slopes @ curves
                shown = observed + slopes[0] * (exposure / max(float(line @ exposure) / len(line), 0.3) - line)
            yield Response(pair["weight"], sent, observed, _unit(fitted), exposure, shown)
