"""The state of a study as JSON: what `progress.json` holds, and what the terminal shows."""

import time
from collections import Counter

from study.engine import forecast
from study.engine.lane import Lane
from study.engine.schedule import Schedule
from study.store import Json


def _variant(schedule: Schedule, lane: Lane) -> Json:
    search, store = lane.search, schedule.store
    folds = {
        str(last.fold): {
            "predictions": last.key,
            "model": last.needs.get("members", last.needs["network"])[0].key,
            "network": last.needs["network"][0].key,
            "lineage": [stage.key for stage in last.lineage()],
        }
        for last in lane.predictions()
        if store.record(last.key)
    }
    failure = schedule.failure(lane)
    if not lane.searched(schedule.budget):
        state = "searching" if search and search.records else "waiting"
    else:
        state = "done" if len(folds) == schedule.plan.spec.protocol.folds else "fitting"
    warned: Counter[str] = Counter()
    for fold in folds.values():
        records = [store.record(key) or {} for key in fold["lineage"]]
        # An ensemble's own fit is judged, not its parent's.
        own = [record for record in records if not (lane.parent and record["kind"] == "fit")]
        warned.update(warning for record in own for warning in record.get("warnings", ()))
    return {
        "id": lane.variant.id,
        "label": lane.label,
        "state": "failed" if failure else state,
        "failure": failure,
        "search": search.name if search else None,
        "budget": int(min(schedule.budget, lane.plan.space(lane.variant).size)),
        "trials": Counter(record["state"] for record in search.records) if search else {},
        "best": {key: search.best[key] for key in ("number", "value", "settings")} if search and search.best else None,
        "folds": folds,
        "warnings": [text + f" (in {n} of {len(folds)} folds)" * (n < len(folds)) for text, n in warned.items()],
    }


def describe(schedule: Schedule) -> Json:
    variants = [_variant(schedule, lane) for lane in schedule.lanes]
    return {
        "variants": variants,
        "running": [{"label": work.label, "share": work.share} for work in schedule.flying.values()],
        "starting": not schedule.has_started,
        "complete": all(variant["state"] == "done" for variant in variants),
        "budget": schedule.budget,
        "asked": schedule.asked,
        "seconds": time.monotonic() - schedule.plan.began,
        "seconds_left": forecast.seconds_left(schedule, schedule.budget),
    }
