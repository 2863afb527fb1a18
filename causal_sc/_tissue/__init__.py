"""Which genes act on neighbouring cells: associations, edges and programmes in tissue."""
