"""The time that a running study still needs, from the stages that it has timed."""

import time
from collections import defaultdict
from statistics import mean
from typing import TYPE_CHECKING

from trainables import registry

if TYPE_CHECKING:
    from study.engine.lane import Lane
    from study.engine.schedule import Schedule

OVERHEAD_SECONDS = 0.4  # of starting a stage and storing its result
RECENT = 20  # trials that stand for a search


def _timings(schedule: "Schedule", lane: "Lane") -> tuple[float, float] | None:
    """The seconds of a trial, which may be pruned, and of a whole fit."""
    search, now = lane.search, time.monotonic()
    if search and search.best:
        ended = [each["seconds"] for each in search.records[-RECENT:] if each["state"] != "running"]
        return mean(ended or [search.best["seconds"]]), search.best["seconds"]
    for work in schedule.flying.values():
        if work.lane is lane and work.trial and work.share:
            return ((now - work.started) / work.share,) * 2
    return None


def _refits_left(schedule: "Schedule", lane: "Lane") -> int:
    """The further fits of its parent that an ensemble still needs."""
    values = lane.plan.space(lane.variant).defaults
    refits = registry.methods("ensemble")[lane.variant.ensemble](values).refits
    folds = range(lane.plan.spec.protocol.folds)
    parents = [model for fold in folds if refits and lane.parent and (model := lane.parent.best_model(fold))]
    needs = (lane.graph.ensemble(lane.variant, values, parent).needs for parent in parents)
    done = sum(
        bool(schedule.store.record(stage.key)) for each in needs for n, (stage, _) in each.items() if "refit" in n
    )
    return refits * len(folds) - done


def seconds_left(schedule: "Schedule", budget: int) -> float | None:
    """None until something has been timed. A variant that has not been is taken to cost what its like do."""
    lanes = [lane for lane in schedule.lanes if not schedule.failure(lane)]
    own = {lane: timing for lane in lanes if (timing := _timings(schedule, lane))}
    if not own:
        return None
    alike = defaultdict(list)
    for lane, timing in own.items():
        alike[lane.variant.backbone, lane.variant.layers].append(timing)
    folds, total = schedule.plan.spec.protocol.folds, 0.0
    pretrainings: dict[str, float] = {}
    for lane in lanes:
        like = [own[lane]] if lane in own else alike[lane.variant.backbone, lane.variant.layers] or list(own.values())
        trial, fit = (mean(each) + OVERHEAD_SECONDS for each in zip(*like, strict=True))
        search = lane.search
        most = min(budget, lane.plan.space(lane.variant).size)
        if not lane.searched(budget):
            total += max(most - (len(search.records) - len(search.open) if search else 0), 0) * trial
            total += (folds - 1) * fit + folds * OVERHEAD_SECONDS
        else:
            waiting = [last for last in lane.predictions() if not schedule.store.record(last.key)]
            total += sum(
                OVERHEAD_SECONDS + fit * (not all(schedule.store.record(p.key) for p in last.parents))
                for last in waiting
            )
        if lane.parent:
            total += _refits_left(schedule, lane) * (own.get(lane.parent) or (fit, fit))[1]
        elif lane.variant.pretraining != "none":
            stages = [stage for fold in range(folds) for stage in lane.shared(fold)]
            first = schedule.store.record(stages[0].key)
            pretrainings |= {
                s.key: first["seconds"] if first else fit for s in stages if not schedule.store.record(s.key)
            }
    now = time.monotonic()
    spent = sum(now - work.started for work in schedule.flying.values() if work.share)
    longest = max(((now - w.started) * (1 / w.share - 1) for w in schedule.flying.values() if w.share), default=0.0)
    return max((total + sum(pretrainings.values()) - spent) / max(schedule.slots, 1), longest)
