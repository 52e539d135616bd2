"""From a case's map of probabilities and its true masks to a row of scores."""
