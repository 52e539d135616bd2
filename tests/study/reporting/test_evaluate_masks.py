"""`study evaluate --masks`: other tools' masks."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from analysis.masks.overlap import dice
from study.reporting.imported_masks import MaskRequest, analyse_masks
from tests.support.masks import save, write_masks

ROWS = 30


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Tool a is off by one pixel, and b by three. b has other values and names, and lacks two cases."""
    monkeypatch.chdir(tmp_path)
    write_masks(tmp_path, rows=ROWS)
    for row in range(ROWS):
        save(shifted(tmp_path, row, 1), tmp_path / f"a/{row}.png")
        save(255 - shifted(tmp_path, row, 0), tmp_path / f"a/doubt/{row}.png")
        if row not in (1, 17):
            save(shifted(tmp_path, row, 3) // 255, tmp_path / f"b/{row}_pred.png")
    return tmp_path


def shifted(folder, row, pixels):
    return np.roll(np.asarray(Image.open(folder / f"masks/{row}.png")), pixels, axis=1)


def test_each_tool_is_scored_and_a_missing_prediction_counts_against_it(folder):
    comparison = analyse_masks(MaskRequest([folder / "masks"], [folder / "a", folder / "b"]))

    def by_hand(pixels, missing=()):
        each = [dice(shifted(folder, row, pixels) > 0, shifted(folder, row, 0) > 0) for row in range(ROWS)]
        return sum(own for row, own in enumerate(each) if row not in missing) / ROWS

    assert list(comparison.summary["dice"]) == pytest.approx([by_hand(1), by_hand(3, (1, 17))])
    assert comparison.summary[["nll", "ece"]].isna().all(axis=None)
    assert "By test Dice, a is better than b" in str(comparison.verdict)


def test_the_command_names_the_missing_cases_and_needs_neither_torch_nor_ray(folder):
    script = "import sys\nfrom study.cli import main\ntry: main()\nfinally: print({'torch', 'ray'} & set(sys.modules))"
    arguments = ["evaluate", "--masks", "masks", "--predicted", "a", "b", "-o", "out"]
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "b has no prediction for 2 cases, each of which counts as an empty mask: 1, 17." in " ".join(
        done.stdout.split()
    )
    assert done.stdout.endswith("set()\n")
    assert (folder / "out/report.html").exists()


def test_a_table_gives_patients_and_validation_rows_and_so_a_winner(folder):
    table = pd.read_csv("labels.csv")
    table.assign(split=np.where(table.index < 10, "val", "test")).to_csv("labels.csv", index=False)
    comparison = analyse_masks(MaskRequest([folder / "masks"], [folder / "b", folder / "a"], folder / "labels.csv"))
    assert (comparison.verdict.winner, comparison.resampled.groups) == ("a", 10)


def test_a_doubt_names_the_commands_own_option(folder, command):
    for row in range(ROWS):
        save(np.maximum(shifted(folder, row, 0), shifted(folder, row, 12) // 255), folder / f"two/{row}.png")
    code, _, errors = command("evaluate", "--masks", "two", "--predicted", "two")
    assert code != 0
    assert "--unknown 255" in " ".join(errors.split())
    code, out, errors = command("evaluate", "--masks", "two", "--predicted", "two", "--classes", "1=a,255=b")
    assert code == 0, errors
    assert "30 cases with a, b" in out
