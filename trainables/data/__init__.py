"""Rows as batches of tensors on the training device."""
