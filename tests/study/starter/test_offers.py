"""What `init` takes from a table besides the target."""

import numpy as np
import pandas as pd
import pytest

from search_spaces.loading import load_spec
from study.starter.pilot import Pilot
from tests.support.samples import write_data

ROWS = 60
NUMBERS, SEXES, AGES = np.linspace(40, 300, ROWS).round(1), ["F", "M"] * (ROWS // 2), 20 + np.arange(ROWS) % 50
PIXELS = np.linspace(0.1, 0.2, ROWS)


@pytest.fixture
def init(tmp_path, command):
    """Returns the spec's data block for a table with these columns, and what was printed."""
    labels, path = write_data(tmp_path, rows=ROWS)["labels"], tmp_path / "s.yaml"
    ids = pd.read_csv(labels, dtype=str)["id"]

    def call(columns, *options):
        pd.DataFrame({"id": ids, **{name: np.resize(cells, ROWS) for name, cells in columns.items()}}).to_csv(
            labels, index=False
        )
        code, out, errors = command("init", labels, "-o", path, *options)
        return (load_spec(path).data, " ".join(out.split())) if code == 0 else (None, errors)

    return call


@pytest.fixture
def answer(monkeypatch):
    def type_in(*lines):
        remaining = iter(lines)
        monkeypatch.setattr("sys.stdin.isatty", lambda: True)
        monkeypatch.setattr("builtins.input", lambda: next(remaining))

    return type_in


@pytest.mark.parametrize(
    ("target", "options", "is_used"),
    [
        ("head circumference (mm)", (), True),
        ("femur_length", (), True),
        ("head circumference (mm)", ("--scale", "none"), False),
        ("lesion area (mm2)", (), False),
        ("weight (kg)", (), False),
        ("hc", (), False),
        ("hc", ("--scale", "pixel size(mm)"), True),
    ],
)
def test_a_pixel_size_is_used_beside_a_length(init, target, options, is_used):
    data, said = init({"pixel size(mm)": PIXELS, target: NUMBERS}, *options)
    assert data.target == [target]
    assert data.scale == ("pixel size(mm)" if is_used else None)
    assert ("--scale" in said) == (not is_used and not options)


def test_it_asks_whether_a_target_is_a_length(init, answer):
    answer("y")
    assert init({"pixel_spacing": PIXELS, "hc": NUMBERS})[0].scale == "pixel_spacing"


@pytest.mark.parametrize(
    ("columns", "options", "inputs"),
    [
        ({"target": NUMBERS, "sex": SEXES, "age": AGES, "tumour marker": NUMBERS}, (), ["sex", "age"]),
        ({"boneage": NUMBERS, "sex": SEXES, "age": AGES}, (), ["sex"]),
        ({"target": NUMBERS, "sex": ["F", "M", ""], "age": [30, 999]}, (), []),
        ({"target": NUMBERS, "sex": SEXES}, ("--input", "none"), []),
        ({"target": NUMBERS, "sex": SEXES, "Weight": AGES}, ("--input", "weight"), ["Weight"]),
    ],
)
def test_only_columns_that_cannot_reveal_the_label_are_inputs_unasked(init, monkeypatch, columns, options, inputs):
    everything = Pilot(
        {"residual_cnn": np.eye(2), "small_cnn": np.eye(2), "wide_residual_cnn": np.eye(2)}, {}, np.arange(2)
    )
    monkeypatch.setattr(Pilot, "telling_inputs", lambda self: list(columns))
    monkeypatch.setattr("study.starter.design._pilot", lambda *_: everything)
    assert init(columns, *options)[0].inputs == inputs


@pytest.mark.parametrize(("typed", "inputs"), [([""], ["sex"]), (["none"], []), (["7", "1, 2"], ["sex", "weight"])])
def test_it_asks_which_columns_are_inputs(init, answer, typed, inputs):
    answer(*typed)
    assert init({"target": NUMBERS, "sex": SEXES, "weight": AGES})[0].inputs == inputs


@pytest.mark.parametrize(
    ("column", "cells", "options", "order"),
    [
        ("KL grade", [0, 1, 2, 3, 4], (), []),
        ("diagnosis", ["Severe", "none", "Mild", "moderate"], (), ["none", "Mild", "moderate", "Severe"]),
        ("label", ["Stage II", "Stage IV", "Stage I"], (), ["Stage I", "Stage II", "Stage IV"]),
        ("grade", ["G10", "G2", "G1"], (), ["G1", "G2", "G10"]),
        ("label", [0, 1, 2], (), None),
        ("label", [0, 1, 2], ("--ordered",), []),
        ("grade", [0, 1, 2], ("--no-ordered",), None),
        ("label", ["type1", "type2", "type3"], (), None),
        ("grade", ["cat", "dog", "bird"], (), None),
    ],
)
def test_grades_are_ordered(init, column, cells, options, order):
    data, _ = init({column: cells}, *options)
    assert data.task == "classification"
    assert (list(data.classes) if data.ordered else None) == order


@pytest.mark.parametrize(
    ("columns", "options", "words"),
    [
        ({"label": ["cat", "dog", "bird"]}, ["--ordered"], "show no order"),
        ({"target": NUMBERS}, ["--ordered"], "only for classification"),
        ({"target": NUMBERS}, ["--input", "sx"], "sx"),
        ({"target": NUMBERS, "sex": SEXES}, ["--input", "target"], "is the target"),
        ({"label": ["cat", "dog", "bird"], "pixel": PIXELS}, ["--target", "label", "--scale", "pixel"], "regression"),
    ],
)
def test_an_option_that_does_not_fit_is_refused(init, columns, options, words):
    data, errors = init(columns, *options)
    assert data is None
    assert words in errors
