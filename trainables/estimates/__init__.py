"""Predictions as tensors, with every step from the members' outputs to an answer. One file for each kind."""
