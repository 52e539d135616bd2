"""What `study plan` prints."""

import math
import tempfile
from dataclasses import replace
from pathlib import Path

import torch
from rich.console import Console

from analysis.comparison.verdict import detectable_difference
from analysis.formats import duration
from search_spaces.common.errors import count
from search_spaces.distributions import Choice, Distribution
from study.data.cache import cores
from study.data.prepared import scoring_task
from study.data.tasks import TASKS
from study.engine.costs import START_SECONDS, Pending, pending_stages, wall_seconds
from study.engine.timing import Probe
from study.engine.variant_run import variant_runs
from study.planning.graph import Graph
from study.planning.packing import UNSEEN_CARD, demand_of
from study.planning.plan import Plan
from study.storage.run_folder import RunFolder
from study.terminal.contact_sheet import write_sheet
from study.terminal.live import show_findings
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
    channels, height, width = data.images.shape[1], data.decoding.height, data.decoding.width
    rows = count(len(data), "image")
    if data.decoding.slices:
        rows = f"{count(len(data), 'volume')} as {count(data.tiles, 'slice')} each"
    elif data.frame.views:
        rows = f"{count(len(data), 'case')} of up to {count(data.tiles, 'image')}"
    kind = (
        f"{width} x {height}, {'grey' if channels == 1 else 'colour'}"
        if height * width > 1
        else f"{channels:,} features"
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
    if spec.protocol.crossed:
        console.print(
            "Every row is tested once, so each fold has a search of its own: "
            f"{spec.protocol.trials * spec.protocol.folds:,} fits a variant, where `test: holdout` takes "
            f"{spec.protocol.trials + spec.protocol.folds - 1:,}."
        )
    if outliers := prepared.sets.get("ood"):
        console.print(f"Out of distribution: {count(len(outliers.rows), 'image')}")
    show_findings(plan, console)


def _show_variants(plan: Plan, console: Console) -> None:
    rows = []
    for variant in plan.variants.kept:
        space = plan.space(variant)
        searched = [f"the plug-in's space {space.conditional}"] if space.conditional else []
        searched += [f"{name} {_shown(each)}" for name, each in space.searched.items()]
        trials = min(plan.spec.protocol.trials, space.size)
        rows.append([plan.labels[variant.id], ", ".join(searched) or "nothing", str(trials)])
    console.print()
    console.print(table(["Variant", "Searched", "Trials"], rows, left=2))


def _show_power(plan: Plan, console: Console) -> None:
    data, protocol, variants = plan.prepared.data, plan.spec.protocol, len(plan.variants.kept)
    task, groups = scoring_task(plan.spec.data, data.names), len(set(data.units[plan.prepared.split.test]))
    if variants < 2:
        return

    def found(
        variants: int = variants, folds: int = protocol.folds, groups: int = groups, crossed: bool = protocol.crossed
    ) -> float:
        return 100 * detectable_difference(task, variants, folds, groups, crossed)

    ways = {f"{(folds := max(5, 2 * protocol.folds))} folds": found(folds=folds)} if protocol.folds > 1 else {}
    ways |= {"two variants": found(variants=2)} if variants > 2 else {}
    if not protocol.crossed and data.parts is None:
        ways["`test: cross`"] = found(folds=max(protocol.folds, 5), groups=len(set(data.units)), crossed=True)
    sharper = ", and ".join(f"{value:.2g} with {way}" for way, value in ways.items() if value < 0.95 * found())
    subject = "fits" if protocol.folds == 1 else "variants"
    console.print(
        f"Verdict: expect it to tell {subject} apart that differ by about {found():.2g}{task.usual_noise.unit}."
        + (f" That would be {sharper}." if sharper else "")
    )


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


def _show_time(plan: Plan, pending: list[Pending], probe: Probe, console: Console) -> None:
    resources, on_gpu = plan.spec.resources, probe.device.type == "cuda"
    slots = 1 if on_gpu else min(max(cores() // resources.cpu, 1), resources.max_concurrent or cores())
    threads = torch.get_num_threads()
    torch.set_num_threads(resources.cpu)
    try:
        wall, total = (wall_seconds(pending, probe.seconds, each) for each in (slots, 1))
    finally:
        torch.set_num_threads(threads)
    console.print(
        f"Time: about {duration(wall + START_SECONDS)} here, {slots} at a time on the {'GPU' if on_gpu else 'CPU'} "
        f"({duration(total)} of trials in all). This comes from a few timed steps at the default settings, "
        "and can be off by half where trials are pruned or choose their own length."
    )


def show_plan(plan: Plan, sheet: Path | None, estimate: bool, console: Console) -> None:
    _show_data(plan, console)
    if sheet:
        write_sheet(plan, sheet)
        console.print(f"Contact sheet: {sheet}", soft_wrap=True)
    _show_variants(plan, console)
    console.print(f"Recipe: {plan.spec.recipe}.")
    with tempfile.TemporaryDirectory() as empty:
        pending = pending_stages(variant_runs(plan, Graph(plan), RunFolder(empty)), plan.spec.protocol.trials)
        totals = {kind: sum(each.times for each in pending if each.stage.kind == kind) for kind in STAGE_NAMES}
        console.print(
            f"\nStages, at most: {', '.join(count(n, STAGE_NAMES[kind]) for kind, n in totals.items() if n)}."
        )
        if totals["pretrain"] or totals["extract"]:
            console.print("Pre-trainings and features are computed once, and shared by all trials that need them.")
        console.print(f"Objective: {plan.spec.objective} on validation rows.")
        _show_power(plan, console)
        if estimate and plan.spec.resources.gpu == "auto":
            _show_packing(plan, console)
        if estimate:
            _show_time(plan, pending, Probe(plan, Path(empty)), console)
