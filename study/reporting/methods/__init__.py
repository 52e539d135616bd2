"""A paper's methods section. Each sentence comes from the run's records, and speaks only of what has finished."""
