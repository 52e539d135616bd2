"""What is searched: the spec's schema, distributions, the grid and the presets."""
