"""A released run resumes only while its stages and searches keep their keys. Never edit the pinned ones."""

import json

import torch

from tests.support.inline import pretend, run_inline
from tests.support.samples import CHECKOUT, small_spec, write_data
from trainables.models import backbones, weights

PINNED = CHECKOUT / "tests/fixtures/format-1/keys.json"
PLUGIN = """import study

@study.register("ensemble", "same")
class Same(study.Ensemble):
    settings = {"copies": study.Setting(int, 2)}

    def members(self, problem):
        yield problem.varied.flat().repeat(self.values["copies"], 1)
"""


def keys_of_every_kind_of_stage(folder):
    zeros = {
        name: torch.zeros_like(each) for name, each in backbones.build("mlp", (1, 16, 16)).body.state_dict().items()
    }
    weights.save(zeros, folder / "w.safetensors")
    (folder / "plugin.py").write_text(PLUGIN)
    grids = [
        {"backbone": "mlp", "transfer": ["none", "finetune", "frozen"], "ensemble": ["sgld", "same"], "layers": 1},
        {"backbone": "mlp", "pretraining": ["dml", "cae"], "output": ["gaussian", "mc_dropout", "svgp", "ppgp"]},
        {"backbone": "mlp", "ensemble": ["sgd", "bootstrap", "dropout", "laplace", "deep"], "layers": [1, "all"]},
    ]
    found = {}
    for task, augment in (("regression", {}), ("box", {"flip": True, "rotate": 10}), ("classification", {})):
        data = write_data(folder / task, task, rows=60) | {"augment": augment, "group": "patient", "inputs": "sex"}
        if task == "classification":  # which had no svgp then
            grids[1]["output"].remove("svgp")
        files = {"weights": {"mlp": str(folder / "w.safetensors")}, "plugins": str(folder / "plugin.py")}
        spec = small_spec(
            data, variants=grids, search={"deep": {"samples": 2}}, protocol={"folds": 2}, recipe="classic", **files
        )
        run_inline(spec, run := folder / task / "run", pretend)
        found[task] = {kind: sorted(path.name for path in (run / kind).iterdir()) for kind in ("stages", "trials")}
    return found


def test_every_kind_of_stage_and_search_has_the_key_that_it_was_released_with(tmp_path):
    assert keys_of_every_kind_of_stage(tmp_path) == json.loads(PINNED.read_text())
