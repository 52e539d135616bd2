"""One variant's way through the study: its search on one fold, then its best settings on every fold."""

from collections.abc import Sequence
from typing import Any, Literal

from analysis.records import Trial
from search_spaces.augmentation import FAMILIES
from search_spaces.budget import FIRST_ROUND, first_rung
from search_spaces.grid import Variant
from study.engine.pruning import Halving, Median
from study.engine.search import RANDOM_TRIALS, Search
from study.planning.graph import VERSION, Graph, Stage, digest
from study.planning.plan import Plan
from study.storage.run_folder import RunFolder


class VariantRun:
    def __init__(
        self,
        variant: Variant,
        parent: "VariantRun | None",
        plan: Plan,
        graph: Graph,
        folder: RunFolder,
        folds: Sequence[int],
    ) -> None:
        """It is searched on the first of `folds`."""
        self.variant, self.parent = variant, parent
        self.plan, self.graph, self.folder = plan, graph.setups.get(variant.setup, graph), folder
        self.label = plan.labels[variant.id] + (f", fold {folds[0]}" if plan.spec.protocol.crossed else "")
        self.space = plan.space(variant)
        self._folds = folds
        self.standing: Literal["undecided", "on", "stopped"] = (
            "on"  # in the race, which an ensemble leaves to its parent
        )
        self._fast = plan.spec.recipe == "fast"
        self._definition = plan.definition(variant)
        self._searches: dict[str | None, Search] = {}
        self._stages: dict[Any, Stage] = {}

    @property
    def stopped(self) -> bool:
        """By racing."""
        return (self.parent or self).standing == "stopped"

    @property
    def folds(self) -> Sequence[int]:
        return [min(self._folds)] if self.stopped else self._folds

    @property
    def searched_fold(self) -> int:
        return self.folds[0]

    def allowed(self, budget: int) -> int:
        """Its share of the trials that each variant gets."""
        return min(budget, FIRST_ROUND) if self.stopped else budget

    @property
    def starts_near_defaults(self) -> bool:
        """An ensemble's best rate is often far from its default."""
        return self._fast and not self.parent

    @property
    def pruning(self) -> Median:
        defaults = self.space.defaults
        if not (self.starts_near_defaults and defaults.get("averaging") and defaults["schedule"] != "one_cycle"):
            return Median()
        # Augmentation pays only late, so the trials that try it out are not judged early.
        spared = FIRST_ROUND if set(FAMILIES) & set(self.space.searched) else 0
        return Halving(first_rung(self.graph.rows[self.searched_fold]), spared)

    @property
    def search(self) -> Search | None:
        """An ensemble's search belongs to its parent's best fit. It has none until there is one."""
        parent = self.parent.best_model(self.searched_fold) if self.parent else None
        if self.parent and parent is None:
            return None
        key = parent.key if parent else None
        if key not in self._searches:
            spec = self.plan.spec
            self._searches[key] = Search(
                name=digest(
                    [
                        VERSION,
                        self.variant.id,
                        self._definition,
                        key,
                        *([self.searched_fold] if self.searched_fold else []),
                    ]
                ),
                space=self.space,
                sign=self.plan.sign,
                seed=int(digest([spec.protocol.seed, self.variant.id])[:8], 16),
                folder=self.folder,
                conditional=self.plan.catalogue.spaces.get(self.space.conditional or ""),
                pruning=self.pruning,
                first_trials=FIRST_ROUND if self.starts_near_defaults else RANDOM_TRIALS,
            )
        return self._searches[key]

    @property
    def trials(self) -> list[Trial]:
        return search.trials if (search := self.search) else []

    def searched(self, budget: int) -> bool:
        """Whether the search is over, so that its best settings are final."""
        if self.standing == "undecided" or (self.parent and not self.parent.searched(budget)):
            return False
        search = self.search
        return search is None or not (search.open or search.can_ask(self.allowed(budget)))

    def shared(self, fold: int) -> list[Stage]:
        """The stages that all this variant's trials build on."""
        parent = self.parent.best_model(fold) if self.parent else None
        needs = (
            self.graph.trained_inputs(self.variant, parent)
            if parent
            else self.graph.shared_by_fits(self.variant, self.space.defaults, fold)
        )
        return [stage for stage, _ in needs.values()]

    def _model(self, trial: Trial | None, fold: int, parent: Stage | None) -> Stage:
        # A fold that chose its own epoch would flatter its own validation score.
        last_epoch = trial.best_epoch if trial and self._fast and fold != self.searched_fold else 0
        if (key := (trial and trial.number, fold, parent and parent.key, last_epoch)) not in self._stages:
            settings = trial.settings if trial else self.space.defaults
            graph, variant = self.graph, self.variant
            self._stages[key] = (
                graph.ensemble(variant, settings, parent)
                if parent
                else graph.fit(variant, settings, fold, last_epoch=last_epoch)
            )
        return self._stages[key]

    def model(self, trial: Trial, fold: int) -> Stage:
        """The stage that trains a trial's settings on a fold. On the searched fold that is the trial itself."""
        return self._model(trial, fold, self.parent.best_model(fold) if self.parent else None)

    def best_model(self, fold: int) -> Stage | None:
        search = self.search
        return self.model(search.best, fold) if search and search.best else None

    def expected_model(self, fold: int, budget: int) -> Stage:
        """Until the search is over, the default settings stand for the best."""
        if self.searched(budget) and (best := self.best_model(fold)):
            return best
        return self._model(None, fold, self.parent.expected_model(fold, budget) if self.parent else None)

    def predictions_of(self, model: Stage) -> list[Stage]:
        """The test set's stage, and then those of the other sets."""
        for name in ("test", *self.graph.sets):
            if (model.key, name) not in self._stages:
                self._stages[model.key, name] = self.graph.predict(model, name)
        test = self._stages[model.key, "test"]
        return [test, *(self._stages[model.key, name] for name in self.graph.sets if not self._holds(test, name))]

    def _holds(self, test: Stage, set_name: str) -> bool:
        """In format 1 the test set's stage predicted the outliers too. That serves while they are the same."""
        stages = self.folder.stages
        return (
            self.graph.sets[set_name] == self.graph.keyed_outliers
            and test.key in stages
            and stages[test.key].held_out is None
        )

    def predictions(self) -> list[Stage]:
        """The last stages of each fold, for the best settings so far."""
        models = filter(None, map(self.best_model, self.folds))
        return [stage for model in models for stage in self.predictions_of(model)]


def ensembles_fold(plan: Plan) -> int:
    """Where ensembles are searched. The rows that chose their parent's settings would favour leaving it as it is.

    It takes a third fold, so that one is left on which no search flatters any variant.
    """
    return int(plan.spec.protocol.folds > 2 and not (plan.prepared.split.repeats or plan.spec.protocol.crossed))


def variant_runs(plan: Plan, graph: Graph, folder: RunFolder, ensembles_on: int = 0) -> list[VariantRun]:
    """Where every row is tested once, each fold has a search of its own, as no other fold's rows may inform it."""
    every = list(range(plan.spec.protocol.folds))
    runs: list[VariantRun] = []
    for folds in [[fold] for fold in every] if plan.spec.protocol.crossed else [every]:
        own: dict[Variant, VariantRun] = {}
        for variant in plan.variants.kept:
            parent = own[variant.parent] if variant.parent else None
            order = sorted(folds, key=lambda fold: fold != ensembles_on) if parent else folds
            own[variant] = VariantRun(variant, parent, plan, graph, folder, order)
        runs += own.values()
    return runs
