"""What is reported of a classifier: its scores, its findings and its figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from analysis.formats import number
from analysis.metrics import diagnostic
from analysis.metrics.accuracy import ACCURACY
from analysis.metrics.base import Metric, finite_mean
from analysis.metrics.calibration import (
    BRIER,
    CLASS_NLL,
    ECE,
    perfect_ece,
)
from analysis.metrics.selective import AUGRC, AURC, EXCESS_AURC, aurc_by
from analysis.predictions import ClassPrediction, Scored
from analysis.tasks import diagnostic_plots
from analysis.tasks.base import Plot, Task
from search_spaces.common import cells
from search_spaces.common.errors import InputError, some, suggest

MOST_RANKED = 100  # classes, past which ROC AUC and average precision take too long
MOST_BY_CLASS = 20  # classes, past which scores are only averaged


@dataclass(frozen=True)
class ClassScores(Task):
    probabilities: bool = True  # false for a table that has classes and confidences only

    positive: int | None = None  # the class that sensitivity speaks of; without one, scores are macro averages
    grades: Sequence[int] = ()  # each class's place, if they have an order

    def described(self, classes: Mapping[str, str], positive: str | None, ordered: bool) -> Self:
        """`classes` renames, and gives the order. With two classes one is always positive."""
        codes = [cells.name_key(name) for name in self.names]
        given = {cells.name_key(code): name for code, name in classes.items()}
        names = [classes.get(name, given.get(code, name)) for name, code in zip(self.names, codes, strict=True)]
        if len(set(names)) < len(names):
            raise InputError(f"classes: two classes would have one name: {some(names, 10)}.")
        index = cells.likely_positive(names) if len(names) == 2 else None
        if positive is not None:
            key = cells.truth_key(cells.name_key(positive))
            fitting = [
                place
                for each in (names, self.names)
                for place, name in enumerate(each)
                if cells.truth_key(cells.name_key(name)) == key
            ]
            if not fitting:
                raise InputError(f"positive: there is no class '{positive}'. {suggest(positive, names)}")
            index = names.index(positive) if positive in names else fitting[0]
        places = (
            [list(given).index(code) for code in codes]
            if set(codes) <= set(given)
            else cells.to_numbers(self.names, ".")
        )
        if ordered and not np.isfinite(places).all():
            raise InputError(
                f"ordered: the order of {some(names, 10)} is not known. List all of them from the lowest, in "
                "data.classes or after --ordered."
            )
        grades = places if isinstance(places, list) else np.argsort(np.argsort(places)).tolist()
        return replace(self, names=names, positive=index, grades=grades if ordered else ())

    @property
    def _ranks(self) -> bool:
        return self.probabilities and len(self.names) <= MOST_RANKED

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        found = {"accuracy": ACCURACY, "balanced_accuracy": diagnostic.BALANCED_ACCURACY}
        found |= {"roc_auc": diagnostic.roc_auc()} if self._ranks else {}
        found |= {"aurc": AURC, "excess_aurc": EXCESS_AURC}
        return found | ({"nll": CLASS_NLL, "brier": BRIER, "ece": ECE} if self.probabilities else {})

    def _of_class(self, index: int | None) -> dict[str, Metric]:
        return diagnostic.rates(index) | (
            {"average_precision": diagnostic.average_precision(index)} if self._ranks else {}
        )

    @cached_property
    def clinical(self) -> dict[str, Metric]:
        found = self._of_class(self.positive) | {"augrc": AUGRC}
        found |= {"kappa": diagnostic.quadratic_kappa(self.grades)} if self.grades else {}
        found |= {} if self.positive_index is None else diagnostic.calibration_line(self.positive_index)
        for index, name in enumerate(self.names if 2 < len(self.names) <= MOST_BY_CLASS else ()):
            own = self._of_class(index) | ({"roc_auc": diagnostic.roc_auc(index)} if self._ranks else {})
            found |= {f"{key}[{name}]": metric for key, metric in own.items()}
        return found

    @property
    def prominent(self) -> Sequence[str]:
        return [
            *(("sensitivity", "specificity") if self.positive is not None else ()),
            *(["kappa"] if self.grades else []),
        ]

    @property
    def positive_index(self) -> int | None:
        return self.positive if self.probabilities else None

    def findings(self, scores: Mapping[str, tuple[float, float, float]]) -> list[str]:
        def shown(name: str) -> str:
            return "{:.1%} ({:.1%} to {:.1%})".format(*scores[name])

        if self.positive is not None and np.isfinite([scores["sensitivity"], scores["specificity"]]).all():
            missed = 1 - scores["sensitivity"][0]
            return [
                f"The positive class is '{self.names[self.positive]}'. Answering with the likeliest class, it misses "
                f"{missed:.1%} of those: sensitivity {shown('sensitivity')}, specificity {shown('specificity')}."
            ]
        found = {
            name: scores[key][0]
            for name in self.names
            if np.isfinite(scores.get(key := f"sensitivity[{name}]", np.nan)).all()
        }
        weakest = min(found, key=found.__getitem__, default=None)
        return (
            [f"Its weakest class is '{weakest}', of which it finds {shown(f'sensitivity[{weakest}]')}."]
            if weakest
            else []
        )

    def conventions(self, folds: Sequence[Scored]) -> str:
        speaks = (
            "are macro averages over the classes"
            if self.positive is None
            else f"take '{self.names[self.positive]}' as positive"
        )
        text = f"Sensitivity, specificity, PPV, NPV and F1 are for the likeliest class, and {speaks}."
        absent = [self.names[index] for index in np.setdiff1d(folds[0].prediction.predicted, folds[0].y)]
        if absent and self.positive is None:
            text += (
                f" No test case is {some(absent)}, and as in scikit-learn such a class counts as 0 in those averages."
            )
        if not self.probabilities:
            return text
        text += " ROC AUC is the mean of each class against the rest." if len(self.names) > 2 and self._ranks else ""
        return (
            f"{text} Brier is summed over the classes, from 0 to "
            f"2{'; halve it for the usual one of two classes' if len(self.names) == 2 else ''}. "
            "A perfectly calibrated model would have an ECE of "
            f"{number(float(np.mean(list(map(perfect_ece, folds)))))} on this many cases."
        )

    def plots(self, folds: list[Scored]) -> list[Plot]:
        shown = (
            [self.positive]
            if self.positive is not None
            else range(len(self.names))
            if len(self.names) <= MOST_BY_CLASS
            else []
        )
        classes = {
            self.names[index]: [(scored.y == index, scored.prediction.log_odds(index)) for scored in folds]
            for index in shown
            if self.probabilities and len(set(folds[0].y == index)) == 2
        }
        found = diagnostic_plots.ranking_plots(classes) if classes else []
        if classes and self.positive is not None:
            name = self.names[self.positive]
            slope, intercept = (
                finite_mean(list(map(each, folds))) for each in diagnostic.calibration_line(self.positive).values()
            )
            found += [
                diagnostic_plots.calibration_plot(name, classes[name], slope, intercept),
                diagnostic_plots.decision_plot(classes[name]),
            ]
        return found

    @property
    def details(self) -> dict[str, Metric]:
        return {f"aurc_{name}": replace(aurc_by(name), label="") for name in ClassPrediction.confidence_functions}

    @property
    def classes(self) -> list[str]:
        return list(self.names)

    @property
    def labels(self) -> list[str]:
        return list(self.names) if len(self.names) <= MOST_BY_CLASS else []
