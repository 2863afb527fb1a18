"""How each method is called.

A peer takes the arrays of ``cache.peer_arrays`` and a device. It gives two genes-by-genes matrices whose row
acts on its column: a score that ranks the edges, and which of them it calls.
"""

import numpy as np

Arrays = dict[str, np.ndarray]
Answer = tuple[np.ndarray, np.ndarray]


class Capped(BaseException):
    """Raised inside a fit at its time cap. An iterative peer catches it and answers from its current weights."""
