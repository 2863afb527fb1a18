"""Which slots a result takes, and the check that none of them holds or hides anything of the user's."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Collection, Iterable

    from anndata import AnnData

Slot = tuple[str, str]

#: For each tool, its slots by attribute, with the format version that brought each in. ``{}`` is ``key_added``.
_TEMPLATES: dict[str, dict[str, dict[str, int]]] = {
    "geass": {
        "var": {
            **dict.fromkeys(["{}_source", "{}_sink", "{}_score", "{}_module", "{}_gate"], 1),
            **dict.fromkeys(["{}_significant", "{}_programme", "{}_role", "{}_fitted_as"], 2),
        },
        "varp": {"{}": 1, "{}_score": 2},
        "obs": {"{}_fit": 2},
        "obsm": {
            **dict.fromkeys(["X_{}", "{}_level", "{}_response"], 1),
            **dict.fromkeys(["{}_exposure", "{}_programmes", "{}_activity", "{}_fates"], 2),
        },
        "obsp": {"{}_graph": 1},
        "uns": {"{}": 1},
    },
    "nodags": {
        "var": {"{}_fitted_as": 2},
        "varp": {"{}": 1, "{}_score": 1},
        "obs": {"{}_response": 1},
        "uns": {"{}": 1},
    },
}


def is_result(value: Any) -> bool:
    """Tell an ``uns`` entry of ours from any other."""
    return hasattr(value, "keys") and "format_version" in value and "method" in value


def slot_names(method: str, key: str, version: float = float("inf")) -> list[Slot]:
    """List the slots of a result in this format version, by default the newest."""
    return [
        (attribute, template.format(key))
        for attribute, templates in _TEMPLATES.get(method, {}).items()
        for template, since in templates.items()
        if since <= version
    ]


def require_free_key(adata: AnnData, method: str, key: str) -> None:
    """Refuse a ``key_added`` under which ``method`` would replace or shadow anything but its own earlier result."""
    wanted = slot_names(method, key)
    require_free_slots(adata, key, wanted, ours=_earlier_result(adata, method, key))


def require_free_slots(adata: AnnData, key: str, wanted: Iterable[Slot], *, ours: Collection[Slot]) -> None:
    """Refuse a ``key_added`` that could not be saved, or whose slots are taken by anything outside ``ours``."""
    if not isinstance(key, str) or not key.strip(". ") or "/" in key or "\\" in key:
        raise ValueError(f"key_added must be a name without slashes, which h5ad and zarr cannot store; found {key!r}.")
    taken = [slot for own in wanted for slot in _rivals(*own) if slot not in ours and holds(adata, slot)]
    if taken:
        names = ", ".join(f"adata.{attribute}[{name!r}]" for attribute, name in dict.fromkeys(taken))
        raise ValueError(
            f"With key_added={key!r}, {names} would be lost or hidden, and no earlier result of this tool accounts "
            "for that. Choose another key_added, or delete what is no longer needed."
        )


def _earlier_result(adata: AnnData, method: str, key: str) -> list[Slot]:
    if key in adata.uns and is_result(record := adata.uns[key]):
        return slot_names(method, key, record["format_version"]) if record["method"] == method else []
    # anndata.concat drops uns but keeps the slots of cells. A full set under the tool's own name is ours.
    by_cell = [slot for slot in slot_names(method, key, 1) if slot[0] in {"obs", "obsm"}]
    if key == method and all(holds(adata, slot) for slot in by_cell):
        return [slot for slot in slot_names(method, key) if slot[0] != "uns"]
    return []


def _rivals(attribute: str, name: str) -> list[Slot]:
    """List a slot and those that Scanpy, scVelo or this package look up under the same name."""
    same_lookup = {
        "obsp": [("uns", name)],
        "obsm": [("obsm", name.removeprefix("X_") if name.startswith("X_") else f"X_{name}")],
        "obs": [("var", name)],
        "var": [("obs", name)],
    }
    return [(attribute, name), *same_lookup.get(attribute, [])]


def holds(adata: AnnData, slot: Slot) -> bool:
    """Tell whether a slot exists."""
    attribute, name = slot
    store = getattr(adata, attribute)
    return name in list(store.columns if attribute in {"obs", "var"} else store)
