"""How settings, the pipeline and its thresholds were chosen."""

from collections import Counter
from collections.abc import Iterator

from analysis.blend import PARTS, members_in_words
from analysis.formats import duration, listing, settings_in_words
from analysis.metrics.calibration import SPREAD_BOUND
from analysis.metrics.findings import FEWEST_CASES
from search_spaces.common.errors import count
from study.reporting.methods.paragraph import EVERY, Paragraph
from study.reporting.methods.references import OBJECTIVES


class Selection(Paragraph):
    def sentences(self) -> Iterator[str]:
        searches = [
            trials for variant in self.finished for trials in (variant.trials, *variant.later_searches.values())
        ]
        ended = [
            [trial.state for trial in trials if trial.state not in ("running", "interrupted")] for trials in searches
        ]
        states = Counter(state for own in ended for state in own)
        fewest, most = min(map(len, ended)), max(map(len, ended))
        label = self.experiment.task.metrics[self.experiment.objective].label
        objective = self.cite(*OBJECTIVES.get(self.experiment.objective, (label,)))
        if most < 2:
            yield f"Settings were not searched: each pipeline had one trial. The objective was the {objective}."
        else:
            trials = count(most, "trial") if fewest == most else f"{fewest} to {most} trials"
            yield f"Each pipeline's settings were searched for the best validation {objective}, in {trials}"
            yield f"with {self.cite('Optuna', 'akiba')}."
            yield from self._where_searched()
            if self.reader.manifest.began_near_defaults:
                yield "A network's search began with its default settings and with fixed variations of them."
            cut = [f"{states[state]:,} {state}" for state in ("pruned", "failed") if states[state]]
            if cut:
                yield f"All searches together had {states.total():,} trials, with {listing(cut)}."
        if self._stretched:
            yield "Where a fit's predicted standard deviation differed from its validation RMSE"
            yield f"by more than a factor of {SPREAD_BOUND}, it was scaled to that factor."
        if self.spec.protocol.calibrate and not self.experiment.task.always_calibrated:
            how = (
                self.cite("a temperature", "guo") if self.experiment.task.calibrated_by == "temperature" else "a scale"
            )
            yield f"Each fit's uncertainty was calibrated by {how}, fitted on its validation rows."
        histories = [history for variant in self.finished for history in variant.histories.values()]
        if any(history.out_of_time for history in histories):
            yield f"A time limit of {duration(self.spec.protocol.time_limit or 0)} set how long networks were trained."
        yield from self._blend()
        winner = self.comparison.winner
        if winner and len(self.finished) > 1:
            yield f"The pipeline with the best validation {label}, {winner.label}, was chosen."
            yield from self._how_chosen()
        for member in self.chosen:
            whose = "In the first fold its" if member.crossed else "Its"
            if member is not winner:
                whose = f"For {member.label}, {whose.lower()}"
            yield f"{whose} settings were: {settings_in_words(dict(member.settings))}."
            for settings in list(member.network_settings.values())[:1]:
                yield f"The network that it builds on was trained with: {settings_in_words(settings)}."
            if member.kept_epochs:
                epochs = listing(list(map(str, member.kept_epochs.values())), EVERY)
                yield f"Validation rows chose the epoch whose weights were kept, which fold by fold was {epochs}."
        yield from self._thresholds()
        if self.reader.manifest.redone:
            yield f"After a first run, {listing(list(self.reader.manifest.redone), EVERY)} was trained again."
        final = self.comparison.final()
        if self.experiment.crossed and len(self.finished) > 1:
            yield "One fold's validation rows are another's test rows, so this choice may flatter it."
            yield "The main scores are therefore nested: each fold's own validation rows chose its pipeline."
            if final and final.is_winner:
                yield "All chose the same."
        elif not self.reader.manifest.redone:
            yield "No setting, model or threshold behind these scores was chosen on the rows that tested it."

    def _where_searched(self) -> Iterator[str]:
        folds = len(self.comparison.resampled.folds)
        if self.experiment.crossed:
            yield "Each fold had a search of its own."
        elif folds > 1:
            ensembles = self.reader.manifest.ensembles_fold if self.ensembles else 0
            others = f", and ensembles on fold {ensembles}" if ensembles else ""
            yield f"Of the folds 0 to {folds - 1}, networks were searched on fold 0{others}."
            yield "The other folds took the same settings."

    @property
    def _stretched(self) -> bool:
        stages, variants = self.reader.folder.stages, self.reader.progress.variants
        return any(stages[fold.model].stretched for variant in variants for fold in variant.folds.values())

    def _blend(self) -> Iterator[str]:
        for blend in (variant for variant in self.compared if variant.blend):
            selection = self.cite("greedy selection on validation rows", "caruana")
            yield f"One more pipeline, blend, mixed the others by {selection}."
            whose = "On average over the folds its" if blend.crossed else "Its"
            yield f"{whose} weights were {members_in_words(blend, self.finished)}."
            yield f"Its own validation score was cross-fitted in {PARTS} parts."

    def _how_chosen(self) -> Iterator[str]:
        experiment, folds = self.experiment, self.comparison.resampled.folds
        fresh = [f"fold {fold}" for fold in folds if fold not in experiment.searched_folds]
        if 0 < len(fresh) < len(folds):
            yield f"That score was from the folds that no search had used ({listing(fresh, EVERY)})."
        best, second, *_ = sorted(map(experiment.validation_rank, self.compared))
        if best[0] == second[0] and best != second:
            yield "Of those with an equal score, it had the lowest validation NLL."

    def _thresholds(self) -> Iterator[str]:
        task, winner = self.experiment.task, self.comparison.winner
        if task.classes:
            yield "A case's answer was its likeliest class."
            if task.positive_index is not None:
                yield "The other operating points' thresholds were set on the fits' predictions of validation rows."
        elif task.labels:
            yield "Each fit called a finding from the threshold with the highest Youden's index on its validation rows,"
            yield f"or from their prevalence if they had fewer than {FEWEST_CASES} cases with it or without it."
        if winner and task.chooses_confidence:
            yield f"The chosen pipeline ranked cases by {task.confidence_name(winner.confidence_function)}."
