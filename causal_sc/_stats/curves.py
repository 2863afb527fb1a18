"""The shape that, with a straight line, follows saturating, threshold and U-shaped responses."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np

Values = TypeVar("Values", bound=Any)


def bump(x: Values) -> Values:
    """Give ``exp(-x^2 / 3)`` of a standardised array or tensor. It is bounded, so no outlier can carry it."""
    exponent = x * x
    exponent /= -3
    return exponent.exp_() if hasattr(exponent, "exp_") else np.exp(exponent)
