import csv
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from search_spaces.common.errors import InputError
from search_spaces.data_schema import Source
from study.data.tables.reading import read_table

CLEAN = "id,age,site\n007,1.5,Zürich\n010,1234.25,Köln\n2,-3,Zürich\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def read(tmp_path, content, **options):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(tmp_path / "t.csv", ["id", "age"], Source(**options))


def assert_clean(table):
    assert list(table["id"]) == ["007", "010", "2"]
    assert list(table.numbers("age")) == [1.5, 1234.25, -3]
    assert list(table["site"]) == ["Zürich", "Köln", "Zürich"]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        EUROPEAN,
        EUROPEAN.replace("1234,25", "1.234,25"),
        EUROPEAN.replace("1234,25", "1\u202f234,25").replace("-", "\u2212"),
        "sep=;\n" + EUROPEAN,
        CLEAN.replace("1234.25", '"1,234.25"'),
        CLEAN.replace("1.5", '"1,5"').replace("1234.25", '"1234,25"'),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("ü", "u\u0308"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n\n,,\n"),
        "Hand study, 2020\nAge in months; id as text\n\n" + CLEAN,
        "Hand study;;\n;;\n" + EUROPEAN,
        CLEAN.replace("id,age,site", " ID , Age,SITE\xa0").replace("007,", ' "007" , '),
        CLEAN.replace("007", '="007"'),
        CLEAN.replace("2,-3", "id,age,site\n2,-3"),
    ],
)
def test_a_table_as_people_save_it_is_the_clean_one(tmp_path, saved):
    assert_clean(read(tmp_path, saved))


def test_workbooks_and_parquet(tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN), dtype={"id": str})
    frame.to_parquet(tmp_path / "t.parquet")
    assert_clean(read_table(tmp_path / "t.parquet"))
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("cases")
    for row in (
        ["Hands"],
        [],
        ["ID", "Age", "Site"],
        [7, 1.5, "Zürich"],
        ["010", 1234.25, "Köln"],
        [2.0, -3, "Zürich"],
    ):
        sheet.append(row)
    sheet["A4"].number_format = "000"
    book.save(tmp_path / "t.xlsx")
    assert_clean(read_table(tmp_path / "t.xlsx", ["id", "age"]))
    book.copy_worksheet(sheet)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match=r"data\.sheet"):
        read_table(tmp_path / "t.xlsx", ["id", "age"])


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("id;age\n1;1.234\n2;17\n", "row 2: '1.234'.*data.decimal"),
        ('id,age\n1,"1,234"\n2,17\n', "row 2: '1,234'.*data.decimal"),
        ("id;age\n1;1,5\n2;2.5\n", "mixes decimal points and commas"),
        ("id,age\n1,1,5\n2,3\n", "more cells than the header's 2: row 2"),
        ('id,age\n"1,5\n2,3\n', "row 2: a quote"),
        ("id,age,age\n1,2,3\n", "several columns"),
        ("id,agee\n1,2\n", "Did you mean 'agee'"),
        ("id,age\n", "no header with rows"),
        (b"\xd0\xcf\x11\xe0....", "old .xls"),
        (b"PK\x03\x04 cut short", "not a whole"),
        (b"\x89PNG\0\0\x81\x8d abcdefghijklmnop", "not text"),
    ],
)
def test_an_ambiguous_or_broken_table_gets_its_cause(tmp_path, saved, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, saved).numbers("age")


def test_the_spec_settles_a_decimal_mark_an_encoding_and_a_name(tmp_path):
    assert list(read(tmp_path, "id;age\n1;1.234\n", decimal=",").numbers("age")) == [1234]
    table = read(tmp_path, "id,возраст\n1,2\n".encode("cp1251"), encoding="cp1251", rename={"возраст": "age"})
    assert list(table.numbers("age")) == [2]


def test_only_bare_finite_numbers_are_numbers(tmp_path):
    assert np.isnan(read(tmp_path, "id,age\n1,inf\n2,12 months\n3,1e999\n4,5%\n5,1_000\n6,>90\n").numbers("age")).all()


@given(
    st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from(".,"),
    st.sampled_from([0, 1, 3, 5]),
)
def test_no_number_is_ever_misread(tmp_path_factory, values, delimiter, mark, places):
    text = io.StringIO()
    written = [f"{value:.{places}f}" for value in values]
    csv.writer(text, delimiter=delimiter).writerows(
        [("id", "age"), *enumerate(each.replace(".", mark) for each in written)]
    )
    try:
        outcome = list(read(tmp_path_factory.getbasetemp(), text.getvalue()).numbers("age"))
    except InputError as error:
        outcome = str(error)
    assert outcome == list(map(float, written)) or (places == 3 and "data.decimal" in outcome)


def test_the_separator_is_found_with_no_column_named_and_a_last_column_mostly_empty(tmp_path):
    (tmp_path / "t.csv").write_text("id;age;sex;notes\n01;3,5;M;x\n02;4,5;F;\n03;6,5;F;\n04;7,5;F;\n")
    assert list(read_table(tmp_path / "t.csv").numbers("age")) == [3.5, 4.5, 6.5, 7.5]
