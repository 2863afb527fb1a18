"""Screens: group statistics, shifts, the linear equilibrium, guides, prediction and evaluation."""
