"""Preparing an AnnData for the tools."""

from ._time_graph import time_graph

__all__ = ["time_graph"]
