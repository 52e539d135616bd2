"""Tries a user's output on made-up latent vectors, so that a plan refuses one with which every trial would fail."""

from typing import Any

import torch
from torch import Tensor

from search_spaces.catalogue import Settings
from trainables.distributions import Distribution, Quantiles
from trainables.errors import TrainingError
from trainables.estimates.classes import ClassEstimate
from trainables.extension import registry
from trainables.outputs.base import Output
from trainables.tasks import TASKS, Task

ROWS, FEATURES, WIDTH = 7, 16, 4


def output_problem(name: str, task_name: str, settings: Settings) -> str | None:
    """As the rest of a sentence that begins with its name."""
    registered, task = registry.methods("output")[name], TASKS[task_name](WIDTH)
    if registry.is_built_in(registered) or not issubclass(registered, Output):
        return None
    kind = registered.for_task(task)
    if kind.learns_noise and task.gives_logits:
        return f"has learns_noise, which {task_name} has no use for. Remove that, and return logits"
    if kind.confidence is not Output.confidence and task.estimate_type is not ClassEstimate:
        return f"has a confidence of its own, by which {task_name} cannot rank its cases. Remove that method"
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            output, latent = kind(FEATURES, task, settings, 1000), torch.rand(ROWS, FEATURES)
            output.prepare(lambda rows: torch.rand(rows, FEATURES))
            returned, confidence = output.eval()(latent), output.confidence(latent)
    except Exception:  # it may need the real data, and a trial reports its error in full
        return None
    if output.has_confidence and getattr(confidence, "shape", None) != (ROWS,):
        return "must return one number for each row from `confidence`"
    return _problem_of_forward(returned, output.learns_noise, task)


def _problem_of_forward(returned: Any, learns_noise: bool, task: Task) -> str | None:
    if isinstance(returned, Tensor):
        if learns_noise:
            return "has learns_noise, so `forward` must return a study.Gaussian, study.StudentT or study.Quantiles"
        shape, wanted, words = tuple(returned.shape), [ROWS, WIDTH], "(rows, task.width)"
    elif not isinstance(returned, Distribution):
        return f"returns a {type(returned).__name__}, and must return a tensor or one of study's distributions"
    elif not learns_noise:
        remedy = "Return logits" if task.gives_logits else "Set learns_noise = True"
        return f"returns a {type(returned).__name__}. {remedy}"
    elif isinstance(returned, Quantiles):
        shape, wanted = tuple(returned.values.shape), [ROWS, WIDTH, len(returned.levels)]
        words = "(rows, task.width, levels)"
        try:
            returned.checked_levels()
        except TrainingError as error:
            return f"will not do, as {error}"
    else:
        shape, wanted, words = tuple(returned.mean.shape), [ROWS, WIDTH], "(rows, task.width)"
    # The width is not compared, as it may be written for the data's own number of targets.
    return None if len(shape) == len(wanted) and list(shape[::2]) == wanted[::2] else f"must return {words}"
