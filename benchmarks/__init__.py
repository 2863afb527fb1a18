"""Accuracy, time and memory of causal_sc and its peers. Run ``python -m benchmarks --help`` in the checkout."""
