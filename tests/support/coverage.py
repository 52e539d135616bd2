"""Studies whose true scores are known, for the rate and the width of their intervals."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_expit, ndtri

from analysis.comparison.intervals import own_interval
from analysis.comparison.resampling import Resampler
from analysis.distributions.gaussian import GaussianPrediction
from analysis.metrics.base import finite_mean
from analysis.predictions import ClassPrediction, FindingsPrediction, Scored
from analysis.tasks import TASKS

SEPARATION, THRESHOLD = 2.19, 1.2  # of the scores of the ill, which gives an AUC of 0.94
OWN_NOISE = 0.08  # the share of the noise's variance that each fit has to itself
FINDING_SHARES = np.array([1, 0.5, 0.25])  # of the prevalence


@dataclass(frozen=True)
class Design:
    task: str
    patients: int
    images: int = 1  # of each patient, who is as hard in all of them
    folds: int = 1
    prevalence: float = 0.3
    luck: float = 0.0  # the spread of the fits' thresholds, in the noise's; a third of it for their errors' scale
    tails: float = 0.0  # the spread of the logarithm of each patient's error scale
    crossed: bool = False

    @property
    def scoring(self):
        names = {"classification": ["normal", "ill"], "multilabel": ["a", "b", "c"], "regression": ["y"]}[self.task]
        task = TASKS[self.task](names)
        return task.described({}, "ill", False) if self.task == "classification" else task

    def fits(self, rng, patients, folds, lucks=None):
        """What each fit says of the same rows."""
        width = len(FINDING_SHARES) if self.task == "multilabel" else 1

        def by_patient(values):
            return np.repeat(values, self.images, axis=0)

        shape = (patients * self.images, width)
        shared = 0.8**0.5 * by_patient(rng.normal(size=(patients, width))) + 0.2**0.5 * rng.normal(size=shape)
        ill = by_patient(rng.random((patients, width)) < self.prevalence * FINDING_SHARES[:width])
        scale = by_patient(np.exp(self.tails * rng.normal(size=(patients, 1))))
        truth = by_patient(rng.normal(0, 3, (patients, 1)))
        for luck in self.luck * (rng.normal(size=folds) if lucks is None else lucks):
            noise = (1 - OWN_NOISE) ** 0.5 * shared + OWN_NOISE**0.5 * rng.normal(size=shape)
            odds = SEPARATION * (SEPARATION * ill + noise - THRESHOLD + luck)
            if self.task == "regression":
                yield Scored(truth, GaussianPrediction(truth + np.exp(luck / 3) * scale * noise, scale, 0 * scale))
            elif self.task == "multilabel":
                yield Scored(1.0 * ill, FindingsPrediction(odds, 0 * odds, 0 * odds))
            else:
                yield Scored(1 * ill[:, 0], ClassPrediction.single(log_expit(np.c_[-odds, odds])))

    def true_scores(self, names):
        """Of the population of patients and of fits."""
        rng, metrics = np.random.default_rng(1), self.scoring.every_metric
        lucks = ndtri((np.arange(40) + 0.5) / 40)
        fits = [next(self.fits(rng, 8000 // self.images, 1, luck[None])) for luck in lucks]
        return {name: finite_mean(list(map(metrics[name], fits))) for name in names}

    def intervals(self, rng, names):
        task, groups = self.scoring, np.repeat(np.arange(self.patients), self.images)
        folds, tested_in = list(self.fits(rng, self.patients, self.folds)), None
        if self.crossed:
            tested_in = groups * self.folds // self.patients
            folds = [Scored.pooled([fit[tested_in == fold] for fold, fit in enumerate(folds)])]
        metrics = {name: task.every_metric[name] for name in names}
        scores = Resampler(groups, tested_in).score(folds, metrics)
        return {name: own_interval(scores[name], metric, task.unseen_mistakes) for name, metric in metrics.items()}


def coverage_and_width(design, names, draws, seed):
    """For each score: the share of its intervals that hold the truth, and their mean width."""
    rng, truths = np.random.default_rng(seed), design.true_scores(names)
    studies = [design.intervals(rng, names) for _ in range(draws)]
    ends = {name: np.array([[study[name].low, study[name].high] for study in studies]) for name in names}
    ends = {name: own[np.isfinite(own).all(axis=1)] for name, own in ends.items()}
    return {
        name: (np.mean((own[:, 0] <= truths[name]) & (truths[name] <= own[:, 1])), np.mean(own[:, 1] - own[:, 0]))
        for name, own in ends.items()
    }


def wilson_width(share, cases, z=1.96):
    return 2 * z * np.sqrt(share * (1 - share) / cases + z**2 / (4 * cases**2)) / (1 + z**2 / cases)
