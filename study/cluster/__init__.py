"""All of Ray: its start, the trials that it runs, the doctor, and a user's own Tuner."""
