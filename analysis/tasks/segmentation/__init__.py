"""Segmentation in the analysis."""
