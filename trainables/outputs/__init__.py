"""Output layers. Importing the package registers the built-in ones."""

from trainables.outputs import evidential, gaussian, gp, linear, mc_dropout, quantile, sngp  # noqa: F401
