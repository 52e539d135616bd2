"""Pre-training of the encoder. Importing the package registers the built-in kinds."""

from trainables.pretraining import cae, dml  # noqa: F401
