"""GEASS along time: each gene's rates, its regulators, the genes that lead others, programmes and fates."""
