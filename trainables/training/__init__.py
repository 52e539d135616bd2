"""The training loop, and the main fit that runs in it."""
