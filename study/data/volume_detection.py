"""Whether a study's files are volumes, where its spec does not say."""

import io
import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from search_spaces.common.errors import InputError
from search_spaces.data_schema import AUTO, Data
from search_spaces.loading import validated
from search_spaces.schema import Spec
from search_spaces.tasks import TASKS
from search_spaces.values import listed
from study.data.images import tiff
from study.data.images.decoding import is_dicom
from study.data.images.files import VOLUMES, ImageFile
from study.data.images.index import Contents, ImageIndex
from study.data.readers import read_listing

TRIED = 5  # files, or rows of a table
_PLAIN_PICTURES = (".png", ".jpg", ".jpeg")


def _some(items: Sequence[ImageFile]) -> Sequence[ImageFile]:
    return items[:: max(len(items) // TRIED, 1)]


def _has_frames(file: ImageFile) -> bool:
    with suppress(Exception):  # decoding names a file that cannot be read
        if is_dicom(file.head()):
            from study.data.images import dicom

            with file.open() as stream:
                return dicom.frames_of(dicom.header_alone(stream)) > 1
        with tiff.opened(io.BytesIO(file.read())) as opened:
            return tiff.frames(opened) > 1
    return False


def _most_are_volumes(files: Sequence[ImageFile]) -> bool:
    """Beside as many ordinary images, files of volumes are often their masks."""
    volumes = sum(file.name.lower().endswith(VOLUMES) for file in files)
    images = (file for file in files if not file.is_volume_file and file.is_image())
    if volumes and len(list(itertools.islice(images, volumes))) < volumes:
        return True
    tried = [file for file in _some(files) if file.is_image()]
    stacks = [file for file in tried if not file.name.lower().endswith(_PLAIN_PICTURES) and _has_frames(file)]
    return 2 * len(stacks) > len(tried)


def _ids_name_series(data: Data) -> bool:
    with suppress(InputError):  # loading says what is wrong
        listing = read_listing(data)
        names = [name for column in listed(data.image or listing.image) for name in listing.table[column][:TRIED]]
        if not any(map(ImageIndex(data.images).find, filter(None, names))):
            return any(map(ImageIndex(data.images, volumes=True, joins_sequences=True).find, filter(None, names)))
    return False


def are_volumes(images: Sequence[Path], masks: Sequence[Path] = (), by_ids: Callable[[], bool] = bool) -> bool:
    """By the files, by the masks, or else by whether the ids name folders of DICOM slices."""
    try:
        files = Contents(images).files
        if _most_are_volumes(files):
            return True
        if all(file.name.lower().endswith(_PLAIN_PICTURES) or not file.is_image() for file in _some(files)):
            return False
        drawn = Contents([path for path in masks if path.suffix.lower() != ".json"]).files
    except InputError:  # loading says what is wrong
        return False
    return any(file.is_volume_file or file.is_segmentation() for file in drawn) or by_ids()


def with_volumes_found(spec: Spec, source: str = "spec") -> Spec:
    """The spec as if it had said so, if its files are volumes and it takes no slices of them."""
    data = spec.data
    if data.has_volumes or "spacing" not in TASKS[data.task].own_keys:
        return spec
    if not are_volumes(data.images, data.masks, lambda: bool(data.labels) and _ids_name_series(data)):
        return spec
    written = {key: getattr(data, key) for key in data.model_fields_set} | {"spacing": AUTO}
    return spec.model_copy(update={"data": validated(Data, written, f"{source}: data (the files are volumes)")})
