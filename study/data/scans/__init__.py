"""Whole volumes for a 3D network: how they are planned and decoded."""
