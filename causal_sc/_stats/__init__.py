"""Statistics that the models share. ``regression`` and ``robust`` need Torch; the getters use only the others."""
