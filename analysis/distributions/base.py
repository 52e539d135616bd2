"""What every predictive distribution of a regression can do."""

import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from analysis.predictions import Floats, Integers, Prediction

SCALE_LIMITS = 0.05, 20  # of a factor that calibration puts on a spread


@dataclass(frozen=True)
class RegressionPrediction(Prediction):
    """Arrays are (rows, targets), in the user's units. So is what its scores return."""

    confidence_functions = ("variance",)
    mean: Floats
    std: Floats  # predictive: model and noise
    std_model: Floats  # without the noise

    @abstractmethod
    def nll(self, y: Floats) -> Floats: ...

    @abstractmethod
    def crps(self, y: Floats) -> Floats: ...

    @abstractmethod
    def quantile(self, level: float) -> Floats: ...

    def misfit(self, y: Floats) -> Floats:
        """The NLL less the lowest that any truth could have."""
        return self.nll(y) - self.nll(self.mean)

    def interval(self, level: float) -> tuple[Floats, Floats]:
        """The central one that holds `level` of the probability."""
        return self.quantile(0.5 - level / 2), self.quantile(0.5 + level / 2)

    @property
    def form(self) -> Hashable:
        """Predictions of one form can be mixed, and joined into one array."""
        return type(self)

    def columns(self) -> dict[str, Floats]:
        """What a table of predictions has for it."""
        return vars(self)

    @property
    def variance(self) -> Floats:
        """The mean over targets."""
        return np.mean(self.std**2, axis=1)

    def errors(self, y: Floats) -> Floats:
        return np.mean((y - self.mean) ** 2, axis=1)

    def confidence(self, function: str) -> Floats:
        return -self.variance

    def shift_from(self, before: Self) -> Floats:
        """In its standard deviations."""
        return np.sqrt(np.mean(((self.mean - before.mean) / before.std) ** 2, axis=1))

    def best_scales(self, y: Floats) -> Floats:
        """For each target, the factor for `softened` that gives the least NLL."""
        from scipy.optimize import minimize_scalar

        def best(target: int) -> float:
            def mean_nll(log_scale: float) -> float:
                return float(self.softened([math.exp(log_scale)] * y.shape[1]).nll(y)[:, target].mean())

            return math.exp(minimize_scalar(mean_nll, bounds=np.log(SCALE_LIMITS)).x)

        return np.array([best(target) for target in range(y.shape[1])])

    def error_over_spread(self, y: Floats) -> Floats:
        """For each target, by which factor the distribution is too narrow on the whole."""
        return self.best_scales(y)

    # Split-conformal intervals

    def nonconformity(self, y: Floats, level: float) -> Floats:
        """The standardised residual."""
        return np.abs(y - self.mean) / self.std

    def conformal_rule(self, threshold: float, level: float) -> float | list[float]:
        """What an exported model stores, if its intervals hold the truths up to that nonconformity."""
        return threshold

    def conformal_interval(self, rule: Any) -> tuple[Floats, Floats]:
        return self.mean - rule * self.std, self.mean + rule * self.std

    def holds(self, y: Floats, rule: Any) -> NDArray[np.bool_]:
        return self.nonconformity(y, math.nan) <= rule

    @classmethod
    def concatenate(cls, batches: Sequence[Any]) -> Any:
        if len({batch.form for batch in batches}) > 1:
            return AssortedPrediction.of(batches)
        arrays = (np.concatenate([getattr(batch, name) for batch in batches]) for name in vars(batches[0]))
        return type(batches[0])(*arrays)


@dataclass(frozen=True)
class AssortedPrediction(RegressionPrediction):
    """Rows whose distributions differ in form, as where each fold has chosen a variant of its own."""

    sources: NDArray[Any]  # (rows,): the prediction that each row is from
    places: Integers  # (rows,): its row there

    @classmethod
    def of(cls, batches: Sequence[RegressionPrediction]) -> Self:
        sizes, sources = [len(batch.mean) for batch in batches], np.empty(len(batches), object)
        for place, batch in enumerate(batches):
            sources[place] = batch
        moments = (np.concatenate([getattr(own, name) for own in batches]) for name in ("mean", "std", "std_model"))
        mean, std, std_model = moments
        return cls(mean, std, std_model, np.repeat(sources, sizes), np.concatenate(list(map(np.arange, sizes))))

    def _by_source(self, function: Callable[[RegressionPrediction, NDArray[np.bool_]], Floats]) -> Floats:
        values, identities = np.empty(self.mean.shape), np.array(list(map(id, self.sources)))
        for identity in np.unique(identities):
            rows = identities == identity
            values[rows] = function(self.sources[rows.argmax()][self.places[rows]], rows)
        return values

    def nll(self, y: Floats) -> Floats:
        return self._by_source(lambda own, rows: own.nll(y[rows]))

    def misfit(self, y: Floats) -> Floats:
        return self._by_source(lambda own, rows: own.misfit(y[rows]))

    def crps(self, y: Floats) -> Floats:
        return self._by_source(lambda own, rows: own.crps(y[rows]))

    def quantile(self, level: float) -> Floats:
        return self._by_source(lambda own, rows: own.quantile(level))

    def softened(self, factors: Sequence[float]) -> Self:
        raise NotImplementedError("each fit is calibrated before its rows are joined with others'")
