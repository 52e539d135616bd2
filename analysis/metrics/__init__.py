"""Scores of predictions, and the guarantees that can be given for them. Nothing here knows a task by name."""
