import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from analysis import aurc
from analysis.comparison.comparison import Comparison
from analysis.comparison.intervals import BootstrapScores
from analysis.comparison.subgroups import confident_weights
from analysis.comparison.verdict import decide
from analysis.imported.table import from_table
from tests.support.simulated import simulate, simulate_study


@pytest.mark.parametrize(
    ("variants", "folds", "fit_noise", "group_size"),
    [(2, 2, 0.2, 1), (2, 5, 0.05, 1), (2, 3, 0.0, 4), (4, 3, 0.1, 1)],
)
def test_equal_methods_are_called_different_at_no_more_than_the_stated_rate(variants, folds, fit_noise, group_size):
    rng, equal, draws = np.random.default_rng(0), dict.fromkeys("abcd"[:variants], 1.0), 300
    verdicts = (Comparison(simulate(equal, rng, folds, 80, fit_noise, group_size)).verdict for _ in range(draws))
    alarms = sum(len(verdict.ties) < variants - 1 for verdict in verdicts)
    assert alarms / draws <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / draws)


@pytest.mark.parametrize("noise", [{"luck": [0.05, 0.01, 0.01] * 2}, {"luck": 0.05, "families": 3}])
def test_uneven_fits_and_families_are_not_called_different(noise):
    rng = np.random.default_rng(0)
    experiments = (simulate_study(rng, [1] * 6, 5, rows=200, **noise) for _ in range(200))
    assert sum(len(decide(each, BootstrapScores(each)).ties) < 5 for each in experiments) <= 14


def test_a_variant_that_is_a_tenth_worse_is_found_among_six():
    rng = np.random.default_rng(0)
    experiments = (simulate_study(rng, [1] * 5 + [1.1], 5) for _ in range(40))
    assert sum(decide(each, BootstrapScores(each)).standing["5"] == "worse" for each in experiments) >= 34


def test_a_tie_states_what_the_data_allow_and_names_a_winner_that_is_worse_calibrated():
    experiment = replace(
        simulate({"a": 1, "b": 1}, np.random.default_rng(1), 5, validation_errors={"a": 1, "b": 2}), objective="rmse"
    )
    for fold, own in experiment.variants[0].folds.items():
        other = experiment.variants[1].folds[fold]
        said = other["test"].prediction
        jittered = replace(said, mean=said.mean + (said.mean - other["test"].cases.y) * 0.05 * (fold - 2))
        own["test"] = replace(other["test"], prediction=jittered.softened([0.3]))
    verdict = Comparison(experiment).verdict
    assert float(re.search("better by (.*?) years", str(verdict))[1]) == pytest.approx(
        -verdict.differences["b"].low, abs=0.01
    )
    assert "a is clearly worse calibrated than b" in str(verdict)


def test_a_planted_difference_is_found():
    rng = np.random.default_rng(1)
    verdicts = [Comparison(simulate({"poor": 1.4, "good": 1.0}, rng, folds=5, rows=400)).verdict for _ in range(30)]
    assert sum(each.winner == "good" and each.standing["poor"] == "worse" for each in verdicts) >= 27


def test_validation_chooses_the_winner_even_if_test_disagrees():
    experiment = simulate({"a": 3, "b": 1}, np.random.default_rng(0), 5, validation_errors={"a": 1, "b": 3})
    verdict = Comparison(experiment).verdict
    assert (verdict.winner, verdict.standing) == ("a", {"b": "better"})


def test_the_searched_fold_counts_only_when_it_is_alone():
    experiment = replace(simulate({"a": 1}, np.random.default_rng(0), fit_noise=0.5), searched_folds=[0])
    scores = [experiment.task.metrics["crps"](each) for each in experiment.variants[0].scored("validation").values()]
    assert experiment.validation_score(experiment.variants[0]) == pytest.approx(np.mean(scores[1:]))


def test_copies_of_a_fold_do_not_narrow_the_interval():
    one = simulate({"a": 1, "b": 1}, np.random.default_rng(0), folds=1)
    five = replace(
        one, variants=[replace(entry, folds=dict.fromkeys(range(5), entry.folds[0])) for entry in one.variants]
    )
    assert vars(Comparison(five).verdict.score) == pytest.approx(vars(Comparison(one).verdict.score))
    assert "fits differ, not that the methods do" in str(Comparison(one).verdict)


def test_an_unfinished_variant_cannot_win():
    experiment = simulate({"a": 1, "b": 3}, np.random.default_rng(0))
    partial = replace(experiment.variants[0], folds={0: experiment.variants[0].folds[0]}, state="fitting")
    assert Comparison(replace(experiment, variants=[partial, experiment.variants[1]])).verdict.winner == "b"


def test_an_axis_is_judged_by_pairs_that_differ_in_it_alone():
    errors = {
        f"resnet18/{transfer}/none/{output}/none/none": 1 if transfer == "finetune" else 2
        for transfer in ("none", "finetune")
        for output in ("linear", "ppgp")
    }
    analysis = Comparison(simulate(errors, np.random.default_rng(0), folds=5, rows=300))
    effects = analysis.effects.query("metric == 'rmse'").set_index("value")
    by_transfer = analysis.summary.groupby("transfer")["rmse"].mean()
    assert effects.loc["finetune", "change"] == pytest.approx(by_transfer["finetune"] - by_transfer["none"])
    assert effects["finding"].to_dict() == {"finetune": "helps", "ppgp": "undecided"}
    assert effects.loc["finetune", ["pairs", "pairs_better"]].tolist() == [2, 2]


def test_fine_tuning_is_set_against_a_frozen_backbone_too():
    errors = {f"resnet18/{transfer}/none/linear/none/none": 1 for transfer in ("frozen", "finetune", "none")}
    effects = Comparison(simulate(errors, np.random.default_rng(0))).effects
    assert set(zip(effects["value"], effects["against"], strict=True)) == {
        ("frozen", "none"),
        ("finetune", "none"),
        ("finetune", "frozen"),
    }


def test_a_range_that_is_missing_from_the_confident_cases_is_named():
    experiment = simulate({"a": 1}, np.random.default_rng(0), folds=1, rows=1000)
    part = experiment.variants[0].folds[0]["test"]
    part.prediction.std[part.cases.y < 45] += 10
    analysis = Comparison(experiment)
    young = analysis.subgroups.iloc[0]
    rows = part.cases.y < float(young["level"].split()[-1])
    assert young["rows"] == rows.sum()
    assert young["bias"] == pytest.approx((part.prediction.mean - part.cases.y)[rows].mean())
    assert young["share_of_confident"] == 0
    (caution,) = analysis.cautions
    assert f"'true age, years: {young['level']}'" in caution
    assert "They are 10% of the test set, but 0% of its most confident fifth." in caution


def test_tied_cases_share_the_confident_places():
    assert confident_weights(np.array([9, 5, 5, 5, 5, 1, 1, 1, 1, 1.0])) == pytest.approx([1, *[0.25] * 4, *[0] * 5])


def classified(margins):
    table = pd.DataFrame({"y": "a", "predicted": np.where(margins > 0, "a", "b"), "confidence": np.abs(margins)})
    return Comparison(from_table(table, name="simulated"))


@pytest.mark.parametrize("metric", ["accuracy", "aurc"])
def test_a_classifiers_interval_keeps_its_level_with_few_mistakes(metric):
    rng = np.random.default_rng(0)
    margins = rng.normal(2, 1, 10**6)
    truth = np.mean(margins > 0) if metric == "accuracy" else aurc(margins <= 0, np.abs(margins))
    found = [classified(rng.normal(2, 1, 120)).resampled.own("model", metric) for _ in range(60)]
    assert sum(each.low <= truth <= each.high for each in found) >= 56


def test_no_mistake_is_not_certainty():
    analysis = classified(np.arange(1.0, 31))
    assert analysis.resampled.own("model", "accuracy").low == pytest.approx(0.025 ** (1 / 30))
    assert "They are rough" in str(analysis.verdict)
