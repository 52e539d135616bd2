"""What `study plan` prints."""

import math
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from rich.console import Console

from analysis.comparison.verdict import detectable_difference
from analysis.formats import duration
from analysis.metrics.guarantees import lowest_coverage, one_row_a_group, rows_for_level, rows_for_rate
from search_spaces.common.errors import count
from search_spaces.common.machine import cores
from search_spaces.distributions import Choice, Distribution
from study.data.held_out import OUTLIERS
from study.data.prepared import scoring_task
from study.data.tasks import TASKS
from study.engine.forecast import all_stages, forecast
from study.exporting.options import ExportOptions
from study.planning.graph import Graph
from study.planning.packing import UNSEEN_CARD, demand_of
from study.planning.plan import Plan
from study.terminal.contact_sheet import write_sheet
from study.terminal.live import show_data_notes
from study.terminal.text import table
from trainables.devices import find_cards

STAGE_NAMES = {
    "pretrain": "pre-training",
    "extract": "feature extraction",
    "fit": "fit",
    "ensemble": "ensemble",
    "predict": "prediction",
}


def _shown(distribution: Distribution) -> str:
    if isinstance(distribution, Choice):
        return "/".join(map(str, distribution.values))
    return f"{distribution.low:g}..{distribution.high:g}"


def _show_data(plan: Plan, console: Console) -> None:
    prepared, spec = plan.prepared, plan.spec
    data, split = prepared.data, prepared.split
    geometry = data.geometry
    rows = count(len(data), geometry.noun)
    if geometry.is_volume:
        rows += f" as {count(geometry.tiles, 'slice')} each"
    elif geometry.has_views:
        rows += f" of up to {count(geometry.tiles, 'image')}"
    if geometry.is_vector:
        kind = f"{geometry.channels:,} features"
    elif data.intake.decoding.scan:
        kind = data.intake.decoding.scan.in_words()
    else:
        kind = (
            f"{geometry.width} x {geometry.height}, {'grey' if geometry.channels == 1 else 'colour'}"
            + " in 16 bits" * geometry.deep
        )
    grouped = f" in {count(len(set(data.groups)), 'group')}" if data.groups is not None else ""
    console.print(f"Data: {rows}{grouped}; {kind}")
    task = scoring_task(spec.data, data.names)
    targets = TASKS[spec.data.task].describe(replace(data.named_targets, names=task.names))
    positive = "" if task.positive_index is None else f"; '{task.classes[task.positive_index]}' is positive"
    console.print(f"Target ({spec.data.task}): {targets}{positive} {spec.data.unit}".rstrip())
    training, validation = split.folds[0]
    repeats = ", the same rows with another seed in each" if split.repeats else ""
    console.print(
        f"Split: {len(split.test):,} test rows; {count(len(split.folds), 'fold')} of about {len(training):,} "
        f"training and {len(validation):,} validation rows{repeats}"
    )
    if spec.protocol.crossed and spec.protocol.trials > 1:
        console.print(
            "Every row is tested once, so each fold has a search of its own: "
            f"{spec.protocol.trials * spec.protocol.folds:,} fits a variant, where `test: holdout` takes "
            f"{spec.protocol.trials + spec.protocol.folds - 1:,}."
        )
    for name, held_out in prepared.sets.items():
        what = "Out of distribution" if name == OUTLIERS else f"External set {name}"
        console.print(f"{what}: {count(len(held_out.rows), geometry.noun)}")
    show_data_notes(plan, console)


def _show_variants(plan: Plan, console: Console) -> None:
    rows = []
    for variant in plan.variants.kept:
        space = plan.space(variant)
        searched = [f"the plug-in's space {space.conditional}"] if space.conditional else []
        searched += [f"{name} {_shown(distribution)}" for name, distribution in space.searched.items()]
        trials = min(plan.spec.protocol.trials, space.size)
        if trials == 1 and not space.conditional:
            searched = []
        rows.append([plan.labels[variant.id], ", ".join(searched) or "nothing", str(trials)])
    console.print()
    console.print(table(["Variant", "Searched", "Trials"], rows, left=2))


def _show_power(plan: Plan, console: Console) -> None:
    data, protocol, variants = plan.prepared.data, plan.spec.protocol, len(plan.variants.kept)
    task, groups = scoring_task(plan.spec.data, data.names), len(set(data.units[plan.prepared.split.test]))
    if variants < 2:
        return

    def detectable(
        variants: int = variants, folds: int = protocol.folds, groups: int = groups, crossed: bool = protocol.crossed
    ) -> float:
        return 100 * detectable_difference(task, variants, folds, groups, crossed)

    ways = {}
    if protocol.folds > 1:
        more_folds = max(5, 2 * protocol.folds)
        ways[f"{more_folds} folds"] = detectable(folds=more_folds)
    if variants > 2:
        ways["only two variants"] = detectable(variants=2)
    if not protocol.crossed and data.parts is None:
        ways["`test: cross`"] = detectable(folds=max(protocol.folds, 5), groups=len(set(data.units)), crossed=True)
    sharper = ", and ".join(f"{value:.2g} with {way}" for way, value in ways.items() if value < 0.95 * detectable())
    subject = "fits" if protocol.folds == 1 else "variants"
    better = f" That falls to {sharper}." if sharper else ""
    console.print(
        f"This study can tell two {subject} apart if they differ by about {detectable():.2g}{task.usual_noise.unit}."
        f"{better} It is a rough guide, which assumes that {task.usual_noise.in_words}."
    )


def _show_guarantees(plan: Plan, console: Console) -> None:
    """At the defaults of `study export`, and at the usual 95% for a risk and a sensitivity."""
    data, test, usual = plan.prepared.data, plan.prepared.split.test, ExportOptions()
    task, unit = scoring_task(plan.spec.data, data.names), "row" if data.groups is None else "group"
    rows = test[one_row_a_group(data.units[test], plan.spec.protocol.seed)]
    sizes, whose, of_each = np.array([len(rows)]), "", ""
    if task.classes:
        sizes = np.bincount(data.targets[rows], minlength=len(task.classes))
        whose, of_each = f"are '{task.classes[sizes.argmin()]}'", " of each class"
    elif data.masks:
        sizes = (data.targets[rows] > 0).sum(axis=0)
        whose, of_each = f"have '{task.names[sizes.argmin()]}'", " with each structure"
    elif task.labels:
        sizes = np.array([(data.targets[rows] == 1).any(axis=1).sum()])
        whose, of_each = "have a finding", " with a finding"
    cases = sizes.min()
    needed, for_a_rate = rows_for_level(usual.level), rows_for_rate(0.95, usual.confidence)
    has = f"{count(len(rows), f'test {unit}')}" + (f", of which {cases:,} {whose}" if whose else "")
    coverage = f"Its {usual.level:.0%} coverage needs {needed}{of_each}"
    if cases >= needed:
        lowest = math.floor(100 * min(lowest_coverage(size, usual.level, usual.confidence) for size in sizes))
        coverage += f", and may truly be as low as {lowest}%"
    needs = [coverage, f"To promise a risk of 5%, it needs {for_a_rate} that are accepted, or more if some are wrong"]
    if task.positive_index is not None:
        positives = (data.targets[rows] == task.positive_index).sum()
        needs.append(f"A sensitivity of 95% needs {for_a_rate} that are positive, and there are {positives:,}")
    console.print(f"The guarantees of `study export` will rest on {has}. {'. '.join(needs)}.")


def _show_packing(plan: Plan, console: Console) -> None:
    cards, demand = find_cards().usable, demand_of(plan, Graph(plan))
    memory = min((card.memory for card in cards), default=UNSEEN_CARD)
    served = cores() // plan.spec.resources.cpu // len(cards) if cards else math.inf
    trials = demand.trials_on(memory, served, len(cards))
    where = f"each {cards[0].name} here" if cards else "a 16 GB card, if its node has the cores"
    console.print(
        f"GPU: the largest trial needs about {demand.bytes_on(memory) / 2**30:.1f} GiB, so `gpu: auto` puts "
        f"{count(trials, 'trial')} on {where}." + ("" if cards else " This machine has none that PyTorch can use.")
    )


def _show_time(plan: Plan, console: Console) -> None:
    cost = forecast(plan)
    where = f"{cost.slots} at a time on the {'GPU' if cost.on_gpu else 'CPU'}"
    if cost.seconds < cost.unlimited_seconds:
        console.print(
            f"Time: about {duration(cost.seconds)} here, {where}. The training is fitted to protocol.time_limit, and "
            f"would take {duration(cost.unlimited_seconds)} without it."
        )
    else:
        console.print(
            f"Time: about {duration(cost.seconds)} here, {where} ({duration(cost.trial_seconds)} of trials in all). "
            "This comes from a few timed steps at the default settings, and can be off by half where trials are "
            "pruned or choose their own length."
        )


def show_plan(plan: Plan, sheet: Path | None, estimate: bool, console: Console) -> None:
    _show_data(plan, console)
    if sheet:
        write_sheet(plan, sheet)
        console.print(f"Contact sheet: {sheet}", soft_wrap=True)
    _show_variants(plan, console)
    if plan.spec.protocol.blend:
        console.print("One more variant, blend, mixes the others. It trains nothing.")
    console.print(f"Recipe: {plan.spec.recipe}.")
    totals: Counter[str] = Counter()
    for pending in all_stages(plan):
        totals[pending.stage.kind] += pending.times
    counts = [count(totals[kind], name) for kind, name in STAGE_NAMES.items() if totals[kind]]
    console.print(f"\nStages, at most: {', '.join(counts)}.")
    if totals["pretrain"] or totals["extract"]:
        console.print("Pre-trainings and features are computed once, and shared by all trials that need them.")
    console.print(f"Objective: {plan.spec.objective} on validation rows.")
    _show_power(plan, console)
    _show_guarantees(plan, console)
    if estimate and plan.spec.resources.gpu == "auto":
        _show_packing(plan, console)
    if estimate:
        _show_time(plan, console)
