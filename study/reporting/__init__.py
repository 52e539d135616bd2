"""A run, or another tool's table, as a report and as a dashboard."""
