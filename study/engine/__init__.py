"""Decides which stage runs next, and has Ray Tune run it."""
