import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import analysis
from analysis.comparison.comparison import Comparison
from analysis.long_table import to_table
from tests.support.simulated import simulate

PROBABILITIES = pd.DataFrame(
    {"y": ["cat", "dog", "dog", "cat"], "p_cat": [0.9, 0.2, 0.6, 0.7], "p_dog": [0.1, 0.8, 0.4, 0.3]}
)


@pytest.fixture
def table():
    return to_table(simulate({"a": 1, "b": 2}, np.random.default_rng(0), folds=2, rows=30))


def test_a_shuffled_table_gives_the_scores_that_it_came_from():
    experiment = simulate({"a": 1, "b": 2}, np.random.default_rng(0))
    again = analysis.evaluate(to_table(experiment).sample(frac=1, random_state=0)).summary().sort_values("variant")
    columns = ["rmse", "rmse_sd", "qp20", "nll", "crps", "coverage90"]
    assert again[columns].to_numpy() == pytest.approx(Comparison(experiment).summary[columns].to_numpy())


def test_class_probabilities_or_bare_confidences():
    row = analysis.evaluate(PROBABILITIES).summary().iloc[0]
    assert row[["accuracy", "aurc", "nll"]].tolist() == pytest.approx(
        [0.75, 1 / 16, -np.log([0.9, 0.8, 0.4, 0.7]).mean()]
    )
    bare = PROBABILITIES[["y"]].assign(predicted=["cat", "dog", "cat", "cat"], confidence=[4, 3, 1, 2])
    summary = analysis.evaluate(bare).summary()
    assert summary["aurc"][0] == pytest.approx(1 / 16)
    assert "nll" not in summary


def test_without_validation_rows_no_winner_is_named(table):
    assert analysis.evaluate(table[table["split"] == "test"]).verdict().winner is None


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda t: t.drop(columns="std"), "columns y, mean and std"),
        (lambda t: t.assign(std=0.0), "above 0"),
        (lambda t: t.assign(mean=t["mean"].where(t.index != 3)), "row 3: 'mean' is not a number"),
        (lambda t: t.assign(id=t["id"].replace("case-9", "Total")), "row of totals"),
        (lambda t: t.drop(index=0), "same test rows"),
        (lambda t: t.drop(columns="variant"), "comes twice"),
        (lambda t: t.assign(split="holdout"), "validation, test or ood"),
        (lambda t: PROBABILITIES.assign(p_dog=3.0), "sum to 1"),
        (lambda t: PROBABILITIES.assign(y="cow"), "none of the classes"),
    ],
)
def test_a_bad_table_gets_its_cause(table, spoil, message):
    with pytest.raises(ValueError, match=message):
        analysis.evaluate(spoil(table))


def test_the_command_reads_a_european_file_and_imports_neither_torch_nor_ray(table, tmp_path):
    table.rename(columns=str.upper).to_csv(tmp_path / "theirs.csv", sep=";", decimal=",", index=False)
    script = (
        "import atexit, sys; atexit.register(lambda: print({'torch', 'ray'} & set(sys.modules))); import study.__main__"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, "evaluate", "theirs.csv"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr, done.stdout.split()[-1]) == (0, "", "set()")
    written = pd.read_csv(tmp_path / "theirs-report/tables/summary.csv")
    assert written["crps"].to_numpy() == pytest.approx(analysis.evaluate(table).summary()["crps"])


def test_names_stay_text_in_every_table(table, tmp_path):
    table["variant"] = table["variant"].map({"a": "=1+1", "b": "<script>a_b%|"})
    analysis.evaluate(table).report(tmp_path)
    read = {
        name: (tmp_path / "tables" / name).read_text()
        for name in ("summary.csv", "results.csv", "results.md", "results.tex")
    }
    assert "\n'=1+1," in read["summary.csv"]
    assert "\n'=1+1," in read["results.csv"]
    assert r"| \<script\>a_b%\| |" in read["results.md"]
    assert r"\textless{}script\textgreater{}a\_b\%\textbar{} &" in read["results.tex"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda t: t.rename(columns={"split": "subset"}), "Give a column 'split'"),
        (lambda t: t[(t["id"] != "other-case-3") | (t["variant"] == "a")], "other validation ids"),
        (lambda t: t.assign(id=t["id"].str.removeprefix("other-")), "id is in the test set too"),
        (lambda t: pd.concat([PROBABILITIES.assign(split=s) for s in ("val", "test")]), "test rows too"),
        (lambda t: PROBABILITIES.assign(predicted=PROBABILITIES["y"]), "row 2: 'predicted' is not the likeliest"),
        (lambda t: t.assign(Mean=1.0), "two columns are called 'mean'"),
    ],
)
def test_a_table_that_would_give_a_false_figure_is_refused(table, spoil, message):
    with pytest.raises(ValueError, match=message):
        analysis.evaluate(spoil(table))


def test_column_names_match_in_any_letter_case(table):
    pd.testing.assert_frame_equal(*(analysis.evaluate(t).summary() for t in (table, table.rename(columns=str.title))))


def test_the_tools_own_answer_wins_a_tie_of_rounded_probabilities():
    tied = PROBABILITIES.assign(p_cat=0.5, p_dog=0.5, predicted=PROBABILITIES["y"])
    assert analysis.evaluate(tied).summary()["accuracy"][0] == 1


def test_a_boxs_corners_are_known_by_their_names_in_any_order():
    box = {"target": ["xmin", "ymin", "xmax", "ymax"], "y": [0.1, 0.5, 0.3, 0.9], "mean": [0.1, 0.5, 0.2, 0.9]}
    rows = pd.DataFrame(box).assign(std=0.1).sort_values("target")
    assert analysis.evaluate(rows, task="box").summary()["iou"][0] == pytest.approx(0.5)
    assert analysis.evaluate(rows.sort_index().assign(target=list("wnes")), task="box").summary()["iou"][0] > 0.49
    for names, message in (("ensw", "is not clear"), ("wnes", "inside out")):
        with pytest.raises(ValueError, match=message):
            analysis.evaluate(rows.sort_index()[::-1].assign(target=list(names)), task="box")


def test_words_in_a_numeric_subgroup_keep_their_name():
    ages = [*map(str, range(20, 80)), *[">89"] * 6, *[""] * 5]
    table = pd.DataFrame({"age": ages, "y": np.arange(71), "mean": 30.0, "std": 9.0})
    levels = analysis.evaluate(table).subgroups().query("by == 'age'").set_index("level")["rows"]
    assert (levels[">89"], levels["(blank)"], levels.sum()) == (6, 5, 71)
