"""Tools: fit a model and write the result into the AnnData."""

from ._geass import geass
from ._geass_knockout import geass_knockout
from ._geass_pairs import geass_pairs
from ._nodags import nodags
from ._nodags_evaluate import nodags_evaluate
from ._nodags_predict import nodags_predict, nodags_rank

__all__ = ["geass", "geass_knockout", "geass_pairs", "nodags", "nodags_evaluate", "nodags_predict", "nodags_rank"]
