"""What is searched: the spec's schema, distributions, the grid and the presets."""

from search_spaces.errors import InputError
from search_spaces.schema import Spec

__all__ = ["InputError", "Spec"]
