"""One class an image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from analysis.columns import CONFIDENCES, numbers_in, require, text_of
from analysis.formats import number
from analysis.levels import Levels, by_name
from analysis.metrics import diagnostic
from analysis.metrics.accuracy import ACCURACY, ERROR_RATE
from analysis.metrics.base import Metric, finite_mean
from analysis.metrics.calibration import (
    BRIER,
    CLASS_NLL,
    ECE,
    OVERCONFIDENCE,
    class_nll,
    perfect_ece,
    probability_bins,
    temperature,
)
from analysis.metrics.selective import AUGRC, AURC, EXCESS_AURC, aurc_by, selective_risk
from analysis.predictions import ClassPrediction, Floats, Integers, Mask, Scored
from analysis.tasks import diagnostic_plots
from analysis.tasks.base import COVERAGES, CasePlot, Columns, Figure, PageTexts, Plot, Task, UsualNoise
from search_spaces import cells
from search_spaces.errors import InputError, some, suggest

MOST_PROBABILITIES = 100  # classes, past which an answer has no p_ columns
PROBABILITY_FLOOR = 1e-12  # other tools often round probabilities to 0
MOST_BY_CLASS = 20  # classes, past which scores are only averaged
RELIABILITY_BINS = 10
HISTOGRAM_EDGES = np.linspace(0, 1, 21)


@dataclass(frozen=True)
class Classification(Task):
    probabilities: bool = True  # false for a table that has classes and confidences only

    positive: int | None = None  # the class that sensitivity speaks of; without one, scores are macro averages
    grades: Sequence[int] = ()  # each class's place, if they have an order

    prediction_type = ClassPrediction
    calibration_scores = ("ece", "nll")
    usual_noise = UsualNoise(0.01, 0.04, 0.004, " points of accuracy, if two fits disagree on 5% of the cases")
    baseline_label = "class frequencies"
    default_objective = "aurc"
    unseen_mistakes = 3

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
        return replace(
            self, names=names, positive=index, grades=np.argsort(np.argsort(places)).tolist() if ordered else ()
        )

    @property
    def _ranks(self) -> bool:
        return self.probabilities and len(self.names) <= MOST_PROBABILITIES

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
        if not self.probabilities:
            return text
        text += " ROC AUC is the mean of each class against the rest." if len(self.names) > 2 and self._ranks else ""
        return (
            f"{text} Brier is summed over the classes, from 0 to "
            f"2{'; halve it for the usual one of two classes' if len(self.names) == 2 else ''}. "
            "A perfectly calibrated model would have an ECE of "
            f"{number(float(np.mean(list(map(perfect_ece, folds)))))} on this many cases."
        )

    def fit_calibration(self, validation: Scored) -> list[float]:
        return [temperature(validation)]

    def members_spread(self, prediction: ClassPrediction) -> float:
        return float(-prediction.confidence_std.mean() / max(np.exp(-prediction.confidence_sr).mean(), 1e-300))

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

    @cached_property
    def _labels(self) -> NDArray[np.object_]:
        return np.array(self.names, dtype=object)

    def baseline(self, training: Integers, rows: int) -> ClassPrediction:
        shares = (np.bincount(training, minlength=len(self.names)) + 1) / (len(training) + len(self.names))
        return ClassPrediction.single(np.tile(np.log(shares), (rows, 1)))

    def target_levels(self, y: Integers) -> dict[str, Levels]:
        return {"true class": by_name(self._labels[y], fewest=1)}

    @property
    def subgroup_metrics(self) -> dict[str, Metric]:
        return {"error": ERROR_RATE} | ({"bias": OVERCONFIDENCE} if self.probabilities else {})

    def nonconformity(self, scored: Scored) -> Floats:
        return class_nll(scored)

    def _sets(self, prediction: ClassPrediction, threshold: Any) -> Mask:
        """(rows, classes). The likeliest class is always in, which can only raise the coverage."""
        logs = prediction.log_probabilities
        return (-logs <= threshold) | (logs == logs.max(axis=1, keepdims=True))

    def covers(self, scored: Scored, threshold: Any) -> Mask:
        return self._sets(scored.prediction, threshold)[np.arange(len(scored.y)), scored.y]

    def coverage_promise(self, prediction: ClassPrediction, threshold: Any) -> tuple[str, str]:
        size = self._sets(prediction, threshold).sum(axis=1).mean()
        return "A set of classes holds the true one", f"The mean set size is {size:.2f}."

    def mistakes(self, scored: Scored, tolerance: float | None) -> Mask:
        return scored.errors > 0

    def answer_columns(self, prediction: ClassPrediction, threshold: Any, confidence_function: str) -> Columns:
        logs = prediction.log_probabilities
        rows = zip(np.argsort(-logs, axis=1, kind="stable"), self._sets(prediction, threshold), strict=True)
        columns = {
            "predicted": pd.Series(self._labels[prediction.predicted], dtype=str),
            "probability": prediction.probability,
            "confidence": prediction.confidence(confidence_function),
            "set": pd.Series([" | ".join(self._labels[order[kept[order]]]) for order, kept in rows], dtype=str),
        }
        shown = self.names if len(self.names) <= MOST_PROBABILITIES else []
        return columns | {f"p_{name}": np.exp(logs[:, index]) for index, name in enumerate(shown)}

    def long_columns(self, y: Integers | None, prediction: ClassPrediction) -> Columns:
        predicted = self._labels[prediction.predicted]
        truth = np.full(len(predicted), None) if y is None else self._labels[y]
        return {"y": truth, "predicted": predicted} | {name: getattr(prediction, name) for name in CONFIDENCES}

    @classmethod
    def of_table(cls, table: pd.DataFrame, unit: str) -> Self | None:
        if names := [column[2:] for column in table.columns if column.startswith("p_")]:
            return cls(names)
        if "predicted" not in table or not {"confidence", *CONFIDENCES} & set(table.columns):
            return None
        labels = {*text_of(table["y"])[table["split"] != "ood"], *text_of(table["predicted"])}
        return cls(sorted(labels - {""}), probabilities=False)

    def _indices(self, rows: pd.DataFrame, column: str) -> Integers:
        found = pd.Index(self.names).get_indexer(text_of(rows[column]))
        require(found >= 0, rows, f"'{column}' is none of the classes ({some(self.names, 10)}).")
        return found

    def read_rows(self, rows: pd.DataFrame, labelled: bool) -> tuple[Integers | None, ClassPrediction]:
        if self.probabilities:
            p = np.stack([numbers_in(rows, f"p_{name}") for name in self.names], axis=1)
        else:
            p = np.eye(len(self.names))[self._indices(rows, "predicted")]
        sums_to_one = (p >= 0).all(axis=1) & (np.abs(p.sum(axis=1) - 1) < 0.02)
        require(sums_to_one, rows, "the p_ columns are not probabilities that sum to 1. Give one for every class.")
        with np.errstate(divide="ignore"):
            exact = ClassPrediction.single(np.log(p / p.sum(axis=1, keepdims=True)))
        logs = np.where(p > 0, exact.log_probabilities, np.log(PROBABILITY_FLOOR))
        if "predicted" in rows:
            said = np.arange(len(rows)), self._indices(rows, "predicted")
            remedy = "Remove it to score the likeliest class, or give 'confidence' in place of the p_ columns."
            require(p[said] == p.max(axis=1), rows, f"'predicted' is not the likeliest class. {remedy}")
            logs[said] += 1e-12  # so that it wins a tie of rounded probabilities
        sources = {name: name for name in CONFIDENCES} | (
            {} if "confidence_sr" in rows else {"confidence_sr": "confidence"}
        )
        confidences = (
            numbers_in(rows, column, finite=False) if column in rows else getattr(exact, name)
            for name, column in sources.items()
        )
        return self._indices(rows, "y") if labelled else None, ClassPrediction(logs, *map(np.nan_to_num, confidences))

    @property
    def page_texts(self) -> PageTexts:
        small_bins = "Bins with fewer than three cases a fold are left out."
        elsewhere = "Probability given to other classes than the true one"
        return PageTexts(
            terms="AURC is the mean error rate over all coverages, by the confidence function that did best on "
            "validation rows: softmax response (sr), its spread (std) or vote entropy.",
            risk=Figure("Risk against coverage", "Most confident cases kept (%)", "Error rate (%)"),
            first_coverage=90,  # a good classifier makes no mistake on its most confident fifth
            calibration=Figure(
                "Reliability", "Probability given to the answer (%)", "Answers that are right (%)", small_bins
            ),
            cases=Figure(
                "Error against uncertainty",
                "Rank in uncertainty (%), most confident first",
                elsewhere,
                "Crosses are wrong answers.",
            ),
            case_key="",
            subgroups={"error": ("Error rate", "%"), "bias": ("Overconfidence", "%")},
        )

    def risk_curve(self, scored: Scored, oracle: bool = False) -> Floats:
        kept = np.ceil(COVERAGES * len(scored.y) - 1e-9).astype(int)
        return 100 * selective_risk(scored.errors, -scored.errors if oracle else scored.confidence)[kept - 1]

    def calibration_curves(self, folds: list[Scored]) -> Columns:
        if not self.probabilities:
            return {}
        probability = np.concatenate([scored.prediction.probability for scored in folds]).clip(0, 1)
        right = np.concatenate([scored.errors == 0 for scored in folds])
        bins = probability_bins(probability, RELIABILITY_BINS)
        rows = np.bincount(bins, minlength=RELIABILITY_BINS)
        shown = rows >= 3 * len(folds)
        x, y = (np.bincount(bins, values, RELIABILITY_BINS)[shown] / rows[shown] for values in (probability, right))
        counts = [np.histogram(probability[kind], HISTOGRAM_EDGES)[0] / len(folds) for kind in (right, ~right)]
        return {"calibration": {"x": x, "y": y, "binned": True}, "right": counts[0], "wrong": counts[1]}

    def case_plot(self, scored: Scored) -> CasePlot:
        """Right or wrong alone would give two flat lines, so the plot shows the doubt in the true class."""
        order, wrong = np.argsort(-scored.confidence, kind="stable"), scored.errors > 0
        rank = 100 * (np.argsort(order) + 0.5) / len(order)
        return CasePlot(rank, -np.expm1(-class_nll(scored)), order[wrong[order]], crosses=wrong)

    def case_lines(self, scored: Scored, row: int) -> list[str]:
        said = scored.prediction[[row]]
        return [
            f"truth {self.names[scored.y[row]]}",
            f"said {self.names[said.predicted[0]]} ({said.probability[0]:.1%})",
        ]
