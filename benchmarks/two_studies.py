"""One study in two forms, each timed as a whole command, with each seed."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import mean

import study
from benchmarks.bone_age import timed_study
from benchmarks.timing import SEEDS
from search_spaces.loading import load_spec


def compare(spec: dict, sides: Mapping[str, list[str]], score: Callable[..., float], score_name: str) -> None:
    """`sides` gives each side's changes as for --set, the baseline first. `score` takes a study's results."""
    times, scores = {side: [] for side in sides}, {side: [] for side in sides}
    for seed in SEEDS:
        for side, changes in sides.items():
            with tempfile.TemporaryDirectory() as folder:
                own = load_spec(spec, overrides=[*changes, f"protocol.seed={seed}"])
                times[side].append(timed_study(own.model_dump(mode="json", exclude_unset=True), Path(folder)))
                results = study.load(Path(folder, "run"))
                scores[side].append(score(results))
                pruned = (results.trials()["state"] == "pruned").sum()
            print(
                f"seed {seed}, {side}: {times[side][-1]:.0f} s, {score_name} {scores[side][-1]:.4g}, "
                f"{pruned} trials pruned",
                flush=True,
            )
    (slow, fast), (before, after) = (map(mean, each.values()) for each in (times, scores))
    print(
        f"means: {slow:.0f} s and {fast:.0f} s; {score_name} {before:.4g} and {after:.4g} ({after / before - 1:+.1%})"
    )
    print(f"ratio: {slow / fast:.2f}")
