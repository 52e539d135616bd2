"""One variant's way through the study: its search on one fold, then its best settings on every fold."""

from collections.abc import Sequence
from typing import Any

from analysis.records import Trial
from search_spaces.augmentation import FAMILIES
from search_spaces.budget import FIRST_ROUND, first_rung
from search_spaces.grid import Variant
from study.engine.pruning import Halving, Median, PruningRule
from study.engine.search import RANDOM_TRIALS, Search
from study.planning.graph import Graph, Stage, digest
from study.planning.plan import Plan
from study.storage.run_folder import RunFolder


class VariantRun:
    """A variant's search, and the stages that follow from it. It is searched on the first of `folds`."""

    def __init__(
        self,
        variant: Variant,
        parent: "VariantRun | None",
        plan: Plan,
        graph: Graph,
        folder: RunFolder,
        folds: Sequence[int],
    ) -> None:
        self.variant, self.parent = variant, parent
        self.plan, self.folder = plan, folder
        self.graph = graph.setups.get(variant.setup, graph)
        self.folds, self.searched_fold = folds, folds[0]
        self.label = plan.labels[variant.id]
        if plan.spec.protocol.crossed:
            self.label += f", fold {self.searched_fold}"
        self.space = plan.space(variant)
        self._definition = plan.definition(variant)
        self._searches: dict[str | None, Search] = {}  # by the key of the parent's fit
        self._stages: dict[Any, Stage] = {}  # kept, as a stage's key takes time to compute

    @property
    def pruning(self) -> PruningRule:
        """Successive halving needs scores that mean something early, as those of averaged weights do."""
        defaults = self.space.defaults
        if self.parent or not defaults["averaging"] or defaults["schedule"] in ("one_cycle", "decay"):
            return Median()
        # Augmentation pays only late, so the trials that try it out are not judged early.
        spared = FIRST_ROUND if set(FAMILIES) & set(self.space.searched) else 0
        return Halving(first_rung(self.graph.rows[self.searched_fold]), spared)

    def _parents_best(self, fold: int) -> Stage | None:
        return self.parent.best_model(fold) if self.parent else None

    @property
    def search(self) -> Search | None:
        """Its Optuna search. An ensemble's belongs to its parent's best fit, so it has none until there is one."""
        parent_fit = self._parents_best(self.searched_fold)
        if self.parent and parent_fit is None:
            return None
        key = parent_fit.key if parent_fit else None
        if key not in self._searches:
            self._searches[key] = Search(
                name=digest([self.variant.id, self._definition, key, self.searched_fold]),
                space=self.space,
                sign=self.plan.sign,
                seed=int(digest([self.plan.spec.protocol.seed, self.variant.id])[:8], 16),
                folder=self.folder,
                conditional=self.plan.catalogue.spaces.get(self.space.conditional or ""),
                pruning=self.pruning,
                first_trials=RANDOM_TRIALS if self.parent else FIRST_ROUND,
            )
        return self._searches[key]

    @property
    def trials(self) -> list[Trial]:
        search = self.search
        return search.trials if search else []

    def searched(self, budget: int) -> bool:
        """Whether the search is over, so that its best settings are final."""
        if self.parent and not self.parent.searched(budget):
            return False
        search = self.search
        return search is None or not (search.open or search.can_ask(budget))

    def shared(self, fold: int) -> list[Stage]:
        """The stages that all this variant's trials build on."""
        parent_fit = self._parents_best(fold)
        if parent_fit:
            needs = self.graph.ensembles_inputs(self.variant, parent_fit)
        else:
            needs = self.graph.shared_by_fits(self.variant, self.space.defaults, fold)
        return [stage for stage, _ in needs.values()]

    def _model(self, trial: Trial | None, fold: int, parent_fit: Stage | None) -> Stage:
        # A fold that chose its own epoch would flatter its own validation score. Where all do, that favours no variant.
        follows = fold != self.searched_fold and self.plan.spec.protocol.trials > 1
        last_epoch = trial.best_epoch if trial and follows and trial.settings.get("schedule") != "decay" else 0
        key = (trial and trial.number, fold, parent_fit and parent_fit.key, last_epoch)
        if key not in self._stages:
            settings = trial.settings if trial else self.space.defaults
            if parent_fit:
                self._stages[key] = self.graph.ensemble(self.variant, settings, parent_fit)
            else:
                self._stages[key] = self.graph.fit(self.variant, settings, fold, last_epoch=last_epoch)
        return self._stages[key]

    def model(self, trial: Trial, fold: int) -> Stage:
        """The stage that trains a trial's settings on a fold. On the searched fold that is the trial itself."""
        return self._model(trial, fold, self._parents_best(fold))

    def fits_ahead(self) -> list[Stage]:
        """The later folds' fits, if they need not wait for the search, as it has one trial."""
        if self.parent or self.plan.spec.protocol.trials > 1:
            return []
        return [self.model(trial, fold) for trial in self.trials if trial.state != "failed" for fold in self.folds[1:]]

    def best_model(self, fold: int) -> Stage | None:
        search = self.search
        return self.model(search.best, fold) if search and search.best else None

    def expected_model(self, fold: int, budget: int) -> Stage:
        """The best model, or while the search goes on, that of the default settings."""
        best = self.best_model(fold)
        if best and self.searched(budget):
            return best
        parent_fit = self.parent.expected_model(fold, budget) if self.parent else None
        return self._model(None, fold, parent_fit)

    def prediction_of(self, model: Stage) -> Stage:
        """The stage that predicts a model's validation and test rows."""
        if model.key not in self._stages:
            self._stages[model.key] = self.graph.predict(model)
        return self._stages[model.key]

    def predictions(self) -> list[Stage]:
        """The last stage of each fold, for the best settings so far."""
        models = [self.best_model(fold) for fold in self.folds]
        return [self.prediction_of(model) for model in models if model]


def ensembles_fold(plan: Plan) -> int:
    """Where ensembles are searched. The rows that chose their parent's settings would favour leaving it as it is.

    It takes a third fold, so that one is left on which no search flatters any variant.
    """
    protocol = plan.spec.protocol
    if protocol.folds < 3 or protocol.crossed or plan.prepared.split.repeats:
        return 0
    return 1


def variant_runs(plan: Plan, graph: Graph, folder: RunFolder) -> list[VariantRun]:
    """A run for each variant.

    Where every row is tested once, each fold has runs of its own, as no other fold's rows may inform its search.
    """
    every_fold = list(range(plan.spec.protocol.folds))
    fold_lists = [[fold] for fold in every_fold] if plan.spec.protocol.crossed else [every_fold]
    runs: list[VariantRun] = []
    for folds in fold_lists:
        ensembles_folds = sorted(folds, key=lambda fold: fold != ensembles_fold(plan))
        by_variant: dict[Variant, VariantRun] = {}
        for variant in plan.variants.kept:
            if variant.parent:
                run = VariantRun(variant, by_variant[variant.parent], plan, graph, folder, ensembles_folds)
            else:
                run = VariantRun(variant, None, plan, graph, folder, folds)
            by_variant[variant] = run
        runs += by_variant.values()
    return runs
