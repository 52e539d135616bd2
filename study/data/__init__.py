"""From users' tables and images to arrays and splits. Needs neither torch nor Ray."""
