"""Which genes drive which: causal gene discovery for AnnData."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import datasets, get, pl, pp, tl

__version__ = "0.2.0"
__all__ = ["datasets", "get", "pl", "pp", "tl"]


def __getattr__(name: str) -> ModuleType:
    # Imported on first use, so that the command can answer --help and Ctrl-C before AnnData has loaded.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
