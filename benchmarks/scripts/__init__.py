"""The scripts that a study replaces, as a user would write them from the libraries' tutorials."""
