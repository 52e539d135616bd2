"""The page's first screen: which model to use, how good it is, how sure that is, and whether its doubt is of use."""

from dataclasses import dataclass

import numpy as np

from analysis import glossary
from analysis.blend import members_in_words
from analysis.comparison.comparison import Comparison, FinalModel
from analysis.comparison.summary import OOD_METRICS, mean_scores
from analysis.experiment import VariantResult
from analysis.formats import decimals, listing, number
from analysis.metrics.base import Metric
from analysis.tasks.base import Task
from search_spaces.common.errors import count

KEPT = 80  # percent of the cases


@dataclass(frozen=True)
class Answer:
    question: str
    answer: str
    details: list[str]


def terms(task: Task, is_run: bool) -> dict[str, str]:
    """Another tool's variants may be named like our methods, and be something else."""
    metrics = (task.every_metric | OOD_METRICS).values()
    own = {metric.label: metric.meaning for metric in metrics if metric.label and metric.meaning}
    return glossary.SCORES | own | glossary.STUDY | (glossary.METHODS if is_run else {})


def answers(comparison: Comparison) -> list[Answer]:
    winner, final = comparison.winner, comparison.final()
    if winner is None or final is None:
        return []
    return [_which(comparison, winner), *_how_good(comparison, final), _doubt(comparison, final.result)]


def _which(comparison: Comparison, winner: VariantResult) -> Answer:
    verdict, finished = comparison.verdict, comparison.resampled.variants
    parts = {value: glossary.METHODS.get(value) for value in winner.axes.values() if value in winner.label.split()}
    details = [f"{name} is {meaning}." for name, meaning in parts.items() if meaning][-1:]
    if winner.blend:
        details = [f"It mixes {members_in_words(winner, comparison.experiment.variants)}."]
    if not verdict.standing:
        return Answer("Which model", winner.label, [*details, "No other variant is there to compare it with."])
    ties, better = (
        listing([finished[other_id].label for other_id, kind in verdict.standing.items() if kind == wanted], 3)
        for wanted in ("tie", "better")
    )
    if better:
        rivals = f"is worse than {better}"
    else:
        rivals = f"ties with {ties}" if ties else "beats all the others"
    objective = comparison.experiment.task.metrics[comparison.experiment.objective].label
    details.append(f"It did best of {len(finished)} on validation rows. By test {objective} it {rivals}.")
    return Answer("Which model", winner.label, details)


def _in_unit(amount: str, metric: Metric, task: Task) -> str:
    return task.with_unit(amount) if metric.unit is None else f"{amount} {metric.unit}".rstrip()


def _whose(comparison: Comparison, final: FinalModel) -> list[str]:
    folds = len(comparison.resampled.folds)
    if comparison.experiment.crossed:
        choice = "" if final.is_winner else ", with the variant that this fold chose"
        return [f"Each case is predicted by the one of {folds} folds that held it out{choice}."]
    if folds < 2:
        return []
    if final.is_winner:
        return [f"This is the mean of its {folds} fits."]
    return [f"This is the final model: its {folds} folds combined, as in an export."]


def _how_good(comparison: Comparison, final: FinalModel) -> list[Answer]:
    experiment, scores = comparison.experiment, final.intervals
    task, cases = experiment.task, final.result.test_cases()
    key = task.usual_score if np.isfinite(scores[task.usual_score].estimate) else experiment.headline
    metric, score = task.every_metric[key], scores[key]
    places = 3 if metric.bounds == (0, 1) else decimals([score.estimate])
    meaning = terms(task, is_run=False).get(metric.label)
    good = [*_whose(comparison, final), *([f"{metric.label} is {meaning}."] if meaning else [])]
    for baseline in experiment.baselines[:1]:
        without = _in_unit(number(mean_scores(experiment, baseline)[key], places), metric, task)
        source = f", from {baseline.label}," if baseline is experiment.input_baseline else ""
        good.append(f"Without the images{source} it would be {without}.")
    groups = f" in {count(len(set(cases.groups)), 'group')}" if experiment.grouped else ""
    sure = [f"The 95% interval, from {count(len(cases), 'test case')}{groups}."]
    for name, there in comparison.shift.final_scores.items():
        if name != "test" and key in there and np.isfinite(there[key].estimate):
            sure.append("On {}: {} ({} to {}).".format(name, *(number(x, places) for x in vars(there[key]).values())))
    if not experiment.sites:
        sure.append("It has not been tested on data from elsewhere.")
    return [
        Answer("How good", f"{metric.label} {_in_unit(number(score.estimate, places), metric, task)}", good),
        Answer("How sure", f"{number(score.low, places)} to {number(score.high, places)}", sure),
    ]


def _doubt(comparison: Comparison, winner: VariantResult) -> Answer:
    task, folds = comparison.experiment.task, winner.test_fits()
    kept, every = np.mean([task.display.risk_curve(scored) for scored in folds], axis=0)[[KEPT - 1, -1]]
    question = "Does its doubt help"
    if not every:
        return Answer(question, "No mistakes to find", ["It gets every test case right."])
    if all(np.ptp(fold.confidence) <= 1e-9 * np.abs(fold.confidence).max() for fold in folds):
        return Answer(question, "No", ["It is equally sure of every case, so it cannot pick any to refer."])
    change, places = kept / every - 1, decimals([every])
    label = task.display.page_texts.risk.y
    amounts = (
        [f"{errors:.1f}%" for errors in (kept, every)]
        if label.endswith("(%)")
        else [number(errors, places) for errors in (kept, every)]
    )
    details = [
        f"That is on this test set, if the {100 - KEPT}% of cases that it doubts most go to a person.",
        "{}: {} on the rest, against {} on all.".format(label.removesuffix(" (%)"), *amounts),
    ]
    return Answer(question, f"{abs(change):.0%} {'more' if change > 0 else 'less'} error", details)
