"""The fast recipe with pruning off and on: 5,000 CIFAR-10 images, small_cnn, 20 trials, one fold."""

from benchmarks.timing import real_data
from benchmarks.two_studies import compare

if __name__ == "__main__":
    data = {"task": "classification", "arrays": str(real_data("cifar10-subset") / "cifar10.npz"), "limit": 5000}
    compare(
        {"data": data, "protocol": {"trials": 20, "folds": 1, "validation_share": 0.25}},
        {"no pruning": ["protocol.pruning=false"], "pruning": []},
        lambda results: results.summary()["validation"].mean(),
        "best validation AURC",
    )
