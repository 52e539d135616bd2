"""The model card: what the model is, how it scores, what it promises, and on what assumptions."""

import math

import numpy as np

from analysis.comparison import subgroups
from analysis.formats import number, settings_in_words
from analysis.metrics.base import finite_mean
from analysis.report.text_table import TextTable, markdown_text
from search_spaces.common.errors import count, some
from study.data.dataset import Intake
from study.exporting.promises import CardFacts, Promises, ScoredRows

EXACT = "These are exact unless they say otherwise: the model never learned from the calibration rows.\n"
APPROXIMATE = (
    "**Coverage, sensitivity and referral are approximate.** They were set on each fold's predictions of its own "
    "test rows, which stand in for the combined model's, and the scored rows are those same rows. `--fold N` or "
    "`--calibrate` makes them exact. The rate of false alarms is exact.\n"
)
ELSEWHERE = (
    "They are for cases like the new data. The scored rows are the study's own, so what was seen on them neither "
    "bears them out nor refutes them.\n"
)
LIMITS = """\
- **This is not a medical device.** It is a research model, and must not decide anyone's care.
- Each guarantee assumes that new cases are drawn as the calibration cases were: the same population, devices and \
way of labelling, one image a group. On other data, calibrate again with `study export --calibrate`. \
`study predict` warns of a batch that clearly differs, but its silence proves nothing.
- The guarantees are averages. Other subgroups and single cases carry none, and coverage is not promised among \
the accepted cases alone.
- The check for unfamiliar images bounds false alarms only. It can miss images that differ from the training data.
- Each export is one use of the calibration rows. Trying many variants or tolerances and keeping the best weakens \
the guarantee."""


def _by_subgroup(facts: CardFacts, rows: ScoredRows) -> TextTable:
    experiment, scored = facts.experiment, rows.scored
    guarantees, metric = experiment.task.guarantees, experiment.task.metrics[experiment.headline]
    shares = {
        "Covered": np.where(guarantees.coverable(scored), guarantees.covers(scored, facts.rules.conformal), np.nan),
        "Referred": ~rows.accepted,
    }
    if facts.referral or experiment.task.classes:
        tolerance = facts.referral.tolerance if facts.referral else None
        shares["Accepted and wrong"] = guarantees.mistakes(scored, tolerance) & rows.accepted
    breakdowns = {"all": {"": np.ones(len(rows.cases), bool)}} | subgroups.breakdowns(experiment, rows.cases)
    lines = []
    for by, levels in breakdowns.items():
        for level, members in levels.items():
            if members.any():
                score = float(metric.resampled(scored, members[None].astype(np.float64))[0])
                means = [finite_mean(values[members]) for values in shares.values()]
                percents = ["" if math.isnan(mean) else f"{mean:.0%}" for mean in means]
                lines.append([by, level, f"{members.sum():,}", number(score), *percents])
    caption = "Shares are of all of a subgroup's cases, referred or not. Subgroups carry no guarantee but those above."
    return TextTable(caption, ["By", "Subgroup", "Cases", metric.label, *shares], lines, 2)


def _takes(intake: Intake) -> str:
    geometry, decoding = intake.geometry, intake.decoding
    kinds = {"volume": f"volumes, as {geometry.tiles} slices", "views": "cases of several images"}
    text = f"{kinds.get(geometry.kind, 'images')}, resized ({decoding.resize}) to {decoding.width} x {decoding.height}"
    if geometry.is_vector:
        text = f"vectors of {count(geometry.channels, 'feature')}"
    window = decoding.window or decoding.measured_window
    if window:
        text += ", window {:g} to {:g}".format(*window)
    return "; ".join([text, *(column.name for column in intake.columns)])


def _calibrated_on(facts: CardFacts) -> str:
    if facts.approximate:
        origin = "the study, each as the fold that held it out predicted it"
    elif facts.options.calibrate:
        origin = "new labelled data"
    else:
        origin = "a seeded half of the test groups"
    return f"{count(facts.calibration_rows, 'row')} of {origin}, one from each group"


def _scored_on(facts: CardFacts, rows: ScoredRows) -> str:
    if facts.stand_in:
        which = f"{count(len(rows.cases), 'row')} of the study, each by the one fold that held it out"
    else:
        which = count(len(rows.cases), "other test row")
    metrics = [metric for metric in facts.experiment.task.metrics.values() if metric.sign]
    return f"{which}: " + ", ".join(f"{metric.label} {number(metric(rows.scored))}" for metric in metrics)


def _about(facts: CardFacts, rows: ScoredRows) -> dict[str, str]:
    experiment, result, task = facts.experiment, facts.result, facts.experiment.task
    unit = f" ({task.unit})" if task.unit and f"({task.unit})" not in task.names[0] else ""
    folds = f"fold {facts.folds[0]}" if len(facts.folds) == 1 else f"{len(facts.folds)} folds combined"
    settings = {}
    for fold in facts.folds:
        heading = f"Settings of fold {fold}" if result.crossed else "Settings"
        settings[heading] = settings_in_words(result.settings_of(fold, experiment.sign))
    return {
        "Variant": f"{result.id}, {folds}",
        "Predicts": some(task.names, 30) + unit,
        "Positive class": "" if task.positive_index is None else task.classes[task.positive_index],
        "Takes": _takes(facts.data.intake),
        "Data": experiment.provenance["Data"],
        **settings,
        "Calibrated on": _calibrated_on(facts),
        "Scored on": _scored_on(facts, rows),
        "Packages": experiment.provenance["Packages"].splitlines()[-1],
        "Warnings": "; ".join(result.notes),
        "Notes on the study": " ".join(experiment.anonymous_notes),
    }


def write_card(facts: CardFacts, rows: ScoredRows) -> str:
    """The card, in Markdown."""
    lines = [f"# Model card: {markdown_text(facts.experiment.name)}\n"]
    lines += [f"- **{name}:** {markdown_text(text)}" for name, text in _about(facts, rows).items() if text]
    lines += ["\n## Guarantees\n", APPROXIMATE if facts.approximate else EXACT]
    if facts.options.calibrate:
        lines.append(ELSEWHERE)
    lines += Promises(facts, rows).lines()
    lines += [f"- **Warning.** {markdown_text(text)}" for text in facts.warnings]
    lines += ["\n## Scores by subgroup\n", _by_subgroup(facts, rows).markdown(), "## Limits\n", LIMITS, ""]
    return "\n".join(lines)
