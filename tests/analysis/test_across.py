"""Ranks across data sets, and the winner at half the budget."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import analysis
from analysis.across.ranks import AcrossSets
from analysis.across.report import write_across
from analysis.comparison.budget import SearchCurve, half_budget_sentence
from analysis.comparison.comparison import Comparison
from analysis.records import Trial


def comparison(errors, seed=0):
    """Each variant is off by its number."""
    y = np.random.default_rng(seed).normal(size=40)
    about = {"id": range(40), "split": ["validation", "test"] * 20, "y": y, "std": 1 + y**2}
    table = pd.concat(pd.DataFrame(about | {"variant": name, "mean": y + off}) for name, off in errors.items())
    return analysis.evaluate(table.reset_index(drop=True), objective="rmse")._comparison


def across(*runs):
    named = {f"set {number}": comparison(errors, number) for number, errors in enumerate(runs)}
    return AcrossSets(named, {name: name for name in named})


def test_only_variants_that_every_run_has_are_ranked_and_ties_share_a_rank():
    sets = across({"a": 1, "b": 2, "c": 2, "d": 0.1}, {"a": 3, "b": 1, "c": 2})
    expected = pd.DataFrame(
        [["b", 2.5, 1, 1.75], ["a", 1, 3, 2], ["c", 2.5, 2, 2.25], ["d", np.nan, np.nan, np.nan]],
        columns=["variant", "set 0", "set 1", "mean_rank"],
    )
    pd.testing.assert_frame_equal(sets.ranks, expected, check_dtype=False)
    assert sets.friedman is None
    assert "set 1 lacks a finished d" in sets.sentences()[-1]


def test_friedmans_test_is_of_the_scores_and_needs_distinct_data():
    errors = np.random.default_rng(0).uniform(0, 1.5, (6, 3)) + np.array([0, 1, 2])
    sets = across(*(dict(zip("abc", row, strict=True)) for row in errors))
    assert (sets.friedman.statistic, sets.friedman.p) == pytest.approx(tuple(stats.friedmanchisquare(*errors.T)))
    assert sets.friedman.critical_difference == pytest.approx(2.343 * np.sqrt(12 / 36), rel=1e-3)  # Demsar's table 5
    assert "So far behind the best: c." in sets.sentences()[1]
    assert replace(sets, data=dict.fromkeys(sets.runs, "same")).friedman is None


def test_names_stay_text_in_the_page_and_the_figure(tmp_path):
    names = {"<script>x</script>": 1, "$\\bad{$": 2, "_hidden": 3, "=1+1": 4}
    page = write_across(across(names, names), tmp_path).read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert "'=1+1" in (tmp_path / "tables/ranks.csv").read_text()
    (tmp_path / "report.html").write_text("my own page")
    with pytest.raises(ValueError, match=r"report\.html"):
        write_across(across(names, names), tmp_path)


def trials(*values):
    states = ["complete" if value > 0 else "pruned" for value in values]
    return [
        Trial(number=number, settings={}, params={}, distributions={}, state=state, value=abs(value), seconds=2)
        for number, (value, state) in enumerate(zip(values, states, strict=True))
    ]


@pytest.mark.parametrize(("early", "words"), [(1.4, "would still be a."), (1.6, "would be b, and not a.")])
def test_the_winner_at_half_the_budget(early, words):
    experiment = comparison({"a": 1, "b": 1.5}).experiment
    searches = trials(3, early, -0.1, 1), trials(1.5, 2, 2, 2)
    variants = [replace(own, trials=search) for own, search in zip(experiment.variants, searches, strict=True)]
    assert half_budget_sentence(Comparison(replace(experiment, variants=variants)).resampled).count(words) == 1
    curve = SearchCurve.of(variants[0], 1)
    assert (list(curve.best), list(curve.seconds)) == ([3, early, early, 1], [2, 4, 6, 8])
