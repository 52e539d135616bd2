"""From predictions to metrics, comparisons, tables, figures and the page. Needs neither torch nor Ray."""

from typing import TYPE_CHECKING, Any

from analysis.metrics.selective import aurc, quantile_performance

if TYPE_CHECKING:
    from analysis.evaluation import evaluate

__all__ = ["aurc", "evaluate", "quantile_performance"]


def __getattr__(name: str) -> Any:
    if name != "evaluate":
        raise AttributeError(f"module 'analysis' has no attribute '{name}'")
    from analysis.evaluation import evaluate  # deferred, as workers need the metrics alone

    return evaluate
