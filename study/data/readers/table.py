"""Label tables beside folders or zips of images."""

from search_spaces.common.errors import InputError
from search_spaces.data_schema import Data, Source
from search_spaces.values import listed
from study.data.readers.listing import Listing
from study.data.tables.reading import read_table
from study.data.tables.table import Table, pool
from trainables.extension.registry import register


def named_columns(source: Source) -> list[str]:
    """Every column that the spec mentions."""
    names: list[str | None] = [*listed(source.image), *source.where]
    if isinstance(source, Data):
        names += [
            *source.target,
            source.split,
            source.group_column,
            *listed(source.case),
            source.scale_column,
            *source.inputs,
            *source.subgroups,
        ]
    return [name for name in names if name]


@register("reader", "table")
def read(source: Source) -> Listing:
    if not source.labels or not source.images:
        raise InputError("data: give both labels (a table) and images (a folder or a zip).")
    return Listing(read_labels(source), source.images)


def read_labels(source: Source) -> Table:
    wanted = named_columns(source)
    return pool([read_table(path, wanted, source) for path in source.labels], wanted)
