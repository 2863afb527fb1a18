"""Which genes drive which: causal gene discovery for AnnData."""

from . import datasets, get, pl, pp, tl

__version__ = "0.1.0"
__all__ = ["datasets", "get", "pl", "pp", "tl"]
