"""The fast recipe against the classic one with no pruning: 3 variants, 20 trials and 5 folds.

2,000 bone-age images at 32 px, and small_cnn. The score is the variants' mean validation CRPS on the folds that were
not searched.
"""

from benchmarks.bone_age import data_block
from benchmarks.two_studies import compare

if __name__ == "__main__":
    compare(
        {"data": data_block(limit=2000, size=32), "protocol": {"trials": 20, "folds": 5}},
        {"classic": ["recipe=classic", "protocol.pruning=false"], "fast": []},
        lambda results: results.summary()["validation"].mean(),
        "validation CRPS",
    )
