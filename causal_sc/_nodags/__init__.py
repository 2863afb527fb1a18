"""The paper's neural mechanism: masked networks, the log-determinant, training, and what it does to the edges."""
