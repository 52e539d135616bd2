"""A study as a Slurm job: its submission, its nodes, and its way back into the queue."""
