"""The stored form of a result: the names of its slots, and the one way to write and read it."""

from .slots import require_free_key, require_free_slots
from .store import FORMAT_VERSION, Slots, header, stored, write

__all__ = ["FORMAT_VERSION", "Slots", "header", "require_free_key", "require_free_slots", "stored", "write"]
