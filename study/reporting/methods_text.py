"""A paper's methods section. Each sentence comes from the run's records, and speaks only of what has finished."""

from collections import Counter
from collections.abc import Iterator

from analysis.comparison.comparison import Comparison
from analysis.experiment import Experiment
from analysis.formats import listing, settings_in_words
from analysis.records import CORRUPTIONS, UNCHANGED
from analysis.report.text_table import markdown_text
from search_spaces.augmentation import Augment
from search_spaces.common.errors import count
from study.reporting.references import METHODS, OBJECTIVES, Citations
from study.storage.reader import RunReader

WRITTEN_ANEW = "<!-- `study report` wrote this file. Once you edit it, the next one goes beside it. -->"
EVERY = 1000  # a list in a paper leaves nothing out


def methods_text(reader: RunReader, comparison: Comparison) -> str:
    if not comparison.resampled.variants:
        return f"{WRITTEN_ANEW}\n# Methods\n\nNo variant has finished, so there is nothing to describe yet.\n"
    writer = _Writer(reader, comparison)
    parts = {
        "Data": writer.data,
        "Splits": writer.splits,
        "Models": writer.models,
        "Search and selection": writer.search,
        "Statistics": writer.statistics,
        "Software": writer.software,
    }
    paragraphs = [f"**{title}.** {markdown_text(' '.join(part()))}" for title, part in parts.items()]
    references = ["## References", "\n".join(writer.citations.lines())] if writer.citations.lines() else []
    return "\n\n".join([f"{WRITTEN_ANEW}\n# Methods", *paragraphs, *references]) + "\n"


class _Writer:
    def __init__(self, reader: RunReader, comparison: Comparison) -> None:
        self.reader, self.spec, self.record = reader, reader.spec, reader.manifest.data
        self.comparison, self.experiment = comparison, comparison.experiment
        self.finished, self.citations = list(comparison.resampled.variants.values()), Citations()
        self.cite = self.citations.cite

    def data(self) -> Iterator[str]:
        record, data, task = self.record, self.spec.data, self.experiment.task
        decoding, vectors = record.intake.decoding, record.intake.geometry.is_vector
        kind = "feature vector" if vectors else record.intake.geometry.noun
        names = listing(list(task.names), 12) + (f" ({task.error_unit})" if task.error_unit else "")
        outcomes = "outcome" if len(task.names) == 1 else "outcomes"
        yield f"The data were {count(record.rows, kind)}, and the task was {data.task}, with the {outcomes} {names}."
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
            how = "scaled and padded" if decoding.resize == "pad" else "resized"
            yield f"Images were {how} to {decoding.width} x {decoding.height} pixels."
        if record.intake.columns:
            yield f"The models also received {listing([column.name for column in record.intake.columns], EVERY)}."
        if data.scale:
            yield "The target was learned in pixels, and converted by each image's own scale."
        if not vectors:
            yield from self._augmentation()

    def _augmentation(self) -> Iterator[str]:
        data, frozen = self.spec.data, [variant.axes["transfer"] == "frozen" for variant in self.finished]
        if data.searches_augmentation and not all(frozen):
            but = ", except on frozen backbones, which had none" if any(frozen) else ""
            yield f"The strength of augmentation was one of the settings{but}."
        elif changes := data.fixed_augmentation.model_dump(exclude_defaults=True):
            yield f"Training images were augmented ({settings_in_words(changes)})."

    def splits(self) -> Iterator[str]:
        experiment, folds = self.experiment, self.spec.protocol.folds
        first = self.finished[0].folds[min(self.finished[0].folds)]
        training, validation, test = experiment.training, first["validation"].cases, self.finished[0].test_cases()
        sizes = f"{len(training or ()):,} for training and {len(validation):,} for validation"
        if experiment.crossed:
            yield (
                f"Each of the {len(test):,} rows was tested once, in {folds}-fold cross-validation, and each fold had "
                f"a search of its own. The first fold had {sizes}."
            )
        elif folds == 1 or experiment.repeats:
            yield f"Of the rows, {len(test):,} were held out for testing, with {sizes}."
            if folds > 1:
                yield f"Each model was fitted with {folds} seeds."
        else:
            yield f"Of the rows, {len(test):,} were held out for testing."
            yield f"The rest gave {folds} folds, the first with {sizes}."
        if self.spec.data.split:
            yield f"The column {self.spec.data.split} fixed the split."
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
        finished = {variant.id for variant in self.finished}
        for variant in (variant for variant in self.reader.progress.variants if variant.id in finished):
            network = self.reader.folder.stages[variant.folds[min(variant.folds)].network].params.network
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
        others = len(self.experiment.variants) - len(self.finished)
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
        yield f"Output layers: {self._named('output')}."
        ensembles = self._named("ensemble")
        if ensembles:
            yield f"Ensembles built on the linear output: {ensembles}."
        for name in dict.fromkeys(filter(None, (variant.axes.get("setup") for variant in self.finished))):
            changes = {key: value for key, value in self.reader.manifest.setups[name].changes if value is not None}
            said = "; ".join(f"{key}: {_change(value)}" for key, value in changes.items())
            if changes:
                yield f"The setup {name} changed the data ({said})."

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
            if self.reader.manifest.began_near_defaults:
                yield "A network's search began with its default settings and with set points around them."
            cut = [f"{states[state]:,} {state}" for state in ("pruned", "failed") if states[state]]
            if cut:
                yield f"All searches together had {states.total():,} trials, with {listing(cut)}."
        if self.spec.protocol.calibrate:
            how = (
                self.cite("a temperature", "guo") if self.experiment.task.calibrated_by == "temperature" else "a scale"
            )
            yield f"Each fit's uncertainty was calibrated by {how}, fitted on its validation rows."
        winner = self.comparison.winner
        if winner:
            if len(self.finished) > 1:
                yield f"The pipeline with the best validation {label}, {winner.label}, was chosen."
            whose = "In the first fold its" if winner.crossed else "Its"
            yield f"{whose} settings were: {settings_in_words(dict(winner.settings))}."
        if self.experiment.crossed and len(self.finished) > 1:
            yield "One fold's validation rows are another's test rows, so this choice flatters it a little."
        else:
            yield "No setting, threshold or model was chosen on the rows that tested it."

    def statistics(self) -> Iterator[str]:
        folds, unit = len(self.comparison.resampled.folds), "groups" if self.experiment.grouped else "rows"
        if self.experiment.crossed:
            yield "The folds' test predictions were scored together."
        elif folds > 1:
            yield f"Scores are means over the {folds} fits, on the same test rows."
        yield f"The 95% intervals come from a bootstrap of the test {unit}."
        yield f"They allow for {self.comparison.resampled.what_varies}."
        if any(metric.support for metric in self.experiment.task.every_metric.values()):
            yield "Those of proportions are Clopper-Pearson intervals, at the sample size that the bootstrap implies."
        if len(self.finished) > 1:
            together = ", corrected for all pairs by the studentised range" if len(self.finished) > 2 else ""
            yield f"Pipelines were compared by paired differences on the same resamples{together}."
        names = [by for by in dict.fromkeys(self.comparison.subgroups["by"]) if by in self.spec.data.subgroups]
        if names:
            yield f"Results were broken down by {listing(names, EVERY)}, with no correction for multiplicity."

    def software(self) -> Iterator[str]:
        first, *later = (
            ", ".join(map(" ".join, environment.items())) for environment in self.reader.manifest.environments
        )
        yield f"The study ran with the recipe {self.spec.recipe} and the seed {self.spec.protocol.seed}, on {first}."
        yield from (f"It was continued on {environment}." for environment in later)


def _change(value: object) -> str:
    if isinstance(value, Augment):
        return settings_in_words(value.model_dump(exclude_defaults=True)) or "none"
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value)) or "none"
    return str(value)
