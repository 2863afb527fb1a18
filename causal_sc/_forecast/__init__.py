"""Predictions for perturbations: programmes, a Gaussian process, their blend with the network, and its evaluation."""
