"""Output layers. Importing the package registers the built-in ones."""

from trainables.outputs import gaussian, gp, linear, mc_dropout, sngp  # noqa: F401
