"""Variants set against each other: intervals, the verdict, effects and subgroups."""
