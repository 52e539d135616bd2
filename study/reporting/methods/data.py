"""The rows, their augmentation and their splits."""

from collections.abc import Iterator

from analysis.experiment import Experiment
from analysis.formats import listing, settings_in_words, with_unit_once
from analysis.records import CORRUPTIONS, UNCHANGED
from search_spaces.augmentation import FAMILIES, Augment
from search_spaces.common.errors import count
from study.reporting.methods.paragraph import EVERY, Paragraph

_TASK_NAMES = {"box": "the regression of a bounding box", "multilabel": "multilabel classification"}


class Data(Paragraph):
    def sentences(self) -> Iterator[str]:
        record, data, task = self.record, self.spec.data, self.experiment.task
        decoding, vectors = record.intake.decoding, record.intake.geometry.is_vector
        kind = "feature vector" if vectors else record.intake.geometry.noun
        masks = record.intake.masks
        names = with_unit_once(listing(list(task.names), EVERY), "" if masks else task.error_unit)
        outcomes = "structure" if masks else "outcome"
        outcomes = "classes" if task.classes else outcomes + "s" * (len(task.names) > 1)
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
            yield "Values from {:g} to {:g} were mapped to {} bits.".format(*window, 16 if decoding.deep else 8)
        if decoding.scan:
            yield f"Whole volumes went to 3D networks ({decoding.scan.in_words()})."
            yield "Whatever of that was not fixed beforehand was planned on the first fold's training volumes."
            if masks:
                yield "Half of the training patches lay on a structure, and prediction used overlapping windows."
        elif not vectors:
            how = "scaled and padded" if decoding.resize == "pad" else "stretched"
            yield f"The models took images of {decoding.width} x {decoding.height} pixels."
            yield f"Any of another size was {how} to that."
        if record.intake.columns:
            yield f"The models also received {listing([column.name for column in record.intake.columns], EVERY)}."
        if masks and masks.readers > 1:
            yield f"There were {masks.readers} readers, and a pixel's target was the share of them who included it."
        if data.is_length:
            yield "The target was learned in pixels, and converted by each image's own scale."
        if not vectors:
            yield from self._augmentation()

    def _augmentation(self) -> Iterator[str]:
        """As the fits' own records have it."""
        used = {variant: params.augment or Augment() for variant, params in self.networks.items()}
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
            for member in self.chosen:
                own, whose = changes[member.id], "The chosen pipeline's" if member is winner else f"For {member.label},"
                yield f"{whose} training images were {f'augmented ({own})' if own else 'not augmented'}."
        networks = self.networks.values()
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
    def _searched_augmentation(self) -> bool:
        drawn = [
            {str(trial.params.get(name)) for trial in variant.trials} for variant in self.finished for name in FAMILIES
        ]
        return any(len(values) > 1 for values in drawn)


class Splits(Paragraph):
    def sentences(self) -> Iterator[str]:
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
