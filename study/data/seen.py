"""What a study has seen. Its own images and patients in another set would flatter it without any sign."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from search_spaces.common.errors import count, some
from search_spaces.common.patients import INDEPENDENT
from study.data.copies import copy_sets
from study.data.dataset import Dataset
from study.data.groups import key_digests
from study.data.inspection import Inspection

CHANCE_COPIES = 0.01  # the share of a set that may pass for near copies by chance
SCALE_RATIO = 3  # by which a set's usual pixel may be shorter or longer than any of the study's


@dataclass(frozen=True)
class Seen:
    names: Sequence[str]  # of the targets or classes
    patients: NDArray[np.uint64]  # the digests of their ids
    digests: NDArray[np.uint64] | None  # of the images; None if they cannot be had
    data: Dataset | None = None  # the study's own, if it is at hand

    @classmethod
    def of(cls, data: Dataset) -> "Seen":
        return cls(data.names, data.patients.digests(), data.every_image[1], data)

    def refuse(self, new: Dataset, inspection: Inspection, is_independent: bool) -> None:
        """`is_independent` if the set's own block says that its ids are not the study's patients."""
        self._refuse_images(new, inspection)
        if self.data is not None and new.geometry.scaled:
            _refuse_another_unit(new, self.data, inspection)
        if is_independent or not len(self.patients):
            return
        for sign in new.patients.signs:
            written, keys = dict(zip(sign.keys, sign.written, strict=True)), sorted(sign.telling_keys)
            shared = [
                written[key] for key, seen in zip(keys, np.isin(key_digests(keys), self.patients), strict=True) if seen
            ]
            if shared:
                return inspection.ask(
                    f"{count(len(shared), 'patient')} that the study has seen, by {sign.source}: {some(shared)}. Use "
                    "new ones. If only the numbers coincide, put the site's name before its ids, or give the set "
                    f"group: {INDEPENDENT}."
                )
        if not any(sign.telling_keys for sign in new.patients.signs):
            text = "It names no patients, so none could be compared with the study's"
            inspection.warn(text + (", and its rows count as independent" if new.groups is None else ""))

    def _refuse_images(self, new: Dataset, inspection: Inspection) -> None:
        if self.digests is None:
            text = "Its images could not be compared with the study's own, which are gone"
            return inspection.warn(text, "--data FOLDER finds them.")
        rows, digests = new.every_image
        copies = list(new.ids[np.unique(rows[np.isin(digests, self.digests)])])
        if copies:
            inspection.ask(f"{count(len(copies), 'image')} that the study has seen: {some(copies)}. Use new ones.")
        if inspection.problems or self.data is None:
            return
        own = self.data.pictures
        sets = copy_sets([own, new.pictures])
        near = list(new.ids[np.unique(rows[np.isin(sets[len(own.digests) :], sets[: len(own.digests)])])])
        text = f"{count(len(near), 'image')} that the study has seen, but for compression, a crop or a mark"
        if len(near) > CHANCE_COPIES * len(new):
            inspection.ask(f"{text}: {some(near)}. Use new ones.")
        elif near:
            inspection.warn(f"It may have {text}", f"{some(near)}.")


def _refuse_another_unit(new: Dataset, own: Dataset, inspection: Inspection) -> None:
    usual, known = float(np.median(new.inputs.pixel_length)), own.inputs.pixel_length
    if not known.min() / SCALE_RATIO <= usual <= known.max() * SCALE_RATIO:
        inspection.ask(
            f"its scale makes one of the model's pixels {usual:.3g} long, and the study's are {known.min():.3g} to "
            f"{known.max():.3g}. Give its data.scale in the target's unit."
        )
