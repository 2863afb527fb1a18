"""How much a further experiment would reveal of the edges that are in doubt."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import special

if TYPE_CHECKING:
    from numpy.typing import NDArray


def information(probability: NDArray, z: NDArray) -> NDArray:
    """Give the mutual information, in bits, between whether an edge exists and a new measurement (Lindley 1956).

    The measurement is ``N(z, 1)`` if the edge exists and ``N(0, 1)`` if not. The expected entropy that is left is
    integrated by Gauss-Hermite quadrature.

    >>> information(np.array([0.5, 0.5, 1.0]), np.array([20.0, 0.0, 20.0])).round(3).tolist()
    [1.0, 0.0, 0.0]
    """
    nodes, weights = np.polynomial.hermite_e.hermegauss(31)
    probability = np.clip(probability, 1e-12, 1 - 1e-12)
    odds, z = special.logit(probability)[:, None], np.abs(z)[:, None]
    present, absent = (_entropy(special.expit(odds + z * nodes + side * z**2 / 2)) @ weights for side in (1, -1))
    left = (probability * present + (1 - probability) * absent) / weights.sum()
    return np.maximum(_entropy(probability) - left, 0)


def _entropy(probability: NDArray) -> NDArray:
    return (special.entr(probability) + special.entr(1 - probability)) / np.log(2)
