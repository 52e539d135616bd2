"""One or more numbers, each predicted as a distribution."""
