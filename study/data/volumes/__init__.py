"""Volumes: a reader for each format, and the slices that a model gets."""
