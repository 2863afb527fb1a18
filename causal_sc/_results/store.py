"""The stored form of a result: its format version, and the one way to write and read it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from causal_sc._inputs.slots import column, in_memory

from .migrations import migrated
from .renaming import under_current_names
from .slots import holds, is_result

if TYPE_CHECKING:
    from anndata import AnnData

FORMAT_VERSION = 2
_CONCAT = "A result does not survive anndata.concat: read it before joining, or fit the joined data."

#: Values by AnnData attribute and key, as in ``{"var": {"geass_score": ...}}``.
Slots = dict[str, dict[str, Any]]


def header(method: str) -> dict[str, Any]:
    """Give the entries that open every ``uns`` result."""
    return {"method": method, "format_version": FORMAT_VERSION}


def write(adata: AnnData, slots: Slots, *, copy: bool) -> AnnData | None:
    """Store a finished result, in a copy if asked. Nothing touches ``adata`` before this."""
    if copy:
        adata = adata.to_memory(copy=True) if adata.isbacked else adata.copy()
    elif adata.is_view and adata.isbacked:
        raise ValueError("A view of a backed file cannot hold a result. Pass copy=True, or call .to_memory() first.")
    elif adata.is_view:
        adata._init_as_actual(adata.copy())  # as Scanpy does: the parent is left alone
    for attribute, values in slots.items():
        for key, value in values.items():
            getattr(adata, attribute)[key] = value
    return adata if copy else None


def stored(adata: AnnData, key: str, method: str | None = None) -> Mapping[str, Any]:
    """Fetch ``adata.uns[key]``, checking that this release can read it and that ``method`` wrote it."""
    results = {name: value for name, value in adata.uns.items() if is_result(value)}
    if key not in results:
        tool = f"tl.{method}" if method else "tl.geass or tl.nodags"
        raise KeyError(f"No result in adata.uns[{key!r}]; found {list(results) or 'none'}. Run {tool} first. {_CONCAT}")
    result = results[key]
    if method and result.get("method") != method:
        raise ValueError(f"adata.uns[{key!r}] was written by tl.{result.get('method')}; expected tl.{method}.")
    if result["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"adata.uns[{key!r}] has format {result['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade causal_sc."
        )
    return _Result(under_current_names(adata, key, migrated(_loaded(result))))


def slot(adata: AnnData, attribute: str, name: str) -> Any:
    """Fetch one of a result's other slots into memory."""
    if not holds(adata, (attribute, name)):
        raise KeyError(f"adata.{attribute}[{name!r}], a part of the result, is gone. {_CONCAT}")
    if attribute in {"obs", "var"}:
        return column(adata, attribute, name, "key").to_numpy()
    return _loaded(getattr(adata, attribute)[name])


class _Result(dict[str, Any]):
    """A result that says why a part is missing."""

    def __missing__(self, name: str) -> Any:
        raise KeyError(f"The stored result has lost its part {name!r}. {_CONCAT}")


def _loaded(value: Any) -> Any:
    """Bring into memory what ``anndata.experimental.read_lazy`` left on disk."""
    if hasattr(value, "to_memory"):
        return value.to_memory()
    if isinstance(value, Mapping):
        loaded = {name: _loaded(part) for name, part in value.items()}
        return value if all(loaded[name] is value[name] for name in loaded) else loaded
    return in_memory(value)
