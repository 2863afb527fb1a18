"""Plots of stored results.

Each draws on one Matplotlib ``Axes`` and returns it, so save with ``ax.figure.savefig(path)``. All take:

``key``
    The result's name: the ``key_added`` of the fit.
``ax``
    The axes to draw on. By default a figure is made, sized to its content. Give your own figure
    ``layout="constrained"``, which leaves room for the legend.
``show``
    Whether to show the figure. By default it is shown unless ``ax`` is given.
"""

from ._geass import geass, geass_gates, geass_genes, geass_heatmap, geass_training
from ._geass_cells import geass_cells
from ._geass_pairs import geass_distances, geass_response, geass_samples, geass_senders
from ._geass_programmes import geass_programmes
from ._geass_regulators import geass_drivers, geass_regulator
from ._geass_time import geass_time
from ._nodags import nodags, nodags_heatmap, nodags_shifts
from ._nodags_checks import nodags_calibration, nodags_efficacy, nodags_evaluation, nodags_prediction, nodags_training

__all__ = [
    "geass",
    "geass_cells",
    "geass_distances",
    "geass_drivers",
    "geass_gates",
    "geass_genes",
    "geass_heatmap",
    "geass_programmes",
    "geass_regulator",
    "geass_response",
    "geass_samples",
    "geass_senders",
    "geass_time",
    "geass_training",
    "nodags",
    "nodags_calibration",
    "nodags_efficacy",
    "nodags_evaluation",
    "nodags_heatmap",
    "nodags_prediction",
    "nodags_shifts",
    "nodags_training",
]
