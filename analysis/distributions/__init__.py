"""A regression's predictive distributions: Gaussian, Student's t, and one that quantiles describe."""
