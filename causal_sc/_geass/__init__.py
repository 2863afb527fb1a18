"""GEASS on arrays. :func:`causal_sc._geass.fit.fit` is the entry; ``docs/geass.md`` explains the stages."""
