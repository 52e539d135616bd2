"""What a user writes: the spec, its distributions, grid and presets."""
