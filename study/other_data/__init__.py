"""Finished models on held-out sets: outliers, external sets and corruptions."""
