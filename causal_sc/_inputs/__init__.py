"""From AnnData to validated arrays: expression, covariates, cell graphs, perturbation labels and priors."""
