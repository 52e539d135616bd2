"""The RSNA bone-age set, in RSNA's and Kaggle's layouts: up to three tables, each with its own header."""

from pathlib import Path

from analysis.records import Note
from search_spaces.common.errors import InputError
from search_spaces.data_schema import Source
from study.data.images.index import Contents
from study.data.readers.listing import Listing
from study.data.tables.reading import read_table
from study.data.tables.table import Table, pool
from trainables.extension.registry import register

_RENAME = {
    "Image ID": "id",
    "Case ID": "id",
    "Bone Age (months)": "boneage",
    "Ground truth bone age (months)": "boneage",
    "Sex": "male",
}
_COLUMNS = ("id", "boneage", "male")


@register("reader", "bone-age")
def read(source: Source) -> Listing:
    folders = [root for root in source.images if root.is_dir()]
    table_paths = sorted(
        path for folder in folders for kind in ("csv", "xlsx") for path in folder.rglob(f"[!.~]*.{kind}")
    )
    tables: list[Table] = []
    warnings = []
    for path in source.labels or table_paths:
        try:
            table = read_table(path, _COLUMNS, source.model_copy(update={"rename": _RENAME | source.rename}))
            for name in _COLUMNS:
                table[name]
        except InputError as error:
            if source.labels:
                raise
            warnings.append(Note(text="A table was passed over", details=str(error)))  # Kaggle's test table has no ages
            continue
        male = [{"m": "True", "f": "False"}.get(cell.lower(), cell) for cell in table["male"]]
        tables.append(table.with_columns(**{str(table.find("male")): male}))
    if not tables:
        raise InputError(f"data.images: no table with id, boneage and male is in {source.images[0]}. Is --data right?")
    roots = [*source.images, *_still_packed(folders)]
    return Listing(pool(tables), roots, image="id", target=["boneage"], warnings=warnings)


def _still_packed(folders: list[Path]) -> list[Path]:
    loose = {path.name for folder in folders for path in folder.rglob("*.png")}
    zips = sorted(path for folder in folders for path in folder.rglob("*.zip"))
    return [path for path in zips if any(Path(file.name).name not in loose for file in Contents([path]).images())]
