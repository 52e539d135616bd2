"""A paper's methods section. Each sentence comes from the run's records, and speaks only of what has finished."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from analysis.blend import PARTS, members_in_words
from analysis.comparison.comparison import Comparison
from analysis.experiment import Experiment, VariantResult
from analysis.formats import duration, listing, settings_in_words, with_unit_once
from analysis.metrics.calibration import SPREAD_BOUND
from analysis.metrics.findings import FEWEST_CASES
from analysis.records import CORRUPTIONS, UNCHANGED
from analysis.report.text_table import markdown_text
from search_spaces.augmentation import FAMILIES, Augment
from search_spaces.common.errors import count
from study.reporting.references import METHODS, OBJECTIVES, Citations
from study.reporting.statistics_text import statistics
from study.storage.reader import RunReader
from trainables.configs import StageParams

WRITTEN_ANEW = "<!-- `study report` wrote this file. Once you edit it, the next one goes beside it. -->"
EVERY = 1000  # a list in a paper leaves nothing out
_TASK_NAMES = {"box": "the regression of a bounding box", "multilabel": "multilabel classification"}


def methods_text(reader: RunReader, comparison: Comparison) -> str:
    if not comparison.resampled.variants:
        return f"{WRITTEN_ANEW}\n# Methods\n\nNo variant has finished, so there is nothing to describe yet.\n"
    writer = _Writer(reader, comparison)
    parts = {
        "Data": writer.data,
        "Splits": writer.splits,
        "Models": writer.models,
        "Search and selection": writer.search,
        "Statistics": lambda: statistics(comparison, writer.citations),
        "Software": writer.software,
    }
    paragraphs = [f"**{title}.** {markdown_text(' '.join(part()))}" for title, part in parts.items()]
    references = ["## References", "\n".join(writer.citations.lines())] if writer.citations.lines() else []
    return "\n\n".join([f"{WRITTEN_ANEW}\n# Methods", *paragraphs, *references]) + "\n"


class _Writer:
    def __init__(self, reader: RunReader, comparison: Comparison) -> None:
        self.reader, self.spec, self.record = reader, reader.spec, reader.manifest.data
        self.comparison, self.experiment = comparison, comparison.experiment
        self.compared, self.citations = list(comparison.resampled.variants.values()), Citations()
        self.finished = [variant for variant in self.compared if not variant.blend]
        self.cite = self.citations.cite

    def data(self) -> Iterator[str]:
        record, data, task = self.record, self.spec.data, self.experiment.task
        decoding, vectors = record.intake.decoding, record.intake.geometry.is_vector
        kind = "feature vector" if vectors else record.intake.geometry.noun
        names = with_unit_once(listing(list(task.names), EVERY), task.error_unit)
        outcomes = "classes" if task.classes else "outcome" + "s" * (len(task.names) > 1)
        job = _TASK_NAMES.get(data.task, data.task)
        yield f"The data were {count(record.rows, kind)}, and the task was {job}, with the {outcomes} {names}."
        if task.positive_index is not None:
            yield f"The positive class was {task.names[task.positive_index]}."
        if record.dropped:
            yield f"Rows left out: {listing([f'{rows:,} ({why})' for why, rows in record.dropped.items()], EVERY)}."
        if data.where:
            yield f"Rows were selected by {listing(list(data.where), EVERY)}."
        if decoding.slices:
            yield f"{decoding.slices} slices were taken from each volume."
        window = decoding.window or decoding.measured_window
        if window:
            yield "Values from {:g} to {:g} were mapped to 8 bits.".format(*window)
        if not vectors:
            how = "scaled and padded" if decoding.resize == "pad" else "stretched"
            yield f"The models took images of {decoding.width} x {decoding.height} pixels."
            yield f"Any of another size was {how} to that."
        if record.intake.columns:
            yield f"The models also received {listing([column.name for column in record.intake.columns], EVERY)}."
        if data.scale:
            yield "The target was learned in pixels, and converted by each image's own scale."
        if not vectors:
            yield from self._augmentation()

    def _augmentation(self) -> Iterator[str]:
        """As the fits' own records have it."""
        used = {variant: params.augment or Augment() for variant, params in self._networks.items()}
        changes = {variant: settings_in_words(own.model_dump(exclude_defaults=True)) for variant, own in used.items()}
        winner, kinds = self.comparison.winner, set(changes.values())
        if self._searched_augmentation:
            yield "The strength of augmentation was searched for the networks that were trained whole."
            if kinds == {""}:
                yield "The final fits used none."
        if kinds == {""}:
            return
        if len(kinds) == 1:
            yield f"Training images were augmented ({kinds.pop()})."
        elif winner:
            for member in self._chosen:
                own, whose = changes[member.id], "The chosen pipeline's" if member is winner else f"For {member.label},"
                yield f"{whose} training images were {f'augmented ({own})' if own else 'not augmented'}."
        networks = self._networks.values()
        if any(own.auto_augment and own.network.settings["schedule"] == "decay" for own in networks):
            yield "Rotation, shift and zoom grew up to 2.5-fold where the validation NLL rose, and fell at the end."
        if any(own.network.corrects_changes for own in networks):
            yield "In training, a learned layer corrected each image's features for the change that was made to it."
        stages = self.reader.folder.stages
        copies = {
            name
            for own in self.reader.progress.variants
            for keys in own.folds.values()
            for name in stages[keys.network].tta
        }
        if copies:
            which = " and a ".join(sorted(copies))
            yield f"Where that lowered the validation NLL, features were averaged with a {which} copy's."

    @property
    def _chosen(self) -> list[VariantResult]:
        """The winner, or the variants that it blends."""
        winner = self.comparison.winner
        if not (winner and winner.blend):
            return [winner] if winner else []
        return winner.members_among(self.finished)

    @cached_property
    def _networks(self) -> dict[str, StageParams]:
        """What trained each finished variant's network in its first fold."""
        finished, stages = {variant.id for variant in self.finished}, self.reader.folder.stages
        variants = (variant for variant in self.reader.progress.variants if variant.id in finished)
        return {variant.id: stages[variant.folds[min(variant.folds)].network].params for variant in variants}

    @property
    def _stretched(self) -> bool:
        stages, variants = self.reader.folder.stages, self.reader.progress.variants
        return any(stages[fold.model].stretched for variant in variants for fold in variant.folds.values())

    @property
    def _searched_augmentation(self) -> bool:
        drawn = [
            {str(trial.params.get(name)) for trial in variant.trials} for variant in self.finished for name in FAMILIES
        ]
        return any(len(values) > 1 for values in drawn)

    def splits(self) -> Iterator[str]:
        experiment, folds = self.experiment, self.spec.protocol.folds
        first = self.finished[0].folds[min(self.finished[0].folds)]
        training, validation, test = experiment.training, first["validation"].cases, self.finished[0].test_cases()
        sizes = f"{len(training or ()):,} for training and {len(validation):,} for validation"
        if experiment.crossed:
            yield (
                f"Each of the {len(test):,} rows was tested once, in {folds}-fold cross-validation. The first fold "
                f"had {sizes}."
            )
        elif folds == 1 or experiment.repeats:
            yield f"Of the rows, {len(test):,} were held out for testing, with {sizes}."
            if folds > 1:
                yield f"Each model was fitted with {folds} seeds."
        else:
            yield f"Of the rows, {len(test):,} were held out for testing."
            yield f"The rest gave {folds} folds, the first with {sizes}."
        if self.record.fixed_parts:
            held_out = [part for part in ("validation", "test") if part in self.record.fixed_parts]
            what = f"which rows were for {listing(held_out)}" if held_out else "which rows were held out"
            column = f", in the column {self.spec.data.split}," if self.spec.data.split else ""
            yield f"The data's own split{column} fixed {what}."
        else:
            yield "Rows were assigned at random, stratified by the outcome."
        if not experiment.grouped:
            yield "Rows were not grouped by patient."
        elif training and not set(first["test"].cases.groups) & {*training.groups, *validation.groups}:
            sources = [source.strip("'") for source in self.record.grouped_by]
            by = f" (by {listing(sources, EVERY)})" if self.record.grouped_by else ""
            yield f"No group{by} that a model was tested on was among its training or validation rows."
        if experiment.twins:
            rows = count(len(experiment.twins), "test row")
            yield f"Scores are given with and without the {rows} that had a copy or near copy among the other rows."
        for name in experiment.sites:
            there = experiment.tested_on(name)
            if there.test_cases:
                rows = count(len(there.test_cases), "row")
                yield f"{self._tested(there)} tested on the external set {name} ({rows})."
        there = experiment.tested_on(UNCHANGED) if experiment.degraded else experiment
        if experiment.degraded and there.test_cases:
            kinds = listing(list(CORRUPTIONS), EVERY)
            copies = f"copies of {len(there.test_cases):,} of the test {experiment.row_kind}s"
            yield f"{self._tested(there)} tested on {copies}, degraded in five steps by {kinds}."
        outliers = first.get("ood")
        if outliers:
            yield f"Their uncertainty was also scored on {count(len(outliers.cases), 'out-of-distribution image')}."

    def _tested(self, there: Experiment) -> str:
        """A variant that was added after `study test` has not met its set."""
        tested, winner = {result.id for result in there.tested}, self.comparison.winner
        number = sum(result.id in tested for result in self.finished)
        if number == len(self.finished):
            return "The same models were"
        but = ", but not the chosen one," if winner and winner.id not in tested else ""
        return f"The models of {number} of the {len(self.finished)} pipelines{but} were"

    def _enlargements(self) -> Iterator[str]:
        for network in (params.network for params in self._networks.values()):
            if network.enlarged:
                height, width = network.enlarged
                yield f"{width} x {height} for {network.backbone} ({network.transfer})"

    def _named(self, axis: str) -> str:
        values = dict.fromkeys(variant.axes[axis] for variant in self.finished)
        known = METHODS[axis]
        return listing(
            [self.cite(*known.get(value, (value,))) for value in values if value != "none" or value in known], EVERY
        )

    def models(self) -> Iterator[str]:
        yield f"{count(len(self.finished), 'pipeline').capitalize()} finished."
        others = len(self.experiment.variants) - len(self.compared)
        if others:
            yield f"A further {others} failed, stopped early or had not finished, and took no part in the comparison."
        yield f"Backbones: {self._named('backbone')}, starting from {self._named('transfer')}."
        for name, commit in self.reader.manifest.hub_commits.items():
            yield f"{name} was that of commit {commit} on the Hugging Face hub."
        sizes = list(dict.fromkeys(self._enlargements()))
        if sizes:
            yield f"Images were enlarged to {listing(sizes, EVERY)}."
        pretraining = self._named("pretraining")
        if pretraining:
            yield f"Pre-training on the training rows, where used: {pretraining}."
        if self.record.intake.geometry.is_tiled:
            yield self.cite("The features of a case's images were pooled by attention", "ilse") + "."
        if any(
            own.network.settings.get("box_map") and own.network.transfer != "frozen" for own in self._networks.values()
        ):
            yield "A backbone with feature maps learned a map of the box, whose moments were the output layer's input."
        yield f"Output layers: {self._named('output')}."
        ensembles = self._named("ensemble")
        if ensembles:
            yield f"Ensembles built on the linear output: {ensembles}."
            yield from self._ensemble_sizes()
        if self.experiment.task.calibrated_by == "scale" and any(v.axes["output"] == "linear" for v in self.finished):
            yield "A linear output's noise variance was one constant for each outcome, fitted on validation rows."
        for name in dict.fromkeys(filter(None, (variant.axes.get("setup") for variant in self.finished))):
            changes = {key: value for key, value in self.reader.manifest.setups[name].changes if value is not None}
            said = "; ".join(f"{key}: {_change(value)}" for key, value in changes.items())
            if changes:
                yield f"The setup {name} changed the data ({said})."

    def _ensemble_sizes(self) -> Iterator[str]:
        depths = {
            variant.axes["layers"] for variant in self.finished if variant.axes["ensemble"] not in ("none", "deep")
        }
        words = [
            "all layers" if depth == "all" else f"the last {count(int(depth), 'layer')}" for depth in sorted(depths)
        ]
        if words:
            which = "But for independently trained networks, their" if "deep" in self._ensembles else "Their"
            layers = " or ".join(words).replace("last 1 layer", "last layer")
            yield f"{which} members shared one trained network, and differed in {layers}."

    def _where_searched(self) -> Iterator[str]:
        folds = len(self.comparison.resampled.folds)
        if self.experiment.crossed:
            yield "Each fold had a search of its own."
        elif folds > 1:
            ensembles = self.reader.manifest.ensembles_fold if self._ensembles else 0
            others = f", and ensembles on fold {ensembles}" if ensembles else ""
            yield f"Of the folds 0 to {folds - 1}, networks were searched on fold 0{others}."
            yield "The other folds took the same settings."

    @property
    def _ensembles(self) -> set[str]:
        return {variant.axes["ensemble"] for variant in self.finished} - {"none"}

    def search(self) -> Iterator[str]:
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
        if self.spec.protocol.calibrate:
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
        for member in self._chosen:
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
        final = self.comparison.final()
        if self.experiment.crossed and len(self.finished) > 1:
            yield "One fold's validation rows are another's test rows, so this choice may flatter it."
            yield "The main scores are therefore nested: each fold's own validation rows chose its pipeline."
            if final and final.is_winner:
                yield "All chose the same."
        else:
            yield "No setting, model or threshold behind these scores was chosen on the rows that tested it."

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
        if winner and len(task.prediction_type.confidence_functions) > 1:
            yield f"The chosen pipeline ranked cases by {task.confidence_name(winner.confidence_function)}."

    def software(self) -> Iterator[str]:
        first, *later = (
            ", ".join(map(" ".join, environment.items())) for environment in self.reader.manifest.environments
        )
        recipe, seed = self.spec.recipe, self.spec.protocol.seed
        yield f"The study ran with the training recipe {recipe} and the seed {seed}, on {first}."
        yield from (f"It was continued on {environment}." for environment in later)


def _change(value: object) -> str:
    if isinstance(value, Augment):
        return settings_in_words(value.model_dump(exclude_defaults=True)) or "none"
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value)) or "none"
    return str(value)
