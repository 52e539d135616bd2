"""How a time limit is shared among the stages that train networks, so that the study ends on time."""

import heapq
import math
import time
from collections.abc import Collection, Sequence

from study.engine.costs import LAST_LAYER_SECONDS, OVERHEAD_SECONDS, Pending, pending_stages, usable_seconds
from study.engine.variant_run import VariantRun
from study.engine.work import Work
from study.planning.graph import AUGMENTED_COPIES, Stage
from study.planning.plan import Plan
from study.storage.run_folder import RunFolder
from trainables.data.scans import Scans
from trainables.ensembles import pixel_rows
from trainables.messages import Allowance
from trainables.training.fit import DISTANCE_ROWS

SECONDS_A_CASE, SECONDS_A_VALUE = 1e-3, 1e-7  # of scoring a map, as measured on two cores


def equal_share(rooms: Sequence[float], stages: int) -> float:
    """The most seconds that each of so many stages can have, in slots that have those seconds left."""
    offers = [(-room, 1, room) for room in rooms]
    heapq.heapify(offers)
    for _ in range(stages - 1):
        _, taken, room = offers[0]
        heapq.heapreplace(offers, (-room / (taken + 1), taken + 1, room))
    return -offers[0][0]


def allowance_of(
    work: Work, runs: Sequence[VariantRun], running: Collection[Work], rounds: int, slots: int
) -> Allowance | None:
    """For a stage that starts now, and is among the `running`. `rounds` is the trials that each variant is sure of.

    All stages that are still to train get an equal share, but for those of variants that end sooner anyway.
    """
    run, now = work.run, time.monotonic()
    if run is None or run.plan.spec.protocol.time_limit is None or not work.stage.is_elastic:
        return None
    pending, others = pending_stages(runs, rounds), [other for other in running if other is not work]
    left = usable_seconds(run.plan.spec.protocol.time_limit) - (now - run.plan.began) - _scoring_seconds(run.plan)
    left -= sum(waiting.times * _fixed_seconds(waiting.stage) for waiting in pending) / slots
    busy_for = [max(other.deadline - now, 0) for other in others if other.deadline]
    waiting = [_natural_seconds(own, runs) for own in pending if own.stage.is_elastic for _ in range(own.times)]
    waiting = sorted(waiting)[: max(len(waiting) - len(busy_for), 1)]

    def rooms(spoken_for: float) -> list[float]:
        waits = [0.0, *busy_for, *[0.0] * (slots - 1 - len(busy_for))]
        return [max(left - wait - spoken_for / slots, 1e-3) for wait in waits]

    spoken_for, short = 0.0, 0
    while short < len(waiting) - 1 and waiting[short] < equal_share(rooms(spoken_for), len(waiting) - short):
        spoken_for, short = spoken_for + waiting[short], short + 1
    own_room, share = rooms(spoken_for)[0], equal_share(rooms(spoken_for), len(waiting) - short)
    in_turn = max(int(own_room / share + 1e-9), _stages_in_a_row(work, run, runs))
    return Allowance(own_room / in_turn, _predicted_rows(work.stage, run, runs))


def longest_fit(folder: RunFolder) -> float:
    """The most seconds that a time limit has given a finished fit. Those of a resumed run get no more.

    Otherwise the last few would share a whole new limit, and a variant could win by having been among them.
    """
    keys = [path.parent.name for path in folder.path.glob("stages/fit-*/stage.json")]
    records = [folder.stages[key] for key in keys if folder.stages.has_whole(key, "stage.json")]
    return max((own.seconds for own in records if own.history and own.history.out_of_time), default=math.inf)


def _scoring_seconds(plan: Plan) -> float:
    """Of a segmentation's maps, which is done once all are made. The blend and the baseline are scored too."""
    data, split = plan.prepared.data, plan.prepared.split
    if not data.intake.masks:
        return 0.0
    pixels = (
        data.images.values.size / len(data) / data.geometry.channels
        if isinstance(data.images, Scans)
        else math.prod(data.geometry.frame)
    )
    rows = sum(len(validation) + len(split.test_of(fold)) for fold, (_, validation) in enumerate(split.folds))
    return rows * (len(plan.variants.kept) + 2) * (SECONDS_A_CASE + SECONDS_A_VALUE * len(data.names) * pixels)


def _fixed_seconds(stage: Stage) -> float:
    return OVERHEAD_SECONDS + (LAST_LAYER_SECONDS if stage.kind == "ensemble" else 0)


def _natural_seconds(pending: Pending, runs: Sequence[VariantRun]) -> float:
    """What its variant's best fit took, on any fold, if that ended by itself."""
    if pending.stage.kind != "fit" or pending.run.parent:
        return math.inf
    searches = (run.search for run in runs if run.variant == pending.run.variant)
    best = next((search.best for search in searches if search and search.best), None)
    if best is None:
        return math.inf
    record = pending.run.folder.stages[best.stage]
    return math.inf if record.history and record.history.out_of_time else record.seconds


def _ensembles(run: VariantRun, runs: Sequence[VariantRun]) -> list[VariantRun]:
    return [other for other in runs if other.parent is run]


def _stages_in_a_row(work: Work, run: VariantRun, runs: Sequence[VariantRun]) -> int:
    """Those that train one after the other, from this one on, however many slots there are."""
    is_searched_fold = work.stage.fold == run.searched_fold and not run.parent
    folds_wait = len(run.folds) > 1 and run.plan.spec.protocol.trials > 1
    refits_wait = any(ensemble.variant.layers == "all" for ensemble in _ensembles(run, runs))
    return 1 + int(work.stage.kind == "pretrain") + int(is_searched_fold and (folds_wait or refits_wait))


def _predicted_rows(stage: Stage, run: VariantRun, runs: Sequence[VariantRun]) -> int:
    """How many images or patches pass through the network once it is trained."""
    if stage.kind != "fit":
        return 0
    prepared, network = run.plan.prepared, stage.params.network
    training, validation = map(len, prepared.split.folds[stage.fold])
    held_out = len(prepared.split.test_of(stage.fold)) + sum(len(own.rows) for own in prepared.sets.values())
    passes = network.settings.get("passes", 1 + int(network.settings.get("tta", False)))
    patching = network.geometry.patching
    predicted = (validation + held_out) * passes * (patching.windows if patching else 1)
    if patching:
        training, validation = training * patching.draws, validation * patching.draws
    rows = validation * (1 + passes) + predicted + (min(training, DISTANCE_ROWS) if network.class_distance else 0)
    if prepared.data.masks:  # each ensemble passes the images through the network again
        ensembles = len(_ensembles(run, runs))
        return rows + ensembles * (min(training, pixel_rows.sampled_images(network.geometry)) + validation + predicted)
    depths = {ensemble.variant.layers for ensemble in _ensembles(run, runs)} - {"all"}
    return rows + len(depths) * (predicted + (1 + AUGMENTED_COPIES) * training)
