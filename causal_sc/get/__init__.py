"""Tables read from stored results. Nothing is fitted here."""

from ._edges import edges
from ._geass_findings import associations, programmes, target_sets
from ._geass_pairs import distances, response, senders, strength
from ._geass_regulators import activity, drivers, fates, regulons
from ._geass_samples import by_sample, contrast
from ._nodags import effects, graph, loops
from ._nodags_perturbations import efficacy, guides, interactions, shifts
from ._summary import summary

__all__ = [
    "activity", "associations", "by_sample", "contrast", "distances", "drivers", "edges", "effects", "efficacy",
    "fates", "graph", "guides", "interactions", "loops", "programmes", "regulons", "response", "senders", "shifts",
    "strength", "summary", "target_sets",
]  # fmt: skip
