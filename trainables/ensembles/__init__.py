"""Ensembles around a trained linear variant. Importing the package registers the built-in ones."""

from trainables.ensembles import bootstrap, chains, deep, dropout, laplace, swag  # noqa: F401
