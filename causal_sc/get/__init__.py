"""Tables read from stored results."""

from ._edges import edges
from ._geass import by_sample, contrast, response, senders, strength
from ._nodags import effects, efficacy, loops

__all__ = ["by_sample", "contrast", "edges", "effects", "efficacy", "loops", "response", "senders", "strength"]
