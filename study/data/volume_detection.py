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
    if file.name.lower().endswith(_PLAIN_PICTURES):
        return False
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
    stacks = [file for file in tried if file.is_segmentation() or _has_frames(file)]
    return 2 * len(stacks) > len(tried)


def _by_the_ids(data: Data) -> bool | None:
    """None if there is no table, or if its first ids name nothing."""
    with suppress(InputError):  # loading says what is wrong
        listing = read_listing(data) if data.labels else None
        columns = listed(data.image or listing.image) if listing else []
        names = [name for column in columns for name in listing.table[column][:TRIED] if name] if listing else []
        flat, volumes = ImageIndex(data.images), ImageIndex(data.images, volumes=True, joins_sequences=True)
        images = [file for name in names for file in flat.find(name) if file.is_image()]
        if images:
            return 2 * sum(map(_has_frames, images)) > len(images)
        return any(map(volumes.find, names)) or None
    return None


def are_volumes(
    images: Sequence[Path], masks: Sequence[Path] = (), by_ids: Callable[[], bool | None] = lambda: None
) -> bool:
    """By what the ids name, or else by most of the files, or else by most of the masks."""
    try:
        files = Contents(images).files
        has_volumes = any(file.is_volume_file for file in files)
        if not has_volumes and all(
            file.name.lower().endswith(_PLAIN_PICTURES) or not file.is_image() for file in _some(files)
        ):
            return False
        named = by_ids()
        if named is not None:
            return named
        drawn = Contents([path for path in masks if path.suffix.lower() != ".json" and path not in images]).files
    except InputError:  # loading says what is wrong
        return False
    beside = [file for file in files if masks and (file.is_volume_file or file.is_segmentation())]
    are_slices = any(file.is_image() and is_dicom(file.head()) for file in _some(files))
    return _most_are_volumes(files) or _most_are_volumes(drawn) or bool(beside and are_slices and not drawn)


def with_volumes_found(spec: Spec, source: str = "spec") -> Spec:
    """The spec as if it had said so, if its files are volumes and it takes no slices of them."""
    data = spec.data
    if data.slices or "spacing" in data.model_fields_set or "spacing" not in TASKS[data.task].own_keys:
        return spec
    if not are_volumes(data.images, data.masks, lambda: _by_the_ids(data)):
        return spec
    written = {key: getattr(data, key) for key in data.model_fields_set} | {"spacing": AUTO}
    return spec.model_copy(update={"data": validated(Data, written, f"{source}: data (the files are volumes)")})
