"""Which scan each volume of masks belongs to."""

from collections.abc import Sequence
from contextlib import suppress

from study.data.images.files import ImageFile
from study.data.masks.dicom_seg import referenced_series, series_of
from study.data.masks.names import ImageNames, Match, folders_of, without_orphans


def _flattened(name: str) -> str:
    return name.replace("/", "_")


def _by_names(files: Sequence[ImageFile], index: ImageNames) -> list[Match | None]:
    """By the files' own names; or else by their folders', as where each has a ct.nii.gz and a liver.nii.gz."""
    matches = [index.match(file.name) for file in files]
    tops = [name.split("/")[0] for name in index.names]
    for aliases in ([tops] if len(set(tops)) == len(tops) else []) + [list(map(_flattened, index.names))]:
        if not any(match and len(match.images) == 1 for match in matches):
            by_alias = ImageNames(aliases)
            by_folders = [by_alias.match(_flattened(file.name)) for file in files]
            matches = by_folders if any(by_folders) else matches
    return without_orphans(matches)


def match_volumes(files: Sequence[ImageFile], index: ImageNames, scans: Sequence[ImageFile]) -> list[Match | None]:
    """A DICOM SEG names its series, which holds whatever the file is called."""
    matches = _by_names(files, index)
    referenced = {place: referenced_series(file) for place, file in enumerate(files) if file.is_segmentation()}
    places = {}
    for place, scan in enumerate(scans if referenced else ()):
        for own in dict(scan.sequences).values() or [scan]:
            with suppress(Exception):  # it is no DICOM
                places[series_of(own)] = place
    for place, series in referenced.items():
        if series and places:
            matches[place] = (
                Match([places[series]], folders_of(files[place].name), (), ()) if series in places else None
            )
    return matches
