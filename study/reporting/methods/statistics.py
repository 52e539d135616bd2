"""The paragraph of a paper's methods that says how the scores and their intervals were made."""

from collections.abc import Iterator

from analysis.comparison.comparison import Comparison
from analysis.comparison.intervals import UNSEEN_LOSS
from analysis.comparison.resampling import FEWER_RESAMPLES, RESAMPLES
from analysis.comparison.subgroups import tasks_by_column
from analysis.formats import listing
from analysis.tasks.base import Task
from study.reporting.methods.references import Citations


def statistics(comparison: Comparison, citations: Citations) -> Iterator[str]:
    experiment, finished = comparison.experiment, list(comparison.resampled.variants.values())
    folds, unit = len(comparison.resampled.folds), "groups" if experiment.grouped else "rows"
    task, final = experiment.task, comparison.final()
    is_combined = final and not final.is_winner and not experiment.crossed
    if experiment.crossed:
        yield "The folds' test predictions were scored together."
        yield "Scores of a ranking, such as ROC AUC, AURC and QP, are means of each fold's own."
        yield "The mixture of all folds, which an export holds, has no test rows of its own."
    elif is_combined:
        yield f"The final model was the equal mixture of the chosen pipeline's {folds} fits{_mixture(task)}."
        yield "The main scores are its own. Pipelines' scores are means over their fits, on the same test rows."
    elif folds > 1:
        yield f"Scores are means over the {folds} fits, on the same test rows."
    if task.guarantees_type and task.guarantees.covers_shares:
        yield task.conventions(list(finished[0].scored("test").values()))
    yield f"A score's variance came from a bootstrap of the test {unit},"
    yield f"with {RESAMPLES} resamples for the objective and {FEWER_RESAMPLES} for the others."
    whose = "The pipelines' 95% intervals" if is_combined else "The 95% intervals"
    yield f"{whose} allow for {comparison.resampled.what_varies}."
    yield "Proportions and areas under ROC and precision curves got Beta intervals,"
    yield "which generalise Clopper and Pearson's by one made-up group at each end."
    yield f"Mean losses got {citations.cite('gamma intervals', 'fay')}, whose worse end adds a group with"
    yield f"{UNSEEN_LOSS} times the largest loss seen. Other scores got Student's t intervals."
    if task.unseen_mistakes:
        yield f"Scores other than proportions have room for at least {task.unseen_mistakes} further mistakes."
    if experiment.input_baseline:
        yield f"A baseline without images predicted from {experiment.input_baseline.label},"
        yield "by a penalised linear model of those inputs and of an RBF kernel's features."
    if len(finished) > 1:
        together = ", corrected for all pairs by the studentised range" if len(finished) > 2 else ""
        yield f"Pipelines were compared by paired differences on the same resamples{together}."
    names = list(tasks_by_column(experiment))
    if names:
        yield f"Results were broken down by {listing(names, len(names))}, with no correction for multiplicity."


def _mixture(task: Task) -> str:
    if task.labels:
        return "" if task.classes else ", with the mean of their thresholds"
    if task.always_calibrated:
        return ", pixel by pixel"
    return ", as one Gaussian with that mixture's mean and variance"
