"""The run folder: its records, and how they are written and read back. Needs neither torch nor Ray."""
