"""A time limit, on a made-up clock."""

import heapq
import itertools
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import study
from analysis.records import History
from search_spaces.loading import load_spec
from study.engine.allowances import equal_share
from study.engine.listener import Listener
from study.runner import run_study
from tests.support.bench import Bench
from tests.support.inline import execute, run_inline
from tests.support.samples import small_spec, write_data
from trainables.messages import ENCODER, FEATURES, MEMBERS, NETWORK, PREDICTIONS, Allowance, Chunk, StageResult
from trainables.stages.learning import start_fit
from trainables.training.loop import train
from trainables.training.monitor import Monitor


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("data"))


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    return now


@given(st.lists(st.floats(1, 100), min_size=1, max_size=3), st.integers(1, 6))
def test_the_equal_share_is_the_best_of_all_assignments(rooms, stages):
    assignments = (own for own in itertools.product(range(stages + 1), repeat=len(rooms)) if sum(own) == stages)
    best = max(min(room / taken for room, taken in zip(rooms, own, strict=True) if taken) for own in assignments)
    assert equal_share(rooms, stages) == pytest.approx(best)


def simulate(spec, folder, clock, slots, natural=lambda stage: 1e9):
    """Runs stages side by side. Returns each one's stage, start and seconds."""
    log = []

    def backend(schedule, tick):
        schedule.slots, ends = slots, []
        while True:
            while len(ends) < slots and (chosen := schedule.next()):
                work, job = chosen
                wanted = natural(work.stage) if work.stage.is_elastic else 0.5
                seconds = min(wanted, job.allowance.seconds) if job.allowance else wanted
                log.append((work.stage, clock[0], seconds))
                heapq.heappush(ends, (clock[0] + seconds, len(log), work, seconds, seconds < wanted))
            if not ends:
                return
            clock[0], _, work, seconds, is_cut = heapq.heappop(ends)
            for name in (NETWORK, ENCODER, MEMBERS, FEATURES, PREDICTIONS):
                schedule.handle(work, Chunk(name, b"", 0, True))
            history = History(loss=[1.0], score=[1.0], best_epoch=1, out_of_time=is_cut)
            schedule.handle(work, StageResult(value=1.0, seconds=seconds, history=history))

    run_study(load_spec(spec), "spec", folder, Listener(), backend)
    return log


TWO_NETWORKS = [{"backbone": "mlp", "ensemble": ["none", "sgld"]}, {"backbone": "small_cnn", "output": "linear"}]


@pytest.mark.parametrize("slots", [1, 2, 3, 16])
@pytest.mark.parametrize(
    ("variants", "protocol"),
    [
        (TWO_NETWORKS, {"folds": 1}),
        (TWO_NETWORKS, {"folds": 5}),
        (TWO_NETWORKS, {"folds": 3, "trials": 4}),
        (TWO_NETWORKS, {"folds": 3, "test": "cross"}),
        ({"backbone": "mlp", "pretraining": "cae", "output": "linear"}, {"folds": 2}),
    ],
)
def test_fits_that_would_never_end_fill_the_limit(data, tmp_path, clock, slots, variants, protocol):
    log = simulate(small_spec(data, variants=variants, protocol=protocol | {"time_limit": 600}), tmp_path, clock, slots)
    assert 0.8 * 600 < clock[0] < 1.05 * 600
    lengths = [seconds for stage, _, seconds in log if stage.is_elastic]
    assert max(lengths) < 3.1 * min(lengths)


def test_a_fit_is_predicted_in_its_own_time_and_not_after_the_last(data, tmp_path, clock):
    log = simulate(small_spec(data, protocol={"folds": 3, "time_limit": 600, "test": "cross"}), tmp_path, clock, 1)
    assert [stage.kind for stage, _, _ in log] == ["fit", "predict"] * 3


def test_a_variant_that_comes_later_gets_no_more_time_than_the_others_had(data, tmp_path, clock):
    protocol = {"folds": 2, "time_limit": 600}
    first = simulate(small_spec(data, variants=TWO_NETWORKS, protocol=protocol), tmp_path, clock, 2)
    more = [*TWO_NETWORKS, {"backbone": "residual_cnn", "output": "linear"}]
    later = simulate(small_spec(data, variants=more, protocol=protocol), tmp_path, clock, 2)
    before, now = (max(seconds for _, _, seconds in log) for log in (first, later))
    assert now == pytest.approx(before)
    assert before < 320


def test_a_fit_with_no_time_for_a_second_epoch_is_named(data, tmp_path):
    search = {"schedule": "decay", "epochs": "auto"}
    run_inline(small_spec(data, search=search, protocol={"time_limit": 0.01}), tmp_path / "run")
    assert "no more than one pass over the training rows" in study.load(tmp_path / "run").report().read_text()


@pytest.mark.parametrize("test", ["holdout", "cross"])
def test_the_time_that_quick_fits_leave_goes_to_slow_ones(data, tmp_path, clock, test):
    spec = small_spec(data, variants=TWO_NETWORKS, protocol={"folds": 5, "time_limit": 600, "test": test})
    log = simulate(spec, tmp_path, clock, 2, lambda stage: 5 if stage.variant.backbone == "mlp" else 1e9)
    assert 0.9 * 600 < clock[0] < 600
    assert sum(seconds for stage, _, seconds in log if stage.variant.backbone == "small_cnn") > 900


@pytest.mark.parametrize(("trials", "at_once"), [(1, 4), (2, 2)])
def test_later_folds_wait_only_for_a_search(data, tmp_path, clock, trials, at_once):
    log = simulate(small_spec(data, protocol={"folds": 4, "trials": trials}), tmp_path, clock, 8, lambda stage: 10)
    assert sum(start == 0 for _, start, _ in log) == at_once
    assert sum(stage.kind == "fit" for stage, _, _ in log) == 3 + trials


class Snapshots(Monitor):
    def __init__(self, start=None):
        self.start, self.saved = start, []

    def snapshot_due(self):
        return True

    def save_snapshot(self, tensors, output=None):
        self.saved.append({name: tensor.clone() for name, tensor in tensors.items()})

    def last_snapshot(self):
        return self.start


def timed_fit(bench, clock, allowance, monitor):
    """Each step takes a second. Returns the history, and the share that was left at each step."""
    learner, shares = start_fit(bench.context(bench.params(epochs="auto", schedule="decay"))), []
    loss = learner.loss

    def slow_loss(positions):
        clock[0] += 1
        shares.append(learner.share_left)
        return loss(positions)

    learner.loss = slow_loss
    return train(learner, 0, monitor, allowance=replace(allowance, issued=float("inf"))), shares


def test_a_fit_ends_within_an_epoch_with_its_rate_near_zero_and_resumes_on_the_same_clock(tmp_path, clock):
    bench, monitor = Bench(tmp_path, "regression"), Snapshots()
    history, shares = timed_fit(bench, clock, Allowance(100), monitor)
    assert (len(shares), len(history.loss), history.out_of_time) == (100, 8, True)  # an epoch has 13 steps
    assert shares[50] == pytest.approx(0.5)
    assert shares[-1] == pytest.approx(0.01)
    assert history.score[-1] < 0.5 * history.score[0]

    _, rest = timed_fit(bench, clock, Allowance(1000), Snapshots(monitor.saved[3]))
    assert rest == pytest.approx(shares[4 * 13 :])


def test_a_fit_leaves_time_for_its_predictions_and_takes_some_steps_in_no_time(tmp_path, clock):
    bench = Bench(tmp_path, "regression")
    _, shares = timed_fit(bench, clock, Allowance(12, predicted_rows=10**6), Monitor())
    assert len(shares) == 13
    _, shares = timed_fit(bench, clock, Allowance(100, predicted_rows=47 * 40), Monitor())
    assert len(shares) == pytest.approx(60, abs=2)  # a step has 15.4 rows, and a prediction costs a third


def test_the_report_says_when_a_fit_was_cut_short(data, tmp_path):
    run_inline(small_spec(data, search={"epochs": 10**6}, protocol={"time_limit": 0.001}), tmp_path, execute)
    results = study.load(tmp_path)
    results.report()
    assert "The time limit ended the fit early." in results._comparison.experiment.anonymous_notes
    assert "set how long networks were trained" in (tmp_path / "methods.md").read_text()
