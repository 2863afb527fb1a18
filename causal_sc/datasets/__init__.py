"""Seeded simulations with a known answer: ``varp["truth"][i, j]`` is non-zero where gene i acts on gene j."""

from ._screens import screen, sem
from ._series import series
from ._tissue import tissue
from ._trajectory import trajectory

__all__ = ["screen", "sem", "series", "tissue", "trajectory"]
