"""What `study plan` prints."""

from pathlib import Path

from rich.console import Console

from search_spaces.distributions import Choice, Distribution
from search_spaces.errors import count, some
from study import costs
from study.contact_sheet import write_sheet
from study.data.cache import cores
from study.plan import Plan
from study.terminal.text import duration, table


def _shown(distribution: Distribution) -> str:
    if isinstance(distribution, Choice):
        return "/".join(map(str, distribution.values))
    return f"{distribution.low:g}..{distribution.high:g}"


def _show_data(plan: Plan, console: Console) -> None:
    prepared, spec = plan.prepared, plan.spec
    data, split = prepared.data, prepared.split
    channels, height, width = data.images.shape[1:]
    kind = (
        f"{channels:,} features"
        if height * width == 1
        else f"{width} x {height}, {'grey' if channels == 1 else 'colour'}"
    )
    grouped = f" in {count(len(set(data.groups)), 'group')}" if data.groups is not None else ""
    if spec.data.task == "classification":
        what = f"{count(len(data.names), 'class')}: " + some(
            [f"{n} ({(data.targets == i).sum():,})" for i, n in enumerate(data.names)], 10
        )
    else:
        what = some(
            [
                f"{n} {column.min():.4g} to {column.max():.4g}"
                for n, column in zip(data.names, data.targets.T, strict=True)
            ]
        )
    console.print(f"Data: {count(len(data), 'image')}{grouped}; {kind}")
    console.print(f"Target ({spec.data.task}): {what} {spec.data.unit}".rstrip())
    training, validation = split.folds[0]
    console.print(
        f"Split: {len(split.test):,} test rows; {count(len(split.folds), 'fold')} of about {len(training):,} "
        f"training and {len(validation):,} validation rows"
        + ", the same rows with another seed in each"
        * split.repeats
    )
    if len(prepared.outlier_rows):
        console.print(f"Out of distribution: {count(len(prepared.outlier_rows), 'image')}")
    for reason, rows in prepared.findings.dropped.items():
        console.print(f"Left out: {count(rows, 'row')} ({reason})")
    for warning in prepared.findings.warnings:
        console.print(f"Warning: {warning}", style="yellow")


def show_plan(plan: Plan, sheet: Path | None, estimate: bool, console: Console) -> None:
    _show_data(plan, console)
    if sheet:
        write_sheet(plan, sheet)
        console.print(f"Contact sheet: {sheet}", soft_wrap=True)
    rows = []
    for variant in plan.variants.kept:
        space = plan.space(variant)
        searched = [f"{name} {_shown(each)}" for name, each in space.searched.items()]
        searched = [f"the plug-in's space {space.conditional}"] * bool(space.conditional) + searched
        rows.append([plan.labels[variant.id], ", ".join(searched) or "nothing", str(costs.trials(plan, variant))])
    console.print()
    console.print(table(["Variant", "Searched", "Trials"], rows, left=2))
    for reason, cells in plan.variants.left_out.items():
        console.print(f"Left out {count(len(cells), 'variant')}: {reason}.")
    stages = costs.stages(plan)
    totals = {kind: sum(times for stage, times in stages if stage.kind == kind) for kind in costs.KINDS}
    console.print(
        "\nStages, at most: " + ", ".join(count(n, costs.KINDS[kind]) for kind, n in totals.items() if n) + "."
    )
    if totals["pretrain"] or totals["extract"]:
        console.print("Pre-trainings and features are computed once, and shared by all trials that need them.")
    console.print(f"Objective: {plan.spec.objective} on validation rows.")
    if estimate:
        seconds, device = costs.estimate(plan, stages)
        resources = plan.spec.resources
        slots = min(max(cores() // resources.cpu, 1), resources.max_concurrent or 2**31) if device == "CPU" else 1
        wall = max(sum(seconds) / slots, costs.longest(stages, seconds)) + costs.START_SECONDS
        console.print(
            f"Time: about {duration(wall)} here, {slots} at a time on the {device} ({duration(sum(seconds))} of "
            "trials in all). This comes from a few timed steps at the default settings; pruning shortens it."
        )
