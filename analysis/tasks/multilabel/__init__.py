"""Several findings an image, each present or absent."""
