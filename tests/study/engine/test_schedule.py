"""The study's logic, with stages that report made-up scores."""

from collections import Counter

import pytest

import study
from search_spaces.common.errors import StudyStopped
from search_spaces.loading import load_spec
from study.engine.listener import Listener
from study.engine.schedule import Schedule
from study.planning.graph import Graph
from study.planning.plan import make_plan
from study.storage.run_folder import RunFolder
from tests.support.inline import execute, pretend, run_inline
from tests.support.samples import small_spec, write_data, write_spec
from trainables.messages import Chunk, Failed, Started
from trainables.models import backbones, weights


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("data"), rows=60)


def variants(folder):
    run = RunFolder(folder)
    trials = {each.label: [trial.model_dump() for trial in run.trials(each.search)] for each in run.progress().variants}
    return {each.label: each.model_dump() | {"records": trials[each.label]} for each in run.progress().variants}


def test_shared_stages_run_once_and_no_fit_runs_twice(data, tmp_path):
    grid = {"pretraining": ["none", "dml"], "output": ["linear", "ppgp"], "ensemble": ["none", "sgd", "bootstrap"]}
    spec = small_spec(data, variants=grid, protocol={"trials": 3, "folds": 2})
    started = run_inline(spec, tmp_path, pretend)
    assert len({stage.key for stage in started}) == len(started)
    assert Counter(stage.kind for stage in started) == {
        "pretrain": 2,
        "fit": 4 * 4,
        "extract": 2 * 2,
        "ensemble": 4 * 4,
        "predict": 8 * 2,
    }
    assert run_inline(spec, tmp_path, pretend) == []


def test_stages_that_train_are_given_no_held_out_rows(data, tmp_path):
    given = set()

    def watch(schedule, work, job):
        given.update((job.kind, name) for name in job.files)
        pretend(schedule, work, job)

    run_inline(small_spec(data, variants={"pretraining": "cae", "ensemble": "sgd"}), tmp_path, watch)
    assert {kind for kind, name in given if name == "held_out"} == {"extract", "predict"}


def test_the_search_starts_at_the_defaults_prunes_within_a_variant_and_finds_the_best(data, tmp_path):
    run_inline(small_spec(data, variants={"output": ["linear", "svgp"]}, protocol={"trials": 25}), tmp_path, pretend)
    for variant in variants(tmp_path).values():
        assert variant["records"][0]["settings"]["lr"] == 3e-3
        assert len(variant["records"]) == 25
        assert min(variant["trials"]["pruned"], variant["trials"]["complete"]) >= 5  # svgp is not judged by linear
        assert variant["best"]["value"] % 100 < 0.05
    assert len(list(tmp_path.glob("stages/fit-*/network.safetensors"))) == 2  # beaten trials keep no weights


def test_a_space_that_is_used_up_ends_early(data, tmp_path):
    search = {
        "lr": [1e-3, 1e-2, 0.1],
        "hidden": [[8], [8, 4]],
        "epochs": {"low": 1, "high": 2},
        "head_lr": 0.1,
        "weight_decay": 0,
    }
    run_inline(small_spec(data, search=search, protocol={"trials": 50}), tmp_path, pretend)
    records = variants(tmp_path)["linear"]["records"]
    assert len({str(each["settings"]) for each in records}) == len(records) == 12


def test_a_better_parent_restarts_its_ensembles_search(data, tmp_path):
    def spec(trials):
        return small_spec(data, variants={"ensemble": "sgd"}, protocol={"trials": trials})

    run_inline(spec(1), tmp_path, pretend)
    before = variants(tmp_path)
    started = run_inline(spec(6), tmp_path, pretend)
    after = variants(tmp_path)
    assert after["linear"]["best"]["number"] > 0
    assert after["sgd"]["search"] != before["sgd"]["search"]
    assert Counter(stage.kind for stage in started) == {"fit": 5, "extract": 1, "ensemble": 6, "predict": 2}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"protocol": {"seed": 1}}, r"protocol.seed was \d+ and is now 1"),
        ({"protocol": {"test_share": 0.4}}, "the split into test set and folds"),
        ({"protocol": {"objective": "rmse"}}, "objective was crps and is now rmse"),
        ({"protocol": {"trials": 1}}, "linear has had 2"),
        ({"search": {"epochs": 9}}, "epochs was 4 and is now 9"),
        ({"data": {"size": 12}}, "the images' pixels or size"),
        ({"data": {"limit": 50}}, "60 rows then, 50 now"),
        ({"data": {"target": "x1"}}, "the targets"),
        ({"data": {"inputs": "sex"}}, "the extra inputs"),
        ({"data": {"augment": {"flip": True}}}, "flip was False and is now True"),
    ],
)
def test_a_change_that_makes_results_incomparable_is_refused_by_name(data, tmp_path, change, message):
    spec = small_spec(data, protocol={"trials": 2})
    run_inline(spec, tmp_path, pretend)
    before = (tmp_path / "run.json").read_bytes()
    with pytest.raises(study.InputError, match=message):
        run_inline(spec | {key: spec[key] | value for key, value in change.items()}, tmp_path, pretend)
    assert (tmp_path / "run.json").read_bytes() == before


def test_a_changed_plugin_is_noticed(data, tmp_path):
    source = "import study\n\n@study.register('space', 'mine')\ndef mine(trial):\n"
    source += "    return {'lr': trial.suggest_float('rate', 0.1, %s)}\n"
    spec = write_spec(
        tmp_path / "s.yaml", small_spec(data, search={"space": "mine"}, plugins="p.py", protocol={"trials": 3})
    )
    (tmp_path / "p.py").write_text(source % 0.2)
    run_inline(spec, tmp_path / "run", pretend)
    assert all(0.1 <= each["settings"]["lr"] <= 0.2 for each in variants(tmp_path / "run")["linear"]["records"])
    assert variants(tmp_path / "run")["linear"]["records"][0]["settings"]["head_lr"] == 0.01  # the default
    (tmp_path / "p.py").write_text(source % 0.3)
    with pytest.raises(study.InputError, match="plug-in of its space has changed"):
        run_inline(spec, tmp_path / "run", pretend)
    (tmp_path / "p.py").write_text(source % ")")
    with pytest.raises(study.InputError, match=r"p\.py, line 5: SyntaxError"):
        run_inline(spec, tmp_path / "run", pretend)


def test_failures_stop_their_own_variants_alone_and_may_be_mended(data, tmp_path):
    def failing(schedule, work, job):
        if job.kind == "pretrain" or job.params.network.output == "linear":
            schedule.handle(work, Failed("no luck"))
        else:
            pretend(schedule, work, job)

    grids = [{"ensemble": "sgd"}, {"output": "ppgp", "pretraining": ["none", "cae"]}]
    spec = small_spec(data, variants=grids, protocol={"trials": 8})
    run_inline(spec, tmp_path, failing)
    found = variants(tmp_path)
    assert {label: each["state"] for label, each in found.items()} == {
        "linear": "failed",
        "sgd": "failed",
        "ppgp": "done",
        "cae ppgp": "failed",
    }
    assert found["linear"]["trials"] == {"failed": 3}
    assert found["sgd"]["failure"] == "its parent failed: every trial failed: no luck"
    run_inline(spec | {"search": spec["search"] | {"linear": {"epochs": 2}}}, tmp_path, pretend)
    assert RunFolder(tmp_path).progress().complete


def schedule_of(spec, folder):
    plan = make_plan(load_spec(spec))
    return Schedule(plan, Graph(plan), RunFolder(folder), Listener())


def test_the_variant_with_the_fewest_trials_in_flight_goes_next(data, tmp_path):
    schedule = schedule_of(
        small_spec(data, variants={"output": ["linear", "svgp", "ppgp"]}, protocol={"trials": 9}), tmp_path
    )
    assert Counter(schedule.next()[0].run.label for _ in range(6)) == {"linear": 2, "svgp": 2, "ppgp": 2}


def test_gpu_memory_is_retried_on_a_whole_card_and_then_fails_with_advice(data, tmp_path):
    schedule = schedule_of(small_spec(data), tmp_path)
    schedule.card_share = 0.25
    for whole_card in (False, True):
        work, job = schedule.next()
        assert (job.whole_card, work.trial.number) == (whole_card, 0)
        schedule.handle(work, Failed("CUDA out of memory", "gpu_memory"))
    assert "lower batch_size" in work.trial.reason
    assert schedule_of(small_spec(data), tmp_path).next()[0].trial.number == 0  # the next run may have larger cards


def test_a_lost_node_is_never_blamed_on_a_setting_and_resumes_from_the_snapshot(data, tmp_path):
    schedule = schedule_of(small_spec(data), tmp_path)
    for loss in range(6):
        work, job = schedule.next()
        assert ("snapshot" in job.files) == (loss > 0)
        schedule.handle(work, Chunk("snapshot", b"state", 0, True))
        schedule.lose(work, node_lost=True)
    for _ in range(3):
        assert work.trial.state == "running"
        schedule.lose(schedule.next()[0], node_lost=False)
    assert "died 3 times" in work.trial.reason


def test_a_workers_full_disk_stops_the_study_and_blames_no_trial(data, tmp_path):
    schedule = schedule_of(small_spec(data), tmp_path)
    work, _ = schedule.next()
    with pytest.raises(StudyStopped, match="full"):
        schedule.handle(work, Failed("the disk is full", "disk"))
    assert schedule_of(small_spec(data), tmp_path).next()[0].trial == work.trial


@pytest.mark.parametrize("first_fails", [False, True])
def test_a_time_limit_stops_all_variants_evenly_and_finishes_their_folds(data, tmp_path, monkeypatch, first_fails):
    clock = [0.0]

    def slow(schedule, work, job):
        schedule.handle(work, Started("node"))
        clock[0] += 1.4
        if first_fails and job.kind == "fit" and work.trial and work.trial.number == 0:
            schedule.handle(work, Failed("no luck"))
        else:
            pretend(schedule, work, job)

    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    grids = [{"ensemble": ["sgd", "deep"]}, {"output": "ppgp"}]
    spec = small_spec(data, variants=grids, protocol={"trials": 500, "folds": 5, "time_limit": "3m"})
    run_inline(spec, tmp_path, slow)
    (trials,) = {len(each["records"]) for label, each in variants(tmp_path).items() if label != "deep"}
    assert trials > 3
    assert clock[0] <= 180
    assert RunFolder(tmp_path).progress().complete
    assert run_inline(spec, tmp_path, slow) == []


def test_last_layer_ensembles_are_not_taken_for_whole_fits_before_one_is_timed(data, tmp_path):
    left = []

    def slow_fits(schedule, work, job):
        pretend(schedule, work, job)
        schedule.runs[0].search.best.seconds = 100
        left.append(schedule.seconds_left(1))

    variants = {"backbone": "mlp", "ensemble": ["none", "sgd", "sgld", "bootstrap"]}
    run_inline(small_spec(data, variants=variants), tmp_path, slow_fits)
    assert 10 < left[0] < 50


def test_one_driver_holds_a_folder_and_other_folders_are_left_alone(data, tmp_path):
    with RunFolder(tmp_path / "run").held():
        assert RunFolder(tmp_path / "run").is_running()
        with pytest.raises(study.InputError, match="another `study run`"):
            run_inline(small_spec(data), tmp_path / "run", pretend)
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(study.InputError, match="not a run folder"):
        run_inline(small_spec(data), tmp_path, pretend)
    (tmp_path / "run.json").write_text('{"format": 99}')
    with pytest.raises(study.InputError, match="Upgrade"):
        study.load(tmp_path)


def test_a_search_whose_trials_need_a_failed_stage_ends_as_failed(tmp_path):
    weights.save(backbones.build("mlp", (1, 16, 16)).body.state_dict(), tmp_path / "w")
    data = write_data(tmp_path) | {"augment": {"flip": True}}
    spec = small_spec(data, variants={"transfer": "frozen"}, weights={"mlp": tmp_path / "w"}, protocol={"trials": 6})

    def without_augmented_copies(schedule, work, job):
        if job.params.copies:
            schedule.handle(work, Failed("no copies", "settings"))
        else:
            execute(schedule, work, job)

    run_inline(spec, tmp_path / "run", without_augmented_copies)
    assert list(study.load(tmp_path / "run").summary()["state"]) == ["failed"]
