"""An SGLD chain of 10 epochs on 20,000 rows of 20 features and 10 classes, against the plain loop, on one core."""

import torch

from benchmarks.last_layer import VALUES, Workload
from benchmarks.timing import alternate
from trainables.ensembles.chains import Sgld

if __name__ == "__main__":
    workload, found = Workload(20_000, 20, 10), {}
    values = VALUES | {"samples": 10, "thinning": "epoch", "burn_in": 0}
    plain, sliced, ours = alternate(
        lambda: found.update(plain=workload.plain_epochs(torch.arange(20_000), 10, langevin=True)),
        lambda: workload.plain_epochs(torch.arange(20_000), 10, langevin=True, sliced=True),
        lambda: found.update(ours=list(torch.cat(list(Sgld(values).members(workload.problem()))))),
    )
    print(f"plain loop {plain:.2f} s, NLL {workload.nll(found['plain']):.4f}")
    print(f"uq-study   {ours:.2f} s, NLL {workload.nll(found['ours']):.4f}")
    print(f"against the plain loop with no DataLoader: {sliced / ours:.1f}x")
    print(f"ratio: {plain / ours:.1f}")
