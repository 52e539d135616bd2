"""Classification: how it is scored."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from analysis.baselines import class_probabilities
from analysis.columns import CONFIDENCES, text_of
from analysis.formats import number
from analysis.levels import Levels, by_name
from analysis.metrics import diagnostic
from analysis.metrics.accuracy import ACCURACY, ERROR_RATE
from analysis.metrics.base import Metric
from analysis.metrics.calibration import (
    BRIER,
    CLASS_NLL,
    ECE,
    OVERCONFIDENCE,
    perfect_ece,
    temperature,
)
from analysis.metrics.diagnostic import MOST_RANKED
from analysis.metrics.selective import AUGRC, AURC, EXCESS_AURC, aurc_by
from analysis.predictions import ClassPrediction, Floats, Integers, Scored
from analysis.tasks.base import Task, UsualNoise
from analysis.tasks.classification.display import ClassificationDisplay
from analysis.tasks.classification.guarantees import ClassificationGuarantees
from analysis.tasks.classification.tables import ClassificationTables
from search_spaces.common import cells
from search_spaces.common.errors import InputError, some, suggest


@dataclass(frozen=True)
class Classification(Task):
    probabilities: bool = True  # false for a table that has classes and confidences only
    positive: int | None = None  # the class that sensitivity speaks of; without one, scores are macro averages
    grades: Sequence[int] = ()  # each class's place, if they have an order

    guarantees_type = ClassificationGuarantees
    tables_type = ClassificationTables
    display_type = ClassificationDisplay
    prediction_type = ClassPrediction
    calibration_scores = ("ece", "nll")
    calibrated_by = "temperature"
    usual_noise = UsualNoise(0.01, 0.04, 0.004, " points of accuracy", "two fits disagree on 5% of the cases")
    baseline_label = "class frequencies"
    default_objective = "aurc"
    unseen_mistakes = 3
    usual_scores = ("roc_auc",)

    @classmethod
    def of_table(cls, table: pd.DataFrame, unit: str) -> Self | None:
        names = [column[2:] for column in table.columns if column.startswith("p_")]
        if names:
            return cls(names)
        if "predicted" not in table or not {"confidence", *CONFIDENCES} & set(table.columns):
            return None
        labels = {*text_of(table["y"])[table["split"] != "ood"], *text_of(table["predicted"])}
        return cls(sorted(labels - {""}), probabilities=False)

    def described(self, classes: Mapping[str, str], positive: str | None, ordered: bool) -> Self:
        """`classes` renames, and gives the order. Of two classes one is positive, if their names tell which."""
        given = {cells.name_key(code): name for code, name in classes.items()}
        names = [classes.get(name, given.get(cells.name_key(name), name)) for name in self.names]
        if len(set(names)) < len(names):
            raise InputError(f"classes: two classes would have one name: {some(names, 10)}.")
        if positive is not None:
            index: int | None = self._place_of(positive, names)
        else:
            index = cells.likely_positive(names) if len(names) == 2 else None
        return replace(self, names=names, positive=index, grades=self._grades(list(given), names) if ordered else ())

    def _place_of(self, positive: str, names: list[str]) -> int:
        """Of a class that is given by its new name, or by its code in the data."""
        if positive in names:
            return names.index(positive)
        key = cells.truth_key(cells.name_key(positive))
        for spellings in (names, self.names):
            for place, name in enumerate(spellings):
                if cells.truth_key(cells.name_key(name)) == key:
                    return place
        raise InputError(f"positive: there is no class '{positive}'. {suggest(positive, names)}")

    def _grades(self, listed: list[str], names: list[str]) -> list[int]:
        """Each class's rank: its place among the `listed` codes, or else by the numbers that name the classes."""
        codes = [cells.name_key(name) for name in self.names]
        if set(codes) <= set(listed):
            return [listed.index(code) for code in codes]
        numbers = cells.to_numbers(self.names, ".")
        if not np.isfinite(numbers).all():
            raise InputError(
                f"ordered: the order of {some(names, 10)} is not known. List all of them from the lowest, in "
                "data.classes or after --ordered."
            )
        return np.argsort(np.argsort(numbers)).tolist()

    @property
    def classes(self) -> list[str]:
        return list(self.names)

    @property
    def labels(self) -> list[str]:
        return list(self.names)

    @property
    def positive_index(self) -> int | None:
        return self.positive if self.probabilities else None

    @property
    def _lacks_positive(self) -> bool:
        return len(self.names) == 2 and self.positive is None

    @property
    def _ranks(self) -> bool:
        return self.probabilities and len(self.names) <= MOST_RANKED

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        metrics = {"accuracy": ACCURACY, "balanced_accuracy": diagnostic.balanced_accuracy(self.averaged)}
        if self._ranks:
            metrics["roc_auc"] = diagnostic.roc_auc(self.averaged)
        metrics |= {"aurc": AURC, "excess_aurc": EXCESS_AURC}
        if self.probabilities:
            metrics |= {"nll": CLASS_NLL, "brier": BRIER, "ece": ECE}
        return metrics

    def _of_class(self, index: diagnostic.Classes) -> dict[str, Metric]:
        metrics = diagnostic.rates(index)
        if self._ranks:
            metrics = metrics | {"average_precision": diagnostic.average_precision(index)}
        return metrics

    @cached_property
    def clinical(self) -> dict[str, Metric]:
        # The mean of two classes' sensitivities would be read as one class's.
        classes = self.averaged if self.positive is None else self.positive
        metrics = ({} if self._lacks_positive else self._of_class(classes)) | {"augrc": AUGRC}
        if self.grades:
            metrics["kappa"] = diagnostic.quadratic_kappa(self.grades)
        if self.positive_index is not None:
            metrics |= diagnostic.calibration_line(self.positive_index)
        if len(self.labels) > 2 or self._lacks_positive:
            for index, name in enumerate(self.labels):
                metrics |= {f"{key}[{name}]": metric for key, metric in self._of_class(index).items()}
                if self._lacks_positive:
                    found = f"sensitivity[{name}]"
                    metrics[found] = replace(metrics[found], label=f"Found of {name}")
                if self._ranks:
                    metrics[f"roc_auc[{name}]"] = diagnostic.roc_auc(index)
        return metrics

    @property
    def prominent(self) -> Sequence[str]:
        rates = [] if self.positive is None else ["sensitivity", "specificity"]
        if self._lacks_positive:
            rates = [f"sensitivity[{name}]" for name in self.names]
        return [*rates, "kappa"] if self.grades else rates

    @property
    def subgroup_metrics(self) -> dict[str, Metric]:
        return {"error": ERROR_RATE, "bias": OVERCONFIDENCE} if self.probabilities else {"error": ERROR_RATE}

    @property
    def details(self) -> dict[str, Metric]:
        return {f"aurc_{name}": replace(aurc_by(name), label="") for name in ClassPrediction.confidence_functions}

    @property
    def usual_score(self) -> str:
        return "accuracy" if self.positive is None and len(self.names) > 2 else super().usual_score

    def confidence_name(self, function: str) -> str:
        return super().confidence_name(function) if self.probabilities or function != "sr" else "the given confidence"

    def remarks(self, scores: Mapping[str, tuple[float, float, float]]) -> list[str]:
        def shown(name: str) -> str:
            return "{:.1%} ({:.1%} to {:.1%})".format(*scores[name])

        if self.positive is not None and np.isfinite([scores["sensitivity"], scores["specificity"]]).all():
            missed = 1 - scores["sensitivity"][0]
            return [
                f"The positive class is '{self.names[self.positive]}'. Answering with the likeliest class, it misses "
                f"{missed:.1%} of those: sensitivity {shown('sensitivity')}, specificity {shown('specificity')}."
            ]
        scored = [name for name in self.names if np.isfinite(scores.get(f"sensitivity[{name}]", np.nan)).all()]
        if not scored:
            return []
        if self._lacks_positive:
            rates = " and ".join(f"{shown(f'sensitivity[{name}]')} of '{name}'" for name in scored)
            return [f"It finds {rates}. The names do not tell which class is positive; `positive` says it."]
        weakest = min(scored, key=lambda name: scores[f"sensitivity[{name}]"][0])
        return [f"Its weakest class is '{weakest}', of which it finds {shown(f'sensitivity[{weakest}]')}."]

    def conventions(self, folds: Sequence[Scored]) -> str:
        rates = "Sensitivity, specificity, PPV, NPV and F1 are for the likeliest class, and"
        if self.positive is not None:
            sentences = [f"{rates} take '{self.names[self.positive]}' as positive."]
        elif self._lacks_positive:
            sentences = ["No class is named as positive, so each has its own rates, for the likeliest class."]
        else:
            sentences = [f"{rates} are macro averages over the classes."]
            absent = [self.names[index] for index in np.setdiff1d(folds[0].prediction.predicted, folds[0].y)]
            if absent and self.averaged is None:
                sentences.append(
                    f"No test case is {some(absent)}, and as in scikit-learn such a class counts as 0 in those "
                    "averages."
                )
        if len(self.names) > 2 and self._ranks:
            sentences.append("ROC AUC is the mean of each class against the rest.")
        if len(self.names) > MOST_RANKED:
            sentences.append(f"Past {MOST_RANKED} classes there is no ROC AUC, average precision or confusion matrix.")
        if self.probabilities:
            halving = "; halve it for the usual one of two classes" if len(self.names) == 2 else ""
            perfect = number(float(np.mean([perfect_ece(scored) for scored in folds])))
            sentences.append(f"Brier is summed over the classes, from 0 to 2{halving}.")
            sentences.append(f"A perfectly calibrated model would have an ECE of {perfect} on this many cases.")
        return " ".join(sentences)

    def fit_calibration(self, validation: Scored) -> list[float]:
        return [temperature(validation)]

    def members_spread(self, prediction: ClassPrediction) -> float:
        return float(-prediction.confidence_std.mean() / max(np.exp(-prediction.confidence_sr).mean(), 1e-300))

    def baseline(self, training: Integers, rows: int) -> ClassPrediction:
        shares = (np.bincount(training, minlength=len(self.names)) + 1) / (len(training) + len(self.names))
        return ClassPrediction.single(np.tile(np.log(shares), (rows, 1)))

    def baseline_from(self, features: Floats, training: Integers) -> Callable[[Floats], ClassPrediction]:
        probabilities = class_probabilities(features, training, len(self.names))
        return lambda new: ClassPrediction.single(np.log(probabilities(new)))

    def target_levels(self, y: Integers) -> dict[str, Levels]:
        return {"true class": by_name(np.array(self.names, dtype=object)[y], fewest=1)}
