"""One variant's way through the study: its search on fold 0, then its best settings on every fold."""

from typing import Any

from analysis.metrics import METRICS
from search_spaces.grid import Variant
from study.engine.graph import VERSION, Graph, Stage, digest
from study.engine.search import Search
from study.store import Json, Store


class Lane:
    def __init__(self, variant: Variant, parent: "Lane | None", graph: Graph, store: Store) -> None:
        self.variant, self.parent, self.graph, self.store = variant, parent, graph, store
        self.plan, self.label = graph.plan, graph.plan.labels[variant.id]
        self._definition = self.plan.definition(variant)
        self._searches: dict[str | None, Search] = {}
        self._stages: dict[Any, Stage] = {}

    @property
    def search(self) -> Search | None:
        """An ensemble's search belongs to its parent's best fit. It has none until there is one."""
        parent = self.parent.best_model(0) if self.parent else None
        if self.parent and parent is None:
            return None
        key = parent.key if parent else None
        if key not in self._searches:
            spec, space = self.plan.spec, self.plan.space(self.variant)
            self._searches[key] = Search(
                name=digest([VERSION, self.variant.id, self._definition, key]),
                space=space,
                sign=METRICS[spec.data.task][spec.objective].sign,
                seed=int(digest([spec.protocol.seed, self.variant.id])[:8], 16),
                store=self.store,
                conditional=self.plan.catalogue.spaces.get(space.conditional or ""),
            )
        return self._searches[key]

    def searched(self, budget: int) -> bool:
        """Whether the search is over, so that its best settings are final."""
        if self.parent and not self.parent.searched(budget):
            return False
        search = self.search
        return search is None or not (search.open or search.can_ask(budget))

    def shared(self, fold: int) -> list[Stage]:
        """The stages that all this variant's trials build on."""
        parent = self.parent.best_model(fold) if self.parent else None
        if parent:
            return [stage for stage, _ in self.graph.shared_by_ensembles(self.variant, parent).values()]
        return [stage for stage, _ in self.graph.shared_by_fits(self.variant, fold).values()]

    def model(self, trial: Json, fold: int) -> Stage:
        """The stage that trains a trial's settings on a fold. On fold 0 that is the trial itself."""
        parent = self.parent.best_model(fold) if self.parent else None
        key = (trial["number"], fold, parent.key if parent else None)
        if key not in self._stages:
            self._stages[key] = (
                self.graph.ensemble(self.variant, trial["settings"], parent)
                if parent
                else self.graph.fit(self.variant, trial["settings"], fold)
            )
        return self._stages[key]

    def best_model(self, fold: int) -> Stage | None:
        search = self.search
        return self.model(search.best, fold) if search and search.best else None

    def predictions(self) -> list[Stage]:
        """The last stage of each fold, for the best settings so far."""
        models = [model for fold in range(self.plan.spec.protocol.folds) if (model := self.best_model(fold))]
        for model in models:
            if model.key not in self._stages:
                self._stages[model.key] = self.graph.predict(model)
        return [self._stages[model.key] for model in models]
