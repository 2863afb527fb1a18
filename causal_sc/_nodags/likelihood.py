"""What the search for a linear network needs from a likelihood."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from torch import Tensor

Edges = tuple[Tensor, ...]  # sources and targets
Information = Callable[[Tensor, Tensor], Tensor]  # of the fitted nuisance parameters, then of the given edges


class Point(Protocol):
    """A likelihood evaluated at some parameters."""

    weights: Tensor  # genes x genes
    nuisance: Tensor
    loss: float


class Likelihood(Protocol):
    """A negative log-likelihood of edge weights and of nuisance parameters, whose own priors it includes."""

    negligible: float  # the size of weight that counts as no edge
    drag: float  # extra curvature on weights, for where the information understates what a long step costs
    start: Tensor  # the first nuisance parameters
    fitted: Tensor  # the positions of those that move; the next two entries count among these
    n_aside: int  # how many of them, from the first on, set no gene's scale
    own: Tensor  # genes x few: the nuisance parameters that set the scale of each gene's outgoing edges

    def evaluate(self, weights: Tensor, nuisance: Tensor) -> Any:
        """Give the :class:`Point` at these parameters."""

    def adapt(self, point: Any) -> Any:
        """Update what is held fixed within a round, and give the point again."""

    def slopes(self, point: Any) -> tuple[Tensor, Tensor]:
        """Give the gradient of the log-likelihood in the nuisance parameters and in every weight."""

    def expand(self, point: Any) -> tuple[Tensor, Information]:
        """Give the curvature in each weight alone, and the function that builds the information matrix."""

    def hunches(self, point: Any) -> Tensor:
        """Give z values for edges that the slopes may miss."""
