"""The model card: what the model is, how it scores, what it promises, and on what assumptions."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from analysis.comparison import subgroups
from analysis.experiment import Cases, Experiment, VariantResult
from analysis.formats import number
from analysis.metrics.base import finite_mean, ratio
from analysis.predictions import Mask, Scored
from analysis.report.text_table import TextTable, markdown_text
from search_spaces.common.errors import count, some
from study.exporting.options import ExportOptions
from study.exporting.thresholds import Referral
from study.serving.rules import Outcome, Rules
from study.storage.records import DataRecord

FEWEST_TO_JUDGE = 20  # scored rows, with which a share is near enough to normal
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


@dataclass(frozen=True)
class Facts:
    data: DataRecord
    experiment: Experiment
    result: VariantResult
    folds: list[int]
    options: ExportOptions
    rules: Rules
    referral: Referral | None
    warnings: Sequence[str]
    stand_in: bool  # on the scored rows, its folds' own predictions stood in for the combined model's
    approximate: bool  # and so they did on the calibration rows
    calibration_rows: int
    ordinary_rows: int  # that set the threshold for unfamiliar images


def _promises(facts: Facts, cases: Cases, scored: Scored, outcome: Outcome) -> Iterator[str]:
    options, rules, task = facts.options, facts.rules, facts.experiment.task
    accepted, sure = rules.reasons(outcome) == "", f"With {100 * options.confidence:g}% confidence"
    _, group, sizes = np.unique(cases.groups, return_inverse=True, return_counts=True)
    whom = (
        " This holds for one image drawn from a new group, such as a patient, and not for all images."
        if facts.data.grouped
        else ""
    )

    def seen(happened: Mask, among: Any = True) -> str:
        weights = np.broadcast_to(among, len(group)) * np.array([np.ones(len(group)), 1 / sizes[group]])
        by_image, by_group = ratio(weights @ happened, weights.sum(axis=1))
        if math.isnan(by_image):
            return "no such case"
        return f"{by_group:.1%} by group and {by_image:.1%} by image" if facts.data.grouped else f"{by_image:.1%}"

    def against(promised: float, happened: Mask, among: Mask, lowest_of: int = 1) -> str:
        """Both a threshold and its check come from samples, so a promise that holds can look broken."""
        groups = len(np.unique(group[among]))
        if facts.approximate or options.calibrate or groups < FEWEST_TO_JUDGE:
            return ""
        luck = NormalDist().inv_cdf(1 - 0.025 / lowest_of) * math.sqrt(
            promised * (1 - promised) * (1 + len(sizes) / facts.calibration_rows) / groups
        )
        chance = f"chance alone moves it by up to about {100 * luck:.1f} points"
        if np.average(happened[among], weights=1 / sizes[group][among]) >= promised - luck:
            return f" With {count(groups, 'group' if facts.data.grouped else 'row')}, {chance}."
        return f" **That falls short**, as {chance}. The calibration rows may be unusually easy: `--calibrate` on more."

    promise, size = map(markdown_text, task.coverage_promise(scored.prediction, rules.conformal, rules.level))
    covers, among, lowest = task.covers(scored, rules.conformal), task.coverable(scored), ""
    covered = seen(covers, among)
    by_class = isinstance(rules.conformal, list)
    judged = np.flatnonzero(np.bincount(scored.y) >= FEWEST_TO_JUDGE) if by_class else np.empty(0, int)
    if len(judged):
        worst = min(judged, key=lambda each: covers[scored.y == each].mean())
        among = scored.y == worst
        lowest = f" The lowest is for '{markdown_text(task.classes[worst])}': {seen(covers, among)}."
    chance = against(rules.level, covers, among, max(len(judged), 1))
    yield f"- **Coverage.** {promise}.{whom} {size} On the scored rows: {covered}.{lowest}{chance}"
    alarms = max(options.false_alarms, 1 / (facts.ordinary_rows + 1))
    ordinary = count(facts.ordinary_rows, "calibration row" if options.calibrate else "validation row")
    yield (
        f"- **Unfamiliar images** are referred, by their distance from the training images. About {alarms:.1%} of "
        "ordinary "
        f"images are false alarms, as set on {ordinary}, one a group. On the "
        f"scored rows: {seen(~rules.familiar(outcome))}."
    )
    if options.sensitivity is not None and rules.positive is not None:
        caught, positive = ~accepted | (scored.prediction.predicted == rules.positive), scored.y == rules.positive
        yield (
            f"- **Sensitivity.** {sure}, at least {100 * options.sensitivity:g}% of the cases of "
            f"'{markdown_text(task.classes[rules.positive])}' are called so or referred.{whom} On the scored rows: "
            f"{seen(caught, positive)}.{against(options.sensitivity, caught, positive)} Of all cases, "
            f"{rules.overlooked(outcome).mean():.1%} were referred for this."
        )
    if facts.referral is None:
        yield "- **No case is referred for its uncertainty**, as the export was given no `--risk` or `--refer`."
        return
    wrong, mistake = (
        task.mistakes(scored, facts.referral.tolerance),
        markdown_text(task.mistake_name(facts.referral.tolerance)),
    )
    rough = " It is approximate, as the same rows set the threshold for sensitivity." if options.sensitivity else ""
    share = f"{1 - accepted.mean():.0%}"
    expected = f"Expect {share} of cases to be referred, as on the scored rows"
    expected = f"Of the scored rows, {share} were referred" if options.calibrate else expected
    yield (
        f"- **Referral.** {sure}, at most {100 * facts.referral.risk:g}% of the accepted cases are {mistake} "
        f"(Clopper-Pearson).{whom}{rough} {expected}. "
        f"There, {wrong[accepted].sum():,} of the {accepted.sum():,} accepted were {mistake}: "
        f"{seen(wrong, accepted)}."
    )


def _by_subgroup(facts: Facts, cases: Cases, scored: Scored, outcome: Outcome) -> TextTable:
    experiment, rules = facts.experiment, facts.rules
    covers, referred = experiment.task.covers(scored, rules.conformal), rules.reasons(outcome) != ""
    covers = np.where(experiment.task.coverable(scored), covers, np.nan)
    metric, rows = experiment.task.metrics[experiment.headline], []
    judged = facts.referral or experiment.task.classes
    slipped = (
        [experiment.task.mistakes(scored, facts.referral.tolerance if facts.referral else None) & ~referred]
        if judged
        else []
    )
    for by, levels in ({"all": {"": np.ones(len(cases), bool)}} | subgroups.breakdowns(experiment, cases)).items():
        for level, mask in levels.items():
            if mask.any():
                score = number(float(metric.resampled(scored, mask[None].astype(np.float64))[0]))
                rows.append(
                    [
                        by,
                        level,
                        f"{mask.sum():,}",
                        score,
                        *(
                            "" if math.isnan(share := finite_mean(each[mask])) else f"{share:.0%}"
                            for each in (covers, referred, *slipped)
                        ),
                    ]
                )
    header = [
        "By",
        "Subgroup",
        "Cases",
        metric.label,
        "Covered",
        "Referred",
        *(["Accepted and wrong"] if judged else []),
    ]
    return TextTable(
        "Shares are of all of a subgroup's cases, referred or not. Subgroups carry no guarantee but those above.",
        header,
        rows,
        2,
    )


def write(facts: Facts, cases: Cases, outcome: Outcome) -> str:
    """Markdown. `cases` and `outcome` are the scored rows, which no threshold was set on."""
    experiment, result, frame = facts.experiment, facts.result, facts.data.decoding
    task, scored = experiment.task, Scored(np.asarray(cases.y), outcome.prediction, result.confidence_function)
    window = f", window {frame.window[0]:g} to {frame.window[1]:g}" if frame.window else ""
    unit = f" ({task.unit})" if task.unit and f"({task.unit})" not in task.names[0] else ""
    kind = (
        f"volumes, as {frame.slices} slices"
        if frame.slices
        else "cases of several images"
        if facts.data.views
        else "images"
    )
    origin = "new labelled data" if facts.options.calibrate else "a seeded half of the test groups"
    if facts.approximate:
        origin = "the study, each as the fold that held it out predicted it"
    folds = f"fold {facts.folds[0]}" if len(facts.folds) == 1 else f"{len(facts.folds)} folds combined"
    about = {
        "Variant": f"{result.id}, {folds}",
        "Predicts": some(task.names, 30) + unit,
        "Positive class": "" if task.positive_index is None else task.classes[task.positive_index],
        "Takes": f"{kind}, resized ({frame.resize}) to {frame.width} x {frame.height}{window}"
        + "".join(f"; {column.name}" for column in facts.data.inputs),
        "Data": experiment.provenance["Data"],
        **{
            f"Settings of fold {fold}" if result.crossed else "Settings": ", ".join(
                f"{k} {v:.3g}" if isinstance(v, float) else f"{k} {v}"
                for k, v in result.settings_of(fold, experiment.sign).items()
            )
            for fold in facts.folds
        },
        "Calibrated on": f"{count(facts.calibration_rows, 'row')} of {origin}, one from each group",
        "Scored on": (
            f"{count(len(cases), 'row')} of the study, each by the one fold that held it out: "
            if facts.stand_in
            else f"{count(len(cases), 'other test row')}: "
        )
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
            APPROXIMATE if facts.approximate else EXACT,
            *([ELSEWHERE] if facts.options.calibrate else []),
            *_promises(facts, cases, scored, outcome),
            *(f"- **Warning.** {markdown_text(text)}" for text in facts.warnings),
            "\n## Scores by subgroup\n",
            _by_subgroup(facts, cases, scored, outcome).markdown(),
            "## Limits\n",
            LIMITS,
            "",
        ]
    )
