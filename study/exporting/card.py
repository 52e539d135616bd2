"""The model card: what the model is, how it scores, what it promises, and on what assumptions."""

from dataclasses import dataclass

import numpy as np

from analysis.comparison import subgroups
from analysis.experiment import Cases, Experiment, VariantResult
from analysis.formats import number
from analysis.metrics import guarantees
from analysis.predictions import Scored
from analysis.report.text_table import TextTable, markdown_text
from search_spaces.errors import count, some
from study.exporting.options import ExportOptions
from study.exporting.rules import Outcome, Rules
from study.storage.records import DataRecord

LIMITS = """\
- **This is not a medical device.** It is a research model, and must not decide anyone's care.
- Each guarantee assumes that new cases are drawn as the calibration cases were: the same population, devices and \
way of labelling, one image a group. On other data, calibrate again with `study export --calibrate`.
- The guarantees are averages over cases. Subgroups and single cases carry none, and coverage is not promised among \
the accepted cases alone.
- The check for unfamiliar images bounds false alarms only. It can miss images that differ from the training data.
- Each export is one use of the calibration rows. Trying many variants or tolerances and keeping the best weakens \
the guarantee."""


@dataclass(frozen=True)
class Facts:
    data: DataRecord
    experiment: Experiment
    result: VariantResult
    folds: list[int]
    options: ExportOptions
    rules: Rules
    trade_off: guarantees.TradeOff | None
    calibration_rows: int
    validation_rows: int


def _promises(facts: Facts, scored: Scored, outcome: Outcome) -> list[str]:
    options, rules, task = facts.options, facts.rules, facts.experiment.task
    covered, accepted = task.covers(scored, rules.conformal).mean(), rules.reasons(outcome) == ""
    holds, size = map(markdown_text, task.coverage_promise(scored.prediction, rules.conformal))
    alarms = max(options.false_alarms, 1 / (facts.validation_rows + 1))
    lines = [
        f"- **Coverage.** {holds} with probability at least {100 * rules.level:g}% (split conformal). "
        f"That was so in {covered:.1%} of the scored rows. {size}",
        f"- **Unfamiliar images** are referred, by their distance in feature space. About {alarms:.1%} of ordinary "
        f"images are false alarms, as set on {count(facts.validation_rows, 'validation row')}. "
        f"On the scored rows {1 - rules.familiar(outcome).mean():.1%} were.",
    ]
    if facts.trade_off is None or options.risk is None:
        return [*lines, "- **No case is referred for its uncertainty**, as the export was given no `--risk`."]
    wrong, mistake = (
        task.mistakes(scored, options.tolerance)[accepted],
        markdown_text(task.mistake_name(options.tolerance)),
    )
    return [
        *lines,
        f"- **Referral.** With {100 * options.confidence:g}% confidence, at most {100 * options.risk:g}% of the "
        f"accepted cases are {mistake} (Clopper-Pearson, corrected for "
        f"{count(len(facts.trade_off.thresholds), 'threshold')}). "
        f"Expect {1 - accepted.mean():.0%} of cases to be referred, as on the scored rows. There, {wrong.sum():,} of "
        f"the {len(wrong):,} accepted were {mistake}.",
    ]


def _by_subgroup(facts: Facts, cases: Cases, scored: Scored, outcome: Outcome) -> TextTable:
    experiment, rules = facts.experiment, facts.rules
    covers, referred = experiment.task.covers(scored, rules.conformal), rules.reasons(outcome) != ""
    metric, rows = experiment.task.metrics[experiment.headline], []
    for by, levels in ({"all": {"": np.ones(len(cases), bool)}} | subgroups.breakdowns(experiment, cases)).items():
        for level, mask in levels.items():
            if mask.any():
                score = number(float(metric.resampled(scored, mask[None].astype(np.float64))[0]))
                rows.append(
                    [by, level, f"{mask.sum():,}", score, f"{covers[mask].mean():.0%}", f"{referred[mask].mean():.0%}"]
                )
    return TextTable(
        "Subgroups carry no guarantee.", ["By", "Subgroup", "Cases", metric.label, "Covered", "Referred"], rows, 2
    )


def write(facts: Facts, cases: Cases, outcome: Outcome) -> str:
    """Markdown. `cases` and `outcome` are the scored rows, which no threshold was set on."""
    experiment, result, frame = facts.experiment, facts.result, facts.data.decoding
    task, scored = experiment.task, Scored(np.asarray(cases.y), outcome.prediction, result.confidence_function)
    window = f", window {frame.window[0]:g} to {frame.window[1]:g}" if frame.window else ""
    unit = f" ({task.unit})" if task.unit and f"({task.unit})" not in task.names[0] else ""
    origin = "new labelled data" if facts.options.calibrate else "a seeded half of the test groups"
    folds = f"fold {facts.folds[0]}" if len(facts.folds) == 1 else f"{len(facts.folds)} folds combined"
    about = {
        "Variant": f"{result.id}, {folds}",
        "Predicts": some(task.names, 30) + unit,
        "Takes": f"images, resized ({frame.resize}) to {frame.width} x {frame.height}{window}"
        + "".join(f"; {column.name}" for column in facts.data.inputs),
        "Data": experiment.provenance["Data"],
        "Settings": ", ".join(
            f"{k} {v:.3g}" if isinstance(v, float) else f"{k} {v}" for k, v in result.settings.items()
        ),
        "Calibrated on": f"{count(facts.calibration_rows, 'row')} of {origin}, one a group",
        "Scored on": f"{count(len(cases), 'other test row')}: "
        + ", ".join(
            f"{metric.label} {number(metric(scored))}" for metric in experiment.task.metrics.values() if metric.sign
        ),
        "Packages": experiment.provenance["Packages"].splitlines()[-1],
        "Warnings": "; ".join(result.notes),
        "Notes on the study": " ".join(experiment.anonymous_notes),
    }
    return "\n".join(
        [
            f"# Model card: {markdown_text(experiment.name)}\n",
            *(f"- **{name}:** {markdown_text(text)}" for name, text in about.items() if text),
            "\n## Guarantees\n",
            *_promises(facts, scored, outcome),
            "\n## Scores by subgroup\n",
            _by_subgroup(facts, cases, scored, outcome).markdown(),
            "## Limits\n",
            LIMITS,
            "",
        ]
    )
