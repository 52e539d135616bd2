"""The fast recipe against the classic one with no pruning: a task's default variants, 20 trials and 5 folds.

small_cnn on 2,000 images at 32 px: bone age, or with `chest-xray` the patient's sex on ChestX-ray8. The score is the
variants' mean validation objective on the folds that were not searched.
"""

import argparse

from benchmarks.bone_age import data_block
from benchmarks.timing import real_data
from benchmarks.two_studies import compare


def chest_xray() -> dict:
    source = real_data("nih-chest-xray")
    files = {"labels": str(source / "labels.csv"), "images": str(source / "images.zip")}
    return files | {"task": "classification", "image": "image", "target": "sex", "group": "patient"}


SETS = {"bone-age": (data_block, "validation CRPS"), "chest-xray": (chest_xray, "validation AURC")}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", nargs="?", default="bone-age", choices=SETS)
    data, score_name = SETS[parser.parse_args().set]
    compare(
        {"data": data() | {"limit": 2000, "size": 32}, "protocol": {"trials": 20, "folds": 5}},
        {"classic": ["recipe=classic", "protocol.pruning=false"], "fast": []},
        lambda results: results.summary()["validation"].mean(),
        score_name,
    )
