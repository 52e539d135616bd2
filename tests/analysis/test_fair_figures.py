"""Figures that are compared cover the same things, none is dropped, and no choice is arbitrary."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, log_expit
from sklearn.metrics import roc_auc_score

import analysis
from analysis.comparison.comparison import Comparison
from analysis.comparison.subgroups import is_neglected
from analysis.imported.table import from_table
from analysis.metrics.selective import choose_confidence
from analysis.predictions import ClassPrediction, Scored
from analysis.records import Trial, best_trial
from analysis.report.latex import to_latex


def two_classes(ill, odds, **columns):
    return pd.DataFrame({"y": 1 * ill, "p_1": expit(odds), "p_0": expit(-odds)} | columns)


def findings(y, probability, start=0, **columns):
    rows, width = y.shape
    about = {name: np.repeat(np.broadcast_to(values, rows), width) for name, values in columns.items()}
    keys = {"id": np.repeat(start + np.arange(rows), width), "target": [f"f{n:02}" for n in range(width)] * rows}
    return pd.DataFrame(keys | {"y": y.ravel(), "probability": probability.ravel()} | about)


def table_in(folder, name):
    return pd.read_csv(folder / f"tables/{name}.csv", keep_default_na=False)


def an_easy_and_a_missed_finding(rows, missed):
    y = np.c_[np.arange(rows) % 2, np.arange(rows) < missed].astype(float)
    return y, np.c_[0.1 + 0.8 * y[:, 0], np.full(rows, 0.1)]


@pytest.mark.parametrize(("missed", "sensitivity"), [(3, 0.5), (0, 1.0)])
def test_subgroups_average_the_same_findings(tmp_path, missed, sensitivity):
    young, old = an_easy_and_a_missed_finding(100, missed), an_easy_and_a_missed_finding(100, 20)
    y, p = (np.c_[(both := np.r_[one, other]), both[:, 0]] for one, other in zip(young, old, strict=True))
    analysis.evaluate(findings(y, p, age=np.repeat(["young", "old"], 100))).report(tmp_path)
    scores = table_in(tmp_path, "subgroup-scores").query("metric == 'sensitivity'")["value"].astype(float)
    assert list(scores) == pytest.approx([(1 + 2 * sensitivity) / 3] * 2)
    assert ("leave out f01" in (tmp_path / "tables/winner-subgroups.md").read_text()) == (not missed)
    assert len(table_in(tmp_path, "winner-subgroup-classes")) == 6


def test_a_site_that_misses_a_rare_finding_does_not_gain_by_it_and_healthy_controls_have_a_specificity(tmp_path):
    y, p = an_easy_and_a_missed_finding(100, 20)
    sets = {"test": (y, np.c_[p[:, 0], 0.1 + 0.8 * y[:, 1]]), "b": an_easy_and_a_missed_finding(100, 4)}
    sets["controls"] = np.zeros((100, 2)), np.full((100, 2), 0.1)
    table = pd.concat([findings(*own, 1000 * n, split=name) for n, (name, own) in enumerate(sets.items())])
    found = analysis.evaluate(table)
    scores = found.scores().set_index(["metric", "split"])["value"]
    assert list(scores["sensitivity"]) == pytest.approx([1, 0.5, np.nan], nan_ok=True)
    assert scores["specificity", "controls"] == 1
    assert "At controls, model's Specificity is 1.00" in found.report(tmp_path).read_text().replace("\\u0027", "'")
    assert list(table_in(tmp_path, "cohort")["Split"]) == ["Test", "External: b", "External: controls"]
    assert table_in(tmp_path, "winner-external-classes").query("Set == 'b'")["Sensitivity"].iloc[1].startswith("0.000")


def test_a_subgroup_without_a_class_has_no_balanced_accuracy(tmp_path):
    ill, sex = np.arange(100) < 30, np.repeat(["F", "M"], 50)
    analysis.evaluate(two_classes(ill, 2.0 * ill - 1, sex=sex)).report(tmp_path)
    assert list(table_in(tmp_path, "winner-subgroups")["Balanced accuracy"].str[:5]) == ["1.000", ""]


def test_no_variant_level_or_finding_is_dropped(tmp_path):
    rng = np.random.default_rng(0)
    y, towns = rng.normal(size=270), [f"{a}{b}ton" for a in "abcdefghi" for b in "klmno"] * 6
    tables = [
        pd.DataFrame({"variant": f"v{n}", "y": y, "mean": 0.1 * n * y, "std": 1, "town": towns}) for n in range(8)
    ]
    assert analysis.evaluate(tables[0], subgroups="town").subgroups().query("by == 'town'")["level"].nunique() == 45
    analysis.evaluate(pd.concat(tables)).report(tmp_path)
    assert len(table_in(tmp_path, "intervals").columns) == 1 + 8
    many = findings(1.0 * (rng.random((40, 45)) < 0.5), rng.random((40, 45)))
    assert "roc_auc[f44]" in analysis.evaluate(many).summary()


def test_each_fold_of_a_cross_test_ranks_its_own_rows():
    rng, ill = np.random.default_rng(0), np.arange(100) < 30
    odds = [sharpness * (2 * ill - 2 + rng.normal(size=100)) for sharpness in (0.3, 1, 4)]
    table = pd.concat([two_classes(ill, own, fold=n, id=100 * n + np.arange(100)) for n, own in enumerate(odds)])
    summary = analysis.evaluate(table).summary()
    assert summary["roc_auc"][0] == pytest.approx(np.mean([roc_auc_score(ill, own) for own in odds]))
    assert summary["aurc"][0] == pytest.approx(np.mean([analysis.aurc((own > 0) != ill, abs(own)) for own in odds]))


def test_a_cross_test_publishes_each_folds_own_choice(tmp_path):
    errors = {("a", 0): (1, 5), ("b", 0): (2, 3), ("a", 1): (2, 4), ("b", 1): (1.5, 6)}  # on validation, and on test
    parts = [
        pd.DataFrame(
            {"id": 100 * fold + 50 * n + np.arange(50), "y": np.arange(50.0), "std": 1, "split": split}
        ).assign(mean=np.arange(50) + own[n], variant=variant, fold=fold)
        for (variant, fold), own in errors.items()
        for n, split in enumerate(("validation", "test"))
    ]
    found = analysis.evaluate(pd.concat(parts), objective="mae")
    found.report(tmp_path)
    assert "That nested test MAE is 5.50" in str(found.verdict())
    assert table_in(tmp_path, "results").loc[0, ["Verdict", "MAE"]].tolist() == ["final", 5.5]


@pytest.mark.parametrize("order", [["unsure", "sure"], ["sure", "unsure"]])
def test_a_tie_goes_to_the_lower_nll(order):
    ill, sizes = np.arange(40) % 2, {"sure": 4, "unsure": 1}
    parts = [
        two_classes(ill, sizes[variant] * (2.0 * ill - 1), variant=variant, split=split, id=40 * n + np.arange(40))
        for variant in order
        for n, split in enumerate(("validation", "test"))
    ]
    verdict = analysis.evaluate(pd.concat(parts)).verdict()
    assert verdict.winner == "sure"
    assert "tied on validation AURC, and won by its NLL" in str(verdict)
    trials = [
        Trial(number=n, settings={}, params={}, distributions={}, state="complete", value=0, nll=1 / sizes[name])
        for n, name in enumerate(order)
    ]
    assert best_trial(trials, 1).number == order.index("sure")


def test_softmax_response_is_left_only_on_clear_evidence():
    def validation(rng, rows, blur):
        odds = rng.normal(1.5, 1.5, rows)
        single = ClassPrediction.single(log_expit(np.c_[-odds, odds]))
        blurred = {name: abs(odds) + rng.normal(0, own, rows) for name, own in (("sr", blur), ("std", 0.5))}
        prediction = replace(single, confidence_sr=blurred["sr"], confidence_std=blurred["std"])
        return [Scored(1 * (rng.random(rows) < expit(odds)), prediction)]

    rng = np.random.default_rng(0)
    assert np.mean([choose_confidence(validation(rng, 63, 0.5)) != "sr" for _ in range(100)]) <= 0.05
    assert choose_confidence(validation(rng, 1000, 5)) == "std"
    assert [choose_confidence(validation(rng, 63, 0.5), wanted) for wanted in ("std", "entropy")] == ["std", "sr"]


@pytest.mark.parametrize(("shift", "least", "most"), [(0.44, 0.8, 1), (0, 0, 0.1)])
def test_a_site_that_loses_fifteen_points_of_sensitivity_is_flagged(shift, least, most):
    rng, ill, flagged = np.random.default_rng(0), np.arange(400) < 200, []
    for _ in range(40):
        shared, lucks = rng.normal(size=(2, 400)), rng.normal(0, 0.1, 3)
        parts = [
            two_classes(ill, ill * (2.19 - n * shift) + shared[n] - 1.42 + luck, split=split, fold=fold).assign(
                id=400 * n + np.arange(400)
            )
            for fold, luck in enumerate(lucks)
            for n, split in enumerate(("test", "b"))
        ]
        flagged.append(bool(Comparison(from_table(pd.concat(parts), name="")).shift._clearly_worse["b"]))
    assert least <= np.mean(flagged) <= most


def test_a_subgroup_of_few_patients_is_not_called_neglected():
    table = pd.DataFrame({"rows": 50, "groups": [5, 50], "share_of_confident": 0, "share_of_all": 0.1})
    assert list(is_neglected(table)) == [False, True]


def test_tiny_probabilities_keep_their_order_and_a_lone_one_is_of_two_classes():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=200)
    p = np.where(np.arange(200) < 9, 0, expit(-45 + 5 * y + 4 * rng.normal(size=200)))
    lone = pd.DataFrame({"y": y, "probability": p})
    for table in (lone, lone.assign(target="rare")):
        assert analysis.evaluate(table).summary()["roc_auc"][0] == pytest.approx(roc_auc_score(y, p))
    assert "accuracy" in analysis.evaluate(lone).summary()


def test_signs_that_pdflatex_lacks_become_commands():
    assert to_latex("\u2265 \u2264 \u2260 \u03bb \u03bcm\u00b3 \u22121", ["a"], [["b"]], [], 1).isascii()
