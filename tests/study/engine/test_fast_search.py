"""The fast recipe's search: its first round, halving, and the length of later folds."""

import math
from collections import Counter
from contextlib import suppress

import pandas as pd
import pytest

import study
from study.storage.run_folder import RunFolder
from tests.support.inline import execute, pretend, run_inline
from tests.support.samples import small_spec, write_data
from trainables.messages import SNAPSHOT, Chunk, Step


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("data"), rows=160)


def searches(path):
    run = RunFolder(path)
    return {each.label: run.trials(each.search) for each in run.progress().variants}


def test_a_search_starts_near_the_defaults_then_tries_its_best_siblings_settings_in_any_order(data, tmp_path):
    outputs, found = ["linear", "gaussian", "svgp"], []
    for order in (outputs, outputs[::-1]):
        run_inline(small_spec(data, variants={"output": order}, protocol={"trials": 7}), tmp_path / order[0], pretend)
        found.append({label: [each.settings for each in own] for label, own in searches(tmp_path / order[0]).items()})
    assert found[0] == found[1]
    for settings in found[0].values():
        assert len(settings) == 7
        assert settings[1]["lr"] * settings[2]["lr"] == pytest.approx(3e-3**2)
        assert 2 < settings[1]["lr"] / 3e-3 < 3.2
    rates = [each["lr"] for label in outputs[:2] for each in found[0][label][:3]]
    assert found[0]["svgp"][3]["lr"] == min(rates, key=lambda rate: abs(math.log10(rate) + 3))
    assert found[0]["svgp"][3]["head_lr"] == 0.05  # a GP's has another range, so it stays


def test_halving_stops_most_trials_at_the_first_rung_and_decides_the_same_after_a_restart(data, tmp_path):
    def curves(schedule, work, job):
        score = abs(math.log10(job.params.network.settings["lr"]) + 3)
        if job.kind != "fit" or all(schedule.handle(work, Step(n / 30, score + 1 / n, n)) for n in range(1, 30)):
            pretend(schedule, work, job)

    run_inline(small_spec(data, protocol={"trials": 30}), tmp_path / "whole", curves)
    for trials in (2, 5, 11, 30):
        run_inline(small_spec(data, protocol={"trials": trials}), tmp_path / "parts", curves)
    whole, parts = (searches(tmp_path / name)["linear"] for name in ("whole", "parts"))
    assert [(each.settings, each.curve) for each in whole] == [(each.settings, each.curve) for each in parts]
    ends = Counter(len(each.curve) for each in whole if each.state == "pruned")
    assert set(ends) <= {3, 9, 27}  # data this small is first judged after three epochs
    assert ends[3] >= 10


def test_a_run_keeps_its_recipe_and_named_settings_win(data, tmp_path):
    spec = small_spec(data, search={"optimizer": "sgd"})
    run_inline(spec, tmp_path / "new", pretend)
    settings = searches(tmp_path / "new")["linear"][0].settings
    assert settings["optimizer"] == "sgd"
    assert settings["epochs"] == 4
    assert settings["averaging"]
    run_inline(spec | {"recipe": "classic"}, tmp_path / "old", pretend)
    assert run_inline(spec, tmp_path / "old", pretend) == []
    with pytest.raises(study.InputError, match="recipe was classic and is now fast"):
        run_inline(spec | {"recipe": "fast"}, tmp_path / "old", pretend)


class Killed(BaseException):
    pass


def test_a_study_that_is_killed_again_and_again_ends_the_same_and_later_folds_take_the_first_ones_length(
    data, tmp_path
):
    variants, protocol = {"backbone": "small_cnn", "output": ["linear", "gaussian"]}, {"trials": 5, "folds": 2}
    spec = small_spec(data | {"augment": {"shift": 0.1}}, variants=variants, search={"epochs": 5}, protocol=protocol)
    started = run_inline(spec, tmp_path / "whole")

    def until_killed(schedule, work, job):
        def watch(message):
            if isinstance(message, Chunk) and message.name == SNAPSHOT and not next(snapshots) % 7:
                raise Killed  # after an epoch's snapshot, and before its score

        execute(schedule, work, job, 0, watch)

    snapshots = iter(range(1, 1000))
    while not RunFolder(tmp_path / "killed").progress().complete:
        with suppress(Killed):
            run_inline(spec, tmp_path / "killed", until_killed)
    assert next(snapshots) > 21
    whole, killed = study.load(tmp_path / "whole"), study.load(tmp_path / "killed")
    assert "pruned" in set(whole.trials()["state"])
    pd.testing.assert_frame_equal(whole.predictions(), killed.predictions())
    pd.testing.assert_frame_equal(*(each.trials().drop(columns="seconds") for each in (whole, killed)))
    for variant in whole._comparison.experiment.variants:
        assert len(variant.histories[1].loss) == variant.histories[1].best_epoch == variant.histories[0].best_epoch
    assert all(bool(stage.params.last_epoch) == bool(stage.fold) for stage in started if stage.kind == "fit")


def test_a_search_for_augmentation_tries_all_none_and_some_of_it(data, tmp_path):
    search = {"epochs": 12, "lr": 1e-3, "head_lr": 1e-2, "weight_decay": 0}
    run_inline(small_spec(data | {"augment": "auto"}, search=search, protocol={"trials": 3}), tmp_path)
    every, plain, some = trials = searches(tmp_path)["linear"]
    assert {value for name, value in plain.settings.items() if name.startswith("augment")} == {0}
    assert {value for name, value in every.settings.items() if name.startswith("augment")} == {1}
    assert [each.state for each in trials] == ["complete"] * 3
    assert [name for name, value in some.settings.items() if name.startswith("augment") and value] == [
        "augment_shift",
        "augment_light",
    ]
