"""Short real fits on training rows, scored on validation rows, for what no rule can know of a data set."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.special import stdtrit

from analysis.predictions import Floats, Integers
from search_spaces.common.scratch import private_folder
from search_spaces.grid import Variant
from search_spaces.schema import Spec
from study.data.cache import OnProgress
from study.data.tables.inputs import InputColumn
from study.planning.graph import Graph
from study.planning.plan import Plan, make_plan
from study.planning.stage_inputs import StageInputs
from study.storage.stages import StageStore
from trainables.devices import choose_device
from trainables.estimates.base import to_numpy
from trainables.messages import Allowance
from trainables.models.fitted import FittedModel
from trainables.models.precision import predicting
from trainables.stages.context import Context
from trainables.stages.learning import start_fit
from trainables.training.loop import train
from trainables.training.mask_validation import case_errors
from trainables.training.monitor import Monitor

SCORED_ROWS, WATCHED_ROWS = 1000, 64  # of the validation rows. The fit's own score chooses nothing.
FAR_BEHIND = 2.0  # a ratio of squared errors that no training makes up for, although random weights start slowly
FALSE_ALARMS = 0.003  # of a test, whatever the number of outputs
FEWEST_GROUPS = 20


@dataclass(frozen=True)
class Pilot:
    """The networks saw no extra input."""

    residuals: dict[str, Floats]  # by backbone, (rows, outputs): the prediction or the probability, less the truth
    # For masks that is the root of 1 - Dice.
    inputs: dict[str, Floats]  # by column, (rows, its width)
    groups: Integers  # of the rows, numbered from 0

    def _is_surely_not_zero(self, values: Floats) -> bool:
        """The mean of any column of (rows, columns). A patient's rows count as one draw."""
        sums = np.zeros((self.groups.max() + 1, values.shape[1]))
        np.add.at(sums, self.groups, values)
        if len(sums) < FEWEST_GROUPS:
            return False
        sure = stdtrit(len(sums) - 1, 1 - FALSE_ALARMS / (2 * values.shape[1]))
        return bool((np.abs(sums.mean(axis=0)) > sure * sums.std(axis=0, ddof=1) / math.sqrt(len(sums))).any())

    def _errors(self, backbone: str) -> Floats:
        return np.square(self.residuals[backbone]).sum(axis=1)

    def lag(self, backbone: str) -> float:
        """Its error as a multiple of the best one's, if it is surely far behind, and else 0."""
        own, best = self._errors(backbone), min(map(self._errors, self.residuals), key=np.mean)
        is_sure = self._is_surely_not_zero((own - best)[:, None])
        return float(own.mean() / best.mean()) if is_sure and own.mean() > FAR_BEHIND * best.mean() else 0.0

    def telling_inputs(self) -> list[str]:
        """The columns that explain some of what the best network gets wrong."""
        residuals = self.residuals[min(self.residuals, key=lambda backbone: self._errors(backbone).mean())]
        telling = []
        for name, values in self.inputs.items():
            products = (values - values.mean(axis=0))[:, :, None] * (residuals - residuals.mean(axis=0))[:, None]
            if self._is_surely_not_zero(products.reshape(len(products), -1)):
                telling.append(name)
        return telling


def run_pilot(spec: Spec, seconds: float, progress: OnProgress | None = None) -> Pilot:
    """Fits each of the spec's backbones for so long, with a linear output, on the rows of its first fold."""
    grids = [grid.model_copy(update={"output": ["linear"], "ensemble": ["none"]}) for grid in spec.variants]
    plan = make_plan(spec.model_copy(update={"variants": grids}), progress=progress)
    data, (_, validation) = plan.prepared.data, plan.prepared.split.folds[0]
    without_inputs = replace(data, inputs=replace(data.inputs, columns=data.inputs.columns[:, :0]))
    plan = replace(plan, prepared=replace(plan.prepared, data=without_inputs))
    with torch.random.fork_rng(devices=[]):
        residuals = {variant.backbone: _residuals(plan, variant, seconds) for variant in plan.variants.kept}
    scored = validation[:: math.ceil(len(validation) / SCORED_ROWS)]
    inputs = _by_column(data.inputs.columns[scored].astype(np.float64), data.intake.columns)
    return Pilot(residuals, inputs, pd.factorize(data.units[scored])[0])


def _by_column(values: Floats, columns: Sequence[InputColumn]) -> dict[str, Floats]:
    parts = np.split(values, np.cumsum([column.width for column in columns], dtype=int), axis=1)
    return {column.name: part for column, part in zip(columns, parts, strict=False)}


def _residuals(plan: Plan, variant: Variant, seconds: float) -> Floats:
    stage = Graph(plan).fit(variant, plan.space(variant).defaults, fold=0)
    torch.manual_seed(stage.params.seed)
    with private_folder() as scratch:
        job = StageInputs(plan, scratch).job(stage, StageStore(scratch))
        files = {name: Path(file.path) for name, file in job.files.items()}
        learner = start_fit(Context(job, files, scratch, choose_device("auto")))
    validation, network = learner.fold.validation.sample(SCORED_ROWS), learner.module
    learner.fold, network.distance = replace(learner.fold, validation=validation.sample(WATCHED_ROWS)), None
    train(learner, stage.params.seed, Monitor(), last_epoch=learner.ample_epochs, allowance=Allowance(seconds))
    with predicting():
        if validation.rows.masks:
            return np.sqrt(case_errors(FittedModel(network), validation))[:, None]
        outputs = torch.cat([network(*batch) for batch in validation.in_order()])
        truths = network.task.dense(network.task.encode(validation.targets))
        return to_numpy(network.task.residual(outputs.T.contiguous(), truths.T).T)
