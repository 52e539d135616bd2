"""One variant in your own Ray Tune Tuner, with Optuna's search and ASHA. It takes about half a minute."""

from pathlib import Path

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

import study

spec, variant = "digit-angles", "ppgp"  # a file, a preset or a dict; and a name that `study plan` lists
tuner = tune.Tuner(
    study.trainable(spec, variant),
    param_space=study.search_space(spec, variant),
    tune_config=tune.TuneConfig(
        metric="score",
        mode="min",
        search_alg=OptunaSearch(seed=0),
        scheduler=ASHAScheduler(grace_period=4),
        num_samples=6,
        reuse_actors=True,
    ),
    run_config=tune.RunConfig(storage_path=str(Path("runs/tune").absolute()), verbose=0),
)
best = tuner.fit().get_best_result()
print(f"Best validation CRPS: {best.metrics['crps']:.2f} degrees, with {best.config}")
