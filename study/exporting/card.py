"""The model card: what the model is, how it scores, what it promises, and on what assumptions."""

import math
from collections.abc import Sequence

import numpy as np

from analysis.blend import members_in_words
from analysis.comparison import subgroups
from analysis.comparison.intervals import intervals_of
from analysis.comparison.resampling import Resampler
from analysis.experiment import VariantResult
from analysis.formats import number, settings_in_words, with_unit_once
from analysis.metrics.base import finite_mean
from analysis.report.paper_tables import score_cells
from analysis.report.text_table import TextTable, markdown_text
from search_spaces.common.errors import count, some
from search_spaces.data_schema import Data
from search_spaces.values import listed
from study.data.dataset import Intake
from study.data.masks.coding import ONE_STRUCTURE
from study.exporting.promises import CardFacts, Promises, ScoredRows

EXACT = "These are exact unless they say otherwise: the model never learned from the calibration rows.\n"
APPROXIMATE = (
    "**But for the false alarms, these are approximate.** They were set on each fold's predictions of its own "
    "test rows, which stand in for the combined model's. `--fold N` or `--calibrate` makes them exact.\n"
)
ELSEWHERE = (
    "They are for cases like the new data. What is seen on the study's own test rows neither bears them out nor "
    "refutes them.\n"
)
UNCHECKED = (
    "The test rows set the thresholds for coverage, sensitivity and risk, so those rates on them would be no check, "
    "and are not given.\n"
)
FOR_WHOM = (
    "Each is for one image, picked at random from a new group such as a patient. Over all images it can fall short, "
    "if the hard patients have more images than the others.\n"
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
    guarantees, metric = experiment.task.guarantees, experiment.task.subgroup_metrics["error"]
    shares = {
        "Covered": np.where(guarantees.coverable(scored), guarantees.covers(scored, facts.rules.conformal), np.nan),
        "Referred": ~rows.accepted,
    }
    if facts.referral or experiment.task.classes:
        tolerance = facts.referral.tolerance if facts.referral else None
        shares["Accepted and wrong"] = guarantees.mistakes(scored, tolerance) & rows.accepted
    lines = []
    for by, levels in subgroups.breakdowns(experiment, rows.cases).items():
        # A class's coverage is what its own threshold was set to.
        is_by_class = experiment.task.classes and isinstance(facts.rules.conformal, list)
        is_set_here = is_by_class and not (facts.options.calibrate or by in rows.cases.subgroups)
        for level, members in levels.items():
            if members.any():
                means = [finite_mean(values[members]) for values in shares.values()]
                covered, *others = ("" if math.isnan(mean) else f"{mean:.0%}" for mean in means)
                error = number(metric(scored[members]))
                lines.append([by, level, f"{members.sum():,}", error, "" if is_set_here else covered, *others])
    caption = "Shares are of all of a subgroup's cases, referred or not. Subgroups carry no guarantee but those above."
    if facts.options.calibrate:
        caption += " These are the study's own test rows, and not the new data."
    else:
        caption += " These rows set the thresholds, so the shares show how subgroups differ, and check no guarantee."
    header = ["By", "Subgroup", "Cases", experiment.task.label_with_unit(metric), *shares]
    return TextTable(caption, header, lines, 2)


def _takes(intake: Intake, block: Data) -> str:
    geometry, decoding = intake.geometry, intake.decoding
    kinds = {"volume": f"volumes, as {geometry.tiles} slices", "views": "cases of several images"}
    how = "scales and pads" if decoding.resize == "pad" else "stretches"
    text = f"{kinds.get(geometry.kind, 'images')}, which it {how} to {decoding.width} x {decoding.height} pixels"
    if geometry.is_vector:
        text = f"vectors of {count(geometry.channels, 'feature')}"
    elif decoding.scan:
        text = f"whole volumes ({decoding.scan.in_words()})"
    window = decoding.window or decoding.measured_window
    if window:
        text += ", window {:g} to {:g}".format(*window)
    needs = [f"the column {column.name}" for column in intake.columns]
    needs_scale = block.is_length or block.measure
    if block.scale_column and needs_scale:
        needs.append(f"the column {block.scale_column}, the length of a pixel")
    elif block.scale and needs_scale:
        needs.append("the pixel spacing in each file's header")
    needs += [f"the column {name}, which names the case" for name in listed(block.case)]
    return "; ".join([text, *needs])


def _calibrated_on(facts: CardFacts) -> str:
    if facts.approximate:
        origin = "the study, each as the fold that held it out predicted it"
    elif facts.options.calibrate:
        origin = "new labelled data"
    else:
        origin = "the test set"
    one_each = ", one from each group" if facts.data.grouped or facts.options.calibrate else ""
    return f"{count(len(facts.calibration.y), 'row')} of {origin}{one_each}"


def _scored_on(facts: CardFacts, rows: ScoredRows) -> str:
    task, cases = facts.experiment.task, rows.cases
    which = count(len(cases), "test row")
    if facts.stand_in:
        which = f"{count(len(cases), 'row')} of the study, each by the one fold that held it out"
        which += ", with the variant that this fold chose" if facts.nested else ""
    if facts.data.grouped:
        which += f" ({count(len(set(cases.groups)), 'group')})"
    names = [*(name for name, metric in task.metrics.items() if metric.sign), *task.prominent]
    metrics = {name: task.every_metric[name] for name in names}
    scores = dict(facts.quoted)
    if not scores:
        resampler = Resampler(cases.groups, rows.scored.fits)
        scores = intervals_of(task, resampler, [rows.scored], metrics, facts.experiment.objective)
    cells = {task.label_with_unit(metric): score_cells([scores[name]], metric)[0] for name, metric in metrics.items()}
    return f"{which}, with 95% intervals: " + ", ".join(f"{label} {cell}" for label, cell in cells.items() if cell)


def _fit_settings(result: VariantResult, folds: Sequence[int], sign: int) -> dict[str, str]:
    """Folds that had searches of their own may differ."""
    settings = {}
    for fold in folds if result.crossed else folds[:1]:
        whose = f" of fold {fold}" if result.crossed else ""
        settings[f"Network's settings{whose}"] = settings_in_words(result.network_settings.get(fold, {}))
        settings[f"Settings{whose}"] = settings_in_words(result.settings_of(fold, sign))
    settings["Epochs kept"] = ", ".join(str(result.kept_epochs[fold]) for fold in folds if fold in result.kept_epochs)
    return settings


def _settings(facts: CardFacts) -> dict[str, str]:
    result, experiment = facts.result, facts.experiment
    if result.blend:
        settings = {"Mixes": members_in_words(result, experiment.variants, facts.folds)}
        for member in experiment.variants:
            folds = [fold for fold in facts.folds if member.id in result.blend[fold]]
            own = _fit_settings(member, folds, experiment.sign)
            settings |= {f"{name} ({markdown_text(member.label)})": text for name, text in own.items()}
    else:
        settings = _fit_settings(result, facts.folds, experiment.sign)
    if result.calibration:
        settings["Uncertainty"] = (
            f"each fit is calibrated by a {experiment.task.calibrated_by} from its validation rows"
        )
    return settings


def _about(facts: CardFacts, rows: ScoredRows) -> dict[str, str]:
    experiment, result, task = facts.experiment, facts.result, facts.experiment.task
    folds = f"fold {facts.folds[0]}" if len(facts.folds) == 1 else f"{len(facts.folds)} folds combined"
    predicts = with_unit_once(some(task.names, 30), task.unit)
    if facts.block.masks:
        predicts = "a mask" if list(task.names) == [ONE_STRUCTURE] else f"a mask of {some(task.names, 30)}"
    return {
        "Variant": f"{result.label}, {folds}",
        "Its id": result.id if result.id != result.label else "",
        "Predicts": predicts,
        "Positive class": "" if task.positive_index is None else task.classes[task.positive_index],
        "Takes": _takes(facts.data.intake, facts.block),
        "Data": experiment.provenance["Data"],
        **_settings(facts),
        "Ranks cases by": task.confidence_name(facts.rules.confidence_function) if task.chooses_confidence else "",
        "Calibrated on": _calibrated_on(facts),
        "Scored on": _scored_on(facts, rows),
        "Elsewhere": " ".join(facts.elsewhere),
        "Packages": experiment.provenance["Packages"].splitlines()[-1],
        "Warnings": "; ".join(result.notes),
        "Notes on the study": " ".join(experiment.anonymous_notes),
    }


def write_card(facts: CardFacts, rows: ScoredRows) -> str:
    """The card, in Markdown."""
    lines = [f"# Model card: {markdown_text(facts.experiment.name)}\n"]
    lines += [f"- **{name}:** {markdown_text(text)}" for name, text in _about(facts, rows).items() if text]
    lines += ["\n## Guarantees\n", APPROXIMATE if facts.approximate else EXACT]
    lines.append(ELSEWHERE if facts.options.calibrate else UNCHECKED)
    if facts.data.grouped:
        lines.append(FOR_WHOM)
    lines += Promises(facts, rows).lines()
    lines += [f"- **Warning.** {markdown_text(text)}" for text in facts.warnings]
    lines += ["\n## Scores by subgroup\n", _by_subgroup(facts, rows).markdown(), "## Limits\n", LIMITS, ""]
    return "\n".join(lines)
