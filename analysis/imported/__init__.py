"""Other tools' tables of predictions."""
