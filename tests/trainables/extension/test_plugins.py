"""Plug-ins: what a plan refuses, the names that they may take, and the hooks of an output."""

import runpy

import numpy as np
import pytest
import torch

import analysis
import study
from search_spaces.loading import load_spec
from study.planning.plan import make_plan
from tests.support.inline import run_inline
from tests.support.samples import small_spec, write_data
from trainables.extension import plugins, registry

OUTPUT = """
import study, torch

@study.register("output", "{name}")
class Mine(study.Output):
    tasks = ("regression", "classification")
    learns_noise = {learns_noise}

    def __init__(self, features, task, settings, rows):
        super().__init__(features, task, settings, rows)
        self.dense, self.classifies = torch.nn.Linear(features, task.width), task.name == "classification"

    def forward(self, latent):
        out = self.dense(latent)
        return {returned}

    def loss(self, latent, targets):
        out = self.dense(latent)
        return torch.nn.functional.cross_entropy(out, targets) if self.classifies else (out - targets).square().mean()
"""
CONFIDENCE = "\n    def confidence(self, latent):\n        return {}\n"


@pytest.fixture(autouse=True)
def _no_plugin_stays():
    yield
    plugins.activate(())
    registry.forget("imported")


def spec_with(folder, task, name="mine", learns_noise=False, returned="out", more="", **blocks):
    (folder / "mine.py").write_text(OUTPUT.format(name=name, learns_noise=learns_noise, returned=returned) + more)
    blocks = {"plugins": [str(folder / "mine.py")], "variants": {"output": name}} | blocks
    return small_spec(write_data(folder, task), **blocks)


@pytest.mark.parametrize(
    ("task", "mistake", "message"),
    [
        ("classification", {"learns_noise": True}, "has learns_noise, which classification has no use for"),
        ("regression", {"learns_noise": True}, "must return a study.Gaussian"),
        ("regression", {"returned": "study.StudentT(out, out.exp(), 3)"}, "Set learns_noise = True"),
        ("regression", {"returned": "(out, out)"}, "returns a tuple"),
        ("regression", {"returned": "out[:, 0]"}, "must return .rows, task.width"),
        ("regression", {"learns_noise": True, "returned": "study.Quantiles((.1, .9), out)"}, "task.width, levels"),
        ("regression", {"learns_noise": True, "returned": "study.Quantiles((10, 90), out)"}, "rise within 0 to 1"),
        ("regression", {"more": CONFIDENCE.format("latent[:, 0]")}, "regression cannot rank"),
        ("classification", {"more": CONFIDENCE.format("latent")}, "one number for each row"),
    ],
)
def test_a_plan_refuses_an_output_with_which_every_trial_would_fail(tmp_path, task, mistake, message):
    with pytest.raises(study.InputError, match=f"variants.output: 'mine' .*{message}"):
        make_plan(load_spec(spec_with(tmp_path, task, **mistake)))


def test_a_file_may_be_imported_before_and_after_its_spec_is_loaded(tmp_path):
    spec = spec_with(tmp_path, "regression")
    for _ in range(2):
        runpy.run_path(str(tmp_path / "mine.py"), run_name="imported")
        plan = make_plan(load_spec(spec))
        assert [type(own).__name__ for own in plan.plugins] == ["Plugin"]
    plugins.activate(())
    assert registry.methods("output")["mine"].__module__ == "imported"


def test_a_plugin_may_be_called_evidential_and_is_then_not_cited_as_the_built_in_one(tmp_path):
    run_inline(spec_with(tmp_path, "regression", name="evidential"), tmp_path / "run")
    results = study.load(tmp_path / "run")
    results.report()
    assert "t_scale" not in results.predictions()
    assert "Amini" not in (tmp_path / "run/methods.md").read_text()
    with pytest.raises(study.InputError, match="not built in"):
        study.test(tmp_path / "run", corrupt=True)
    assert registry.is_built_in(registry.methods("output")["evidential"])
    with pytest.raises(study.InputError, match="'ppgp' exists already"):
        make_plan(load_spec(spec_with(tmp_path / "run", "regression", name="ppgp")))


def test_a_classifiers_own_confidence_ranks_its_cases_everywhere(tmp_path):
    """It is the reverse of the usual one, so no other function could stand in for it unseen."""
    more, both = CONFIDENCE.format("-self.dense(latent).softmax(-1).amax(-1)"), {"output": ["mine", "linear"]}
    protocol = {"folds": 2, "blend": True}
    run_inline(spec_with(tmp_path, "classification", more=more, variants=both, protocol=protocol), tmp_path / "run")
    results = study.load(tmp_path / "run")
    summary, table = results.summary(), results.predictions()
    assert summary["confidence"][0] == "own"
    assert "own" not in set(summary["confidence"][1:])
    folds = [rows for _, rows in table[table["variant"] == summary["variant"][0]].groupby(["split", "fold"])]
    aurcs = [analysis.aurc(rows["y"] != rows["predicted"], rows["confidence_own"]) for rows in folds]
    assert summary["aurc"][0] == pytest.approx(np.mean(aurcs[:2]))
    assert summary["aurc"][0] > summary["aurc_sr"][0]
    assert results.trials()["value"][0] == pytest.approx(aurcs[2])
    study.export(results, tmp_path / "model", variant="mine", fold=0, level=0.5, coverage="overall")
    answers = study.load_predictor(tmp_path / "model").predict(tmp_path / "images")
    np.testing.assert_allclose(answers["confidence"], -answers["probability"], rtol=1e-5)


def test_an_ensemble_with_no_rate_gets_no_advice_about_one(tmp_path):
    source = """
import study
@study.register("ensemble", "same")
class Same(study.Ensemble):
    factor = 1.0
    def members(self, problem):
        yield self.factor * problem.varied.flat().repeat(2, 1)
@study.register("ensemble", "broken")
class Broken(Same):
    factor = float("nan")
"""
    (tmp_path / "mine.py").write_text(source)
    blocks = {"plugins": [str(tmp_path / "mine.py")], "variants": {"ensemble": ["same", "broken"]}}
    run_inline(small_spec(write_data(tmp_path), **blocks), tmp_path / "run")
    comparison = study.load(tmp_path / "run")._comparison
    assert [comparison.notes_of(result)[-1] for result in comparison.experiment.variants[1:]] == [
        "the members barely differ, so this is nearly a single network",
        "every trial failed: the predictions are not finite",
    ]


def test_rows_can_be_taken_by_a_tensor_or_a_list(tmp_path):
    from tests.support.bench import Bench

    rows = Bench(tmp_path, "regression").context({}).split("train")
    for positions in (torch.tensor([3, 1]), [3, 1], torch.tensor([3, 1], dtype=torch.int32)):
        assert torch.equal(rows.take(positions)[0], rows.take(np.array([3, 1]))[0])
