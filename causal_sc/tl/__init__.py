"""Tools: fit a model and write the result into the AnnData."""

from ._geass import geass
from ._geass_knockout import geass_knockout
from ._geass_pairs import geass_pairs
from ._nodags import nodags
from ._nodags_checks import nodags_calibrate, nodags_contrast
from ._nodags_design import nodags_design, nodags_rank
from ._nodags_evaluate import nodags_evaluate
from ._nodags_predict import nodags_predict

__all__ = [
    "geass",
    "geass_knockout",
    "geass_pairs",
    "nodags",
    "nodags_calibrate",
    "nodags_contrast",
    "nodags_design",
    "nodags_evaluate",
    "nodags_predict",
    "nodags_rank",
]
