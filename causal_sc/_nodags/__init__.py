"""NODAGS-Flow on arrays: a cyclic gene network from a perturbation screen."""
