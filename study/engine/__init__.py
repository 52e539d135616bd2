"""Decides which stage runs next, and what its outcome means. It knows no Ray."""
