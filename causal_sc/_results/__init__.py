"""The stored form of a result: the names of its slots, the one way to write and read it, and older formats."""

from .renaming import name_column
from .slots import require_free_key, require_free_slots
from .store import FORMAT_VERSION, Slots, header, slot, stored, write

__all__ = [
    "FORMAT_VERSION", "Slots", "header", "name_column", "require_free_key", "require_free_slots", "slot", "stored",
    "write",
]  # fmt: skip
