"""What a user writes: the spec, its distributions, grid and presets. Also the errors and text files of all packages."""
