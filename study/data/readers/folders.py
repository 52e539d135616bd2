"""A folder for each class, directly or under train, val and test. Also images with no labels at all."""

from search_spaces.errors import InputError
from search_spaces.schema import Source
from study.data.images.files import may_be_image, walk
from study.data.readers.listing import Listing
from study.data.splits import PART_NAMES
from study.data.tables.table import Table
from trainables.registry import register


@register("reader", "folders")
def read(source: Source) -> Listing:
    names = [file.name for root in source.images for file in walk(root) if may_be_image(file.name)]
    if not names:
        raise InputError(f"data.images: there are no images in {', '.join(map(str, source.images))}.")
    folders = [name.split("/")[:-1] for name in names]
    while all(len(each) > 1 and each[0] == folders[0][0] for each in folders):  # a zip's outer folder
        folders = [each[1:] for each in folders]
    columns = {"file": names}
    if has_split := all(len(each) > 1 and each[0].casefold() in PART_NAMES for each in folders):
        columns["split"], folders = [each[0] for each in folders], [each[1:] for each in folders]
    columns["class"] = [each[0] if each else "" for each in folders]
    columns["subfolder"] = [each[1] if len(each) > 1 else "" for each in folders]  # often the patient
    table = Table.of(columns, "the list of files")
    return Listing(table, source.images, image="file", target=["class"], split="split" if has_split else None)
