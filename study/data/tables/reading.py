"""Reads CSV, TSV, xlsx and Parquet files as people save them."""

import csv
import io
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from search_spaces.common import cells
from search_spaces.common.errors import InputError, count, some, suggest
from search_spaces.common.text import decode_text, name_as_text
from search_spaces.data_schema import Source
from study.data.archives import open_zip
from study.data.tables.table import Origin, Table, texts, to_text

MAX_BYTES = 2**30
HEAD_ROWS = 60  # the header must be among these
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".parquet")
DELIMITERS = ",;\t|"

Row = tuple[int, list[str]]  # its line number, and its cells up to the last that is not empty


def read_table(path: Path, wanted: Sequence[str] = (), source: Source | None = None) -> Table:
    """`wanted` names columns that mark the header row. `source` gives sheet, encoding, decimal and rename."""
    source = source or Source()
    if path.is_dir():
        raise InputError(f"{path}: this is a folder, and a table is wanted: a CSV, xlsx or Parquet file.")
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: a table may have at most {MAX_BYTES // 2**20:,} MiB.")
    keys = {cells.column_key(name) for name in (*wanted, *source.rename)}
    with path.open("rb") as file:
        magic = file.read(4)
    delimiter, renames = None, {cells.column_key(old): new for old, new in source.rename.items()}
    widths: dict[int, int] = {}
    if magic == b"PAR1":
        return _parquet(path, renames, source.decimal)
    if magic == b"PK\x03\x04":
        rows = _workbook(path, source.sheet, keys)
    elif magic == b"\xd0\xcf\x11\xe0":
        raise InputError(f"{path}: this is an old .xls file, or one with a password. Save it as .xlsx or CSV.")
    else:
        whole, delimiter = _delimited(decode_text(path.read_bytes(), path, source.encoding), path, keys)
        widths = {line: len(row) for line, row in whole}
        rows = list(_trimmed(whole))
    start = _header(rows, keys)
    if len(rows) < start + 2:
        raise InputError(f"{path}: there is no header with rows under it.")
    header = rows[start][1]
    body = [(line, row) for line, row in rows[start + 1 :] if row != header]  # pasted tables repeat their header
    long = [line for line, row in body if len(row) > len(header)] or _shifted(rows[start], body, widths)
    if long:
        raise InputError(
            f"{path}: {count(len(long), 'row')} with more cells than the header's {len(header)}: row {some(long)}. "
            "Name every column, and put quotes around values that hold the separator, such as 1,5."
        )
    columns = [texts(row[i] if i < len(row) else "" for _, row in body) for i in range(len(header))]
    # Semicolons suggest a locale in which 1.234 is a thousand and more.
    origin = _origin(path, columns, source.decimal, usual=None if delimiter == ";" else ".")
    return _table(header, columns, renames, origin, [line for line, _ in body])


def _shifted(header: Row, body: Sequence[Row], widths: Mapping[int, int]) -> list[int]:
    """The rows in which a separator too many may have pushed a value into a column that is otherwise empty."""
    width = widths.get(header[0])
    ending_empty = [len(row) for line, row in body if widths.get(line) == width and len(row) < len(header[1])]
    if width is None or not ending_empty:
        return []
    return [line for line, row in body if widths[line] > width and len(row) > min(ending_empty)]


def _origin(path: Path, columns: Sequence[NDArray[Any]], decimal: str | None, usual: str | None) -> Origin:
    proven = cells.decimal_marks(cell for column in columns[:50] for cell in map(to_text, column[:1000]))
    if decimal or not proven:
        mark = decimal or usual
    else:
        mark = proven.pop() if len(proven) == 1 else None
    return Origin(name_as_text(path.name), mark, forced=decimal is not None)


def _table(
    header: Sequence[str], columns: Sequence[NDArray[Any]], renames: Mapping[str, str], origin: Origin, lines: ArrayLike
) -> Table:
    names = [renames.get(cells.column_key(name), name) or f"column {i + 1}" for i, name in enumerate(header)]
    repeated = frozenset(cells.column_key(name) for name, times in Counter(names).items() if times > 1)
    numbers = np.asarray(lines, dtype=np.int64)
    return Table(dict(zip(names, columns, strict=True)), [origin], np.zeros_like(numbers), numbers, repeated)


def _trimmed(numbered: Iterable[Row]) -> Iterator[Row]:
    for line, row in numbered:
        while row and not row[-1]:
            row.pop()
        if row:
            yield line, row


def _hits(row: list[str], keys: set[str]) -> int:
    return len(keys & set(map(cells.column_key, row)))


def _usual_width(rows: Sequence[Row]) -> tuple[int, int]:
    """The commonest number of cells, and how many of the first rows have it."""
    widths = Counter(len(row) for _, row in rows[:HEAD_ROWS])
    return max(widths.items(), key=lambda item: (item[0] > 1, item[1], item[0]), default=(0, 0))


def _header(rows: Sequence[Row], keys: set[str]) -> int:
    """The first row with the most wanted names, among those as wide as the data. Titles above it are passed over."""
    head, width = [row for _, row in rows[:HEAD_ROWS]], _usual_width(rows)[0]
    return max(
        range(len(head)),
        key=lambda i: (_hits(head[i], keys), len(head[i]) >= width, sum(map(bool, head[i])) >= max(width - 1, 2)),
        default=0,
    )


def _delimited(content: str, path: Path, keys: set[str]) -> tuple[list[Row], str]:
    def parse(delimiter: str, strict: bool) -> Iterator[Row]:
        # Spaces after a closing quote would count as a broken quote.
        tidy = re.sub(rf'" +(?=[{delimiter}\n]|$)', '"', content) if strict and '" ' in content else content
        reader = csv.reader(io.StringIO(tidy), delimiter=delimiter, skipinitialspace=True, strict=strict)
        line = 1
        try:
            for row in reader:
                yield line, [cells.clean(cell) for cell in row]
                line = reader.line_num + 1
        except csv.Error:
            if strict:
                raise InputError(f"{path}, row {line}: a quote is opened and not closed properly.") from None

    def fit(delimiter: str) -> tuple[int, bool, int, int]:
        """The true separator gives the header and the rows one width, counting their empty cells."""
        head = list(
            itertools.islice(
                (numbered_row for numbered_row in parse(delimiter, strict=False) if any(numbered_row[1])), HEAD_ROWS
            )
        )
        width, rows = _usual_width(head)
        return max((_hits(row, keys) for _, row in head), default=0), width > 1, rows, width

    declared = re.match(r'"?sep=(.)"?\n', content)
    if declared:
        content = content[declared.end() - 1 :]
    delimiter = declared[1] if declared and declared[1] in DELIMITERS else max(DELIMITERS, key=fit)
    return list(parse(delimiter, strict=True)), delimiter


def _workbook(path: Path, sheet: str | None, keys: set[str]) -> list[Row]:
    import openpyxl

    def shown(cell: openpyxl.cell.ReadOnlyCell) -> str:
        written = to_text(cell.value)
        zeros = cell.value is not None and re.fullmatch("00+", cell.number_format or "") and written.isdigit()
        return written.zfill(len(cell.number_format)) if zeros else written

    open_zip(path).close()
    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            sheets = {}
            for worksheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                worksheet.reset_dimensions()  # some programs write wrong ones, which would cut the table short
                numbered = ((line, [shown(cell) for cell in row]) for line, row in enumerate(worksheet.iter_rows(), 1))
                sheets[worksheet.title] = list(_trimmed(numbered))
    except Exception as error:  # openpyxl passes on whatever its XML and zip layers raise
        raise InputError(f"{path}: this is no readable .xlsx file ({error}). Save it as .xlsx or CSV.") from None
    if sheet is not None:
        if sheet not in sheets:
            raise InputError(f"{path}: there is no sheet '{sheet}'. {suggest(sheet, sheets)}")
        return sheets[sheet]
    hits = {name: max(_hits(row, keys) for _, row in rows[:HEAD_ROWS]) for name, rows in sheets.items() if rows}
    best = [name for name in hits if hits[name] == max(hits.values())]
    if len(best) > 1:
        raise InputError(f"{path}: the sheets {some(best)} could each be the table. Name one: data.sheet.")
    return sheets[best[0]] if best else []


def _parquet(path: Path, renames: Mapping[str, str], decimal: str | None) -> Table:
    import pyarrow
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.read_table(path)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path}: this is no readable Parquet file ({error}).") from None
    typed = (column.to_numpy(zero_copy_only=False) for column in table.columns)
    columns = [column if column.dtype.kind in "iuf" else texts(map(to_text, column)) for column in typed]
    filled = np.zeros(table.num_rows, bool)
    for column in columns:
        filled |= column != "" if column.dtype == object else ~np.isnan(column)
    if not filled.any():
        raise InputError(f"{path}: there is no header with rows under it.")
    origin = _origin(path, columns, decimal, usual=".")
    return _table(table.column_names, columns, renames, origin, np.arange(1, table.num_rows + 1)).take(filled)
