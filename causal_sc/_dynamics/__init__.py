"""Which genes lead which along RNA velocity, pseudotime or a tracked time course."""
