"""The pipelines that were compared."""

from collections.abc import Iterator

from analysis.formats import listing, settings_in_words
from search_spaces.augmentation import Augment
from search_spaces.common.errors import count
from search_spaces.tasks import TASKS
from study.reporting.methods.paragraph import EVERY, Paragraph
from study.reporting.methods.references import METHODS
from study.storage.records import SOURCE_NAMES


class Models(Paragraph):
    def sentences(self) -> Iterator[str]:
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
        networks = [params.network for params in self.networks.values()]
        if self.record.intake.masks:
            yield "A decoder joined the backbone's feature maps, and gave each pixel a probability for each structure."
            yield "It was trained on the sum of cross-entropy and a Dice loss."
            yield "For each structure, a temperature and the least peak probability at which it is drawn"
            yield "were fitted on validation rows,"
            yield "and so were the corrections of the expected Dice and of any measure."
        elif TASKS[self.spec.data.task].has_box and any(
            own.settings.get("box_map") and own.transfer != "frozen" for own in networks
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

    def _enlargements(self) -> Iterator[str]:
        for network in (params.network for params in self.networks.values()):
            if network.enlarged:
                height, width = network.enlarged
                yield f"{width} x {height} for {network.backbone} ({network.transfer})"

    def _named(self, axis: str) -> str:
        values = dict.fromkeys(variant.axes[axis] for variant in self.finished)
        records = self.reader.manifest.variants
        own = {v.axes[axis] for v in self.finished if SOURCE_NAMES.get(axis) in records[v.id].definition}
        known = {name: words for name, words in METHODS[axis].items() if name not in own}  # a plug-in may replace one
        return listing(
            [self.cite(*known.get(value, (value,))) for value in values if value != "none" or value in known], EVERY
        )

    def _ensemble_sizes(self) -> Iterator[str]:
        depths = {
            variant.axes["layers"] for variant in self.finished if variant.axes["ensemble"] not in ("none", "deep")
        }
        words = [
            "all layers" if depth == "all" else f"the last {count(int(depth), 'layer')}" for depth in sorted(depths)
        ]
        if words:
            which = "But for independently trained networks, their" if "deep" in self.ensembles else "Their"
            layers = " or ".join(words).replace("last 1 layer", "last layer")
            yield f"{which} members shared one trained network, and differed in {layers}."


def _change(value: object) -> str:
    if isinstance(value, Augment):
        return settings_in_words(value.model_dump(exclude_defaults=True)) or "none"
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value)) or "none"
    return str(value)
