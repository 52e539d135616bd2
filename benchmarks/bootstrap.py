"""100 bootstrap members, for one epoch on 6,400 rows, against the plain loop, on one core."""

import torch

from benchmarks.last_layer import VALUES, Workload
from benchmarks.timing import alternate
from trainables.ensembles.bootstrap import Bootstrap

ROWS, MEMBERS = 6400, 100


def ours(workload: Workload) -> list[torch.Tensor]:
    return list(torch.cat(list(Bootstrap(VALUES | {"samples": MEMBERS, "epochs": 1}).members(workload.problem()))))


def against_the_loop(features: int, classes: int) -> None:
    workload, found = Workload(ROWS, features, classes), {}

    def loop(sliced: bool) -> list[torch.Tensor]:
        return [workload.plain_epochs(torch.randint(ROWS, (ROWS,)), 1, sliced=sliced)[0] for _ in range(MEMBERS)]

    plain, sliced, fast = alternate(
        lambda: found.update(plain=loop(False)),
        lambda: loop(True),
        lambda: found.update(ours=ours(workload)),
    )
    scores = {side: workload.nll(members) for side, members in found.items()}
    print(f"{features} x {classes}: plain loop {plain:.2f} s, NLL {scores['plain']:.4f}; ", end="")
    print(f"uq-study {fast:.3f} s, NLL {scores['ours']:.4f}; {plain / fast:.0f}x; ", end="")
    print(f"against the loop with no DataLoader {sliced / fast:.0f}x")


if __name__ == "__main__":
    against_the_loop(512, 10)
