"""From predictions to metrics, comparisons, tables, figures and the page. Needs neither torch nor Ray."""

from analysis.classification import aurc
from analysis.regression import quantile_performance

__all__ = ["aurc", "quantile_performance"]
