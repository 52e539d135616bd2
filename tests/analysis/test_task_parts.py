"""A task that has only its scoring."""

from dataclasses import replace

import numpy as np
import pytest

from analysis.distributions.gaussian import GaussianPrediction
from analysis.evaluation import Evaluation
from analysis.tasks import Regression
from analysis.tasks.base import Task
from search_spaces.common.errors import InputError
from tests.support.simulated import simulate


class ScoresAlone(Task):
    prediction_type, baseline_label, default_objective = GaussianPrediction, "Training mean", "mae"
    calibration_scores, usual_noise = ("nll",), Regression.usual_noise

    @property
    def metrics(self):
        return {name: Regression(self.names).metrics[name] for name in ("mae", "nll")}

    @property
    def subgroup_metrics(self):
        return {"error": self.metrics["mae"]}

    def baseline(self, training, rows):
        return Regression(self.names).baseline(training, rows)

    def target_levels(self, y):
        return {}


def test_it_gets_a_verdict_and_a_report_and_names_what_it_lacks(tmp_path):
    experiment = simulate({"poor": 2, "good": 1}, np.random.default_rng(0))
    experiment = replace(experiment, task=ScoresAlone(["age"]), objective="mae")
    results = Evaluation(experiment)
    assert results.verdict().winner == "good"
    assert "MAE" in results.report(tmp_path).read_text()
    with pytest.raises(InputError, match="has no guarantees"):
        _ = experiment.task.guarantees
