"""`study evaluate --masks`: other tools' masks."""

import subprocess
import sys
from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.stats import chi2

from analysis.masks.overlap import dice
from search_spaces.common.errors import InputError
from study.reporting.imported_masks import MaskRequest, analyse_masks
from tests.support.masks import disc, save, write_masks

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
    assert not {"confidence", "aurc", "nll", "ece", "dice_after_referral", "expected_dice_bias"} & set(
        comparison.summary
    )
    assert "By test Dice, a is better than b" in str(comparison.verdict)


def test_a_tool_with_no_fault_seen_has_poissons_limit_and_no_interval_of_zero_width(folder):
    comparison = analyse_masks(MaskRequest([folder / "masks"], [folder / "masks"]))
    scores, limit = comparison.intervals("masks"), chi2.ppf(0.975, 2) / 2 / ROWS
    assert astuple(scores["lesions_invented"]) == pytest.approx((0, 0, limit))
    assert astuple(scores["nsd"]) == pytest.approx((1, 1 - limit, 1))


def test_the_command_names_the_missing_cases_and_needs_neither_torch_nor_ray(folder):
    script = "import sys\nfrom study.cli import main\ntry: main()\nfinally: print({'torch', 'ray'} & set(sys.modules))"
    arguments = ["evaluate", "--masks", "masks", "--predicted", "a", "b", "-o", "out"]
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "b has no prediction for 2 cases, each of which counts as an empty mask: 1, 17." in " ".join(
        done.stdout.split()
    )
    assert done.stdout.endswith("set()\n")
    assert "AURC" not in done.stdout + (folder / "out/tables/results.md").read_text()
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
    assert "30 cases of 'a', 'b'" in out


def write_pairs(folder, *names):
    """A cup inside a disc, each in a file of its own. Returns their label pictures, with the disc as 1."""
    pictures = []
    for row in range(6):
        cup, whole = (disc((30, 30), (12 + row, 15), radius) for radius in (4, 9))
        for name, mask in zip(names, (cup, whole), strict=True):
            save(mask, folder / name.format(row))
        pictures.append(whole.astype(np.uint8) + cup)
    return pictures


def dice_of(folder, truths=("true",), **options):
    request = MaskRequest([folder / name for name in truths], [folder / "said"], **options)
    comparison = analyse_masks(request)
    return comparison.summary.iloc[0], len(comparison.experiment.test_cases)


def test_predicted_values_are_never_guessed_for_structures_that_have_files(tmp_path):
    for row, picture in enumerate(write_pairs(tmp_path, "true/cup/{}.png", "true/disc/{}.png")):
        save(picture, tmp_path / f"said/{row}.png")
    with pytest.raises(InputError, match="--classes"):
        dice_of(tmp_path)
    assert dice_of(tmp_path, classes={"1": "disc", "2": "cup"})[0]["dice[cup]"] == 1

    write_pairs(tmp_path, "said/structures/cup/{}.png", "said/structures/disc/{}.png")  # as `study predict` has them
    assert dice_of(tmp_path)[0]["dice"] == 1


def test_endings_are_structures_or_cases_as_the_user_says(tmp_path):
    write_pairs(tmp_path, "true/{}_cup.png", "true/{}_disc.png")
    write_pairs(tmp_path, "said/{}_cup.png", "said/{}_disc.png")
    with pytest.raises(InputError, match="--classes cup=cup,disc=disc"):
        dice_of(tmp_path)
    scores, cases = dice_of(tmp_path, classes={"cup": "cup", "disc": "disc"})
    assert (scores["dice[disc]"], cases) == (1, 6)
    assert dice_of(tmp_path, group="none")[1] == 12


def test_every_readers_cases_count(tmp_path):
    write_pairs(tmp_path, "a/{}.png", "b/{}.png")
    write_pairs(tmp_path, "both/{}_reader1.png", "both/{}_reader2.png")
    write_pairs(tmp_path, "said/{}.png", "other/{}.png")
    (tmp_path / "a/4.png").unlink()
    for truths in (["a", "b"], ["b", "a"], ["both"]):
        scores, cases = dice_of(tmp_path, truths)
        assert cases == 6
        assert scores["readers_dice"] < 0.4


def test_a_running_number_is_not_taken_for_the_cases_names(folder):
    table = pd.read_csv("labels.csv")[::-1].assign(sex=lambda rows: np.where(rows.index < 10, "F", "M"))
    table.insert(0, "no", range(ROWS))
    table.to_csv("labels.csv", index=False)
    request = MaskRequest([folder / "masks"], [folder / "a"], folder / "labels.csv")
    cases = analyse_masks(request).experiment.test_cases
    assert sorted(map(int, cases.ids[cases.subgroups["sex"] == "F"])) == list(range(10))
    table.rename(columns={"file": "name"}).to_csv("labels.csv", index=False)
    with pytest.raises(InputError, match="both 'no' and 'name'"):
        analyse_masks(request)
