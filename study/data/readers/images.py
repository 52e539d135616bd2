"""Images with no table, whose targets are their masks."""

from search_spaces.common.errors import InputError
from search_spaces.data_schema import Source
from study.data.images.index import Contents
from study.data.masks.finding import masks_among_images
from study.data.readers.folders import part_of
from study.data.readers.listing import Listing
from study.data.tables.table import Table
from trainables.extension.registry import register


@register("reader", "images")
def read(source: Source) -> Listing:
    """Folders such as train and test fix the split, if every image is in one."""
    contents, masks = Contents(source.images), masks_among_images(source.images, source.masks, source.has_volumes)
    others = (file for file in contents.files if file.location not in masks)
    contents.files = [file for file in others if not file.name.lower().endswith(".json")]
    files = contents.images(source.has_volumes, joins_sequences=source.has_volumes)
    if not files:
        raise InputError("data.images: there are no images in it, besides any masks.")
    columns = {"image": [file.name for file in files]}
    parts = [{part_of(folder) for folder in file.name.split("/")[:-1]} - {None} for file in files]
    is_split = all(len(own) == 1 for own in parts) and {"train"} < set().union(*parts)
    if is_split:
        columns["split"] = [str(own.pop()) for own in parts]
    table = Table.of(columns, "data.images")
    return Listing(
        table, source.images, "image", split="split" if is_split else None, files=files, warnings=contents.notes
    )
