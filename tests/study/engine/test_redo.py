"""`--redo`, and the edits of a plug-in that need none."""

import shutil

import pytest

import study
from tests.support.inline import Stopped, execute, run_inline
from tests.support.samples import small_spec, write_data
from trainables.extension import plugins

SOURCE = """
import study, torch
from trainables.outputs.linear import Linear

@study.register("output", "mine")
class Mine(Linear):
    def loss(self, latent, targets):
        return 1.0 * super().loss(latent, targets)

@study.register("ensemble", "jitter")
class Jitter(study.Ensemble):
    def members(self, problem):
        yield problem.varied.flat() + 0.01 * torch.randn(3, len(problem.varied.flat()))
"""


@pytest.fixture
def run(tmp_path):
    """Runs the study after an edit of its plug-in, and returns the kinds and labels of the stages that trained."""
    (tmp_path / "mine.py").write_text(SOURCE)
    spec = small_spec(
        write_data(tmp_path),
        plugins=[str(tmp_path / "mine.py")],
        variants=[
            {"backbone": "mlp", "pretraining": "cae", "output": "mine"},
            {"backbone": "mlp", "ensemble": "jitter"},
        ],
        search={"epochs": 2, "cae": {"epochs": 1}},
        protocol={"trials": 2, "folds": 2},
    )

    def after(old="", new="", **options):
        (tmp_path / "mine.py").write_text((tmp_path / "mine.py").read_text().replace(old, new))
        stages = run_inline(spec, tmp_path / "run", **options)
        return {(stage.kind, stage.label.partition(",")[0]) for stage in stages if stage.kind != "predict"}

    after()
    yield after
    plugins.activate(())


def stages_in(folder):
    return sorted(path.name.partition("-")[0] for path in (folder / "run/stages").iterdir())


def test_an_edit_trains_its_own_method_again_and_only_when_asked(run, tmp_path):
    before, stages = study.load(tmp_path / "run").summary(), stages_in(tmp_path)
    assert run("class Mine(Linear):", "class Mine(Linear):  # a comment") == set()
    with pytest.raises(study.InputError, match=r"output has changed \(for cae mine\)\. .*`--redo mine`") as refusal:
        run("1.0 *", "1e-9 *")
    assert "jitter" not in str(refusal.value)
    assert "1e-9" not in (tmp_path / "run/plugins/mine.py").read_text()
    assert run(redo=["mine"]) == {("fit", "cae mine")}
    assert run() == set()
    results = study.load(tmp_path / "run")
    assert results.summary()[1:].equals(before[1:])
    assert results.summary()["rmse"][0] != before["rmse"][0]
    assert len(results.trials()) == 5
    assert [kind for kind in stages_in(tmp_path) if kind != "fit"] == [kind for kind in stages if kind != "fit"]
    assert stages_in(tmp_path).count("fit") <= stages.count("fit") + 1  # one more trial may have escaped pruning
    assert (tmp_path / "run/plugins/mine.py").read_text() == (tmp_path / "mine.py").read_text()
    assert SOURCE in [path.read_text() for path in (tmp_path / "run/plugins/earlier").iterdir()]
    assert "mine was trained again once" in results.report().read_text()


def test_what_builds_on_a_method_is_redone_with_it(run):
    assert run(redo=["jitter"]) == {("ensemble", "jitter")}
    assert run(redo=["linear"]) == {("fit", "linear"), ("extract", "linear"), ("ensemble", "jitter")}
    assert run(redo=["cae"]) == {("pretrain", "mlp/none/cae pre-training"), ("fit", "cae mine")}
    with pytest.raises(study.InputError, match=r"no variant uses a method called 'jiter'.*jitter"):
        run(redo=["jiter"])


def test_an_interrupted_redo_goes_on_with_the_same_command(run, tmp_path):
    done = []

    def stop_at_the_second(schedule, work, job):
        if done:
            raise Stopped
        done.append(work.stage.key)
        execute(schedule, work, job)

    with pytest.raises(Stopped):
        run(redo=["mine"], run_stage=stop_at_the_second)
    run(redo=["mine"])
    results = study.load(tmp_path / "run")
    assert results.complete
    assert results._reader.manifest.redone == {"mine": 1}
    assert (tmp_path / "run/stages" / done[0]).is_dir()


def test_a_runs_own_copy_of_a_plugin_is_never_run_unasked(run, tmp_path, command):
    (tmp_path / "run/plugins/mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\n{SOURCE}")
    plugins.activate(())
    assert command("report", tmp_path / "run")[0] == 0
    assert "--plugin" in command("export", tmp_path / "run", "-o", tmp_path / "model", "--variant", "cae mine")[2]
    assert "--plugin" in command("test", tmp_path / "run", "--corrupt")[2]
    assert not (tmp_path / "ran").exists()


def test_two_versions_of_a_method_are_neither_compared_nor_loaded_as_one(run, tmp_path):
    earlier = shutil.copytree(tmp_path / "run", tmp_path / "earlier")
    assert len(study.compare([tmp_path / "run", earlier]).ranks()) == 3
    run("1.0 *", "2.0 *", redo=["mine"])
    with pytest.raises(study.InputError, match=r"different versions of the output 'mine'.*--redo mine"):
        study.compare([tmp_path / "run", earlier])
    with pytest.raises(study.InputError, match="has changed since the study ran"):
        study.load_network(earlier, "cae mine", plugin=tmp_path / "mine.py")
    assert not study.load_network(earlier, "cae mine", plugin=earlier / "plugins/mine.py").training
