"""Metadata as people keep it gives each file its own labels, or a question."""

import datetime

import pandas
import polars
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_document_files import as_workbook
from test_reading import as_csv, write

from gramfold._base.errors import GramfoldWarning, UsageError
from gramfold._text.readers.files import find_files
from gramfold._text.readers.options import Reading
from gramfold._tools.compare.by import By
from gramfold._tools.compare.metadata import read_metadata, settle_dates

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
NUMBERS = [1, 10, 11, 2, 3]  # as their names are sorted
PARTIES = ["Red", "Blue", "Blue", "Red", "Red"]
NAMES = [f"{number}.txt" for number in NUMBERS]


def groups(table, by="party", names=NAMES, **options):
    files, reading = (
        find_files([write(f"docs/{name}", "a b") for name in names]),
        Reading(**options),
    )
    by = By.parse(by)
    metadata = read_metadata(table, by.columns, files, reading)
    by = settle_dates(by, files, reading, metadata)
    rows = [metadata.rows_of(file.url)[0].values for file in files]
    return [by.group_of(row, "here") if all(row.values()) else None for row in rows]


def saved(**columns):
    return write("meta.csv", as_csv([list(columns), *zip(*columns.values(), strict=True)]))


@pytest.mark.parametrize("heading", ["", "Unnamed: 0", "X", "session"])
@pytest.mark.parametrize("spell", ["{}.txt", "C:\\Users\\sam\\texts\\{}.TXT"])
def test_numbers_never_outvote_names(heading, spell):
    table = saved(**{heading: range(1, 6)}, doc=map(spell.format, NUMBERS), party=PARTIES)
    assert groups(table) == PARTIES


def test_numbers_as_names():
    padded = [f"{number:03}.txt" for number in NUMBERS]
    assert groups(saved(**{"": range(1, 6)}, id=NUMBERS, party=PARTIES)) == PARTIES
    assert groups(saved(id=map(float, NUMBERS), party=PARTIES), names=padded) == PARTIES
    table = saved(n=range(1, 6), id=[name[:3] for name in padded], party=PARTIES)
    assert groups(table, names=padded) == PARTIES
    with pytest.warns(GramfoldWarning, match="looks like its row numbers"):
        groups(saved(**{"": NUMBERS}, party=PARTIES))


def test_two_columns_that_could_name_the_files():
    with pytest.raises(UsageError, match=r"both 'id' and 'rank' could name .* to 'file'"):
        groups(saved(id=NUMBERS, rank=range(1, 6), party=PARTIES))
    assert groups(saved(reply_to=NAMES[::-1], file=NAMES, party=PARTIES)) == PARTIES


def test_every_kind_of_table():
    columns = {"doc": NAMES, "party": PARTIES}
    frame = pandas.DataFrame(columns)
    sheet = [["Speeches"], [], list(columns), *zip(NAMES, PARTIES, strict=True)]
    book = write("meta.xlsx", as_workbook(Notes=[["Read me first"]], Files=sheet))
    dicts = frame.to_dict("records")
    for table in (book, frame, frame.set_index("doc"), polars.DataFrame(columns), dicts, columns):
        assert groups(table) == PARTIES
    with pytest.raises(UsageError, match="a path, a data frame or a list of dicts"):
        groups(PARTIES)


@pytest.mark.parametrize("encoding", ["cp1251", "utf-8"])
def test_the_encoding_applies_unless_the_table_is_utf8(encoding):
    table = as_csv([["file", "party"], *([name, "Красные"] for name in NAMES)])
    assert groups(write("meta.csv", table.encode(encoding)), encoding="cp1251") == ["Красные"] * 5


def test_missing_values_floats_and_two_columns():
    table = saved(file=NAMES, party=PARTIES, year=["1990.0", "NA", "#N/A", "2010.0", "1990"])
    assert (
        groups(table, "year")
        == groups(table, "year=1990,2010")
        == ["1990", None, None, "2010", "1990"]
    )
    assert groups(table, ["party", "year:2000"])[3:] == ["Red, from 2000", "Red, before 2000"]
    assert By.parse(["party=A,B", "year:2000"]).expected[:2] == ["A, before 2000", "A, from 2000"]


SPELLINGS = (
    "%Y-%m-%d|%Y/%m/%d %H:%M|%d.%m.%Y|%d %B %Y|%b %d, %Y|%a %b %d %H:%M:%S +0000 %Y|%d-%b-%Y"
)
DAYS = st.dates(datetime.date(1700, 1, 1), datetime.date(2100, 1, 1))


@settings(max_examples=60)
@given(DAYS, st.integers(-40, 40))
def test_dates_in_any_spelling(day, distance):
    cut = day + datetime.timedelta(distance)
    spelled = [(day.strftime(each), "") for each in SPELLINGS.split("|")]
    spelled += [(f"{day:%d/%m/%Y}", "@dmy"), (f"{day.month}/{day.day}/{day.year} 9:05 PM", "@mdy")]
    for value, order in spelled:
        assert By.parse("d/year").group_of(value, "") == str(day.year)
        assert By.parse(f"d/month{order}").group_of(value, "") == f"{day:%Y-%m}"
        side = "before" if day < cut else "from"
        assert By.parse(f"d:{cut}{order}").group_of(value, "") == f"{side} {cut}"


def test_the_column_settles_day_and_month_or_the_user_is_asked():
    def months(last):
        return groups(saved(file=NAMES, day=["03/04/2020"] * 3 + last), "day/month")[0]

    assert months(["14/03/2020"] * 2) == "2020-04"
    assert months(["03/14/2020"] * 2) == "2020-03"
    with pytest.raises(UsageError, match=r"2020-04-03 or 2020-03-04.*@dmy"):
        months(["01/02/2020"] * 2)
    with pytest.raises(UsageError, match="have the day first"):
        months(["14/03/2020", "03/14/2020"])


@pytest.mark.parametrize("first", [32946, 19900314, 637372800])
def test_dates_in_code_are_no_years(first):
    table = saved(file=NAMES, when=range(first, first + 5))
    with pytest.raises(UsageError, match=f"'{first}', .* are no years"):
        groups(table, "when:2000")
    with pytest.warns(GramfoldWarning, match="are no years"):
        groups(table, "when/10")
    assert groups(table, f"when:{first + 1}")[:2] == [f"before {first + 1}", f"from {first + 1}"]


@pytest.mark.parametrize(
    ("by", "value", "message"),
    [
        ("d:2020-03-11", "2020", "either side of a cut"),
        ("d/month", "2020", "names no month"),
        ("d:2000", "03/04/05", "no number and no date"),
        ("d:2000", "31/02/2020", "no number and no date"),
        ("d:11/03/2020", "2020", "year first"),
        ("d:2020-02-30", "2020", "there is no date"),
        (["d", "d/10"], "2020", "different ones"),
    ],
)
def test_what_is_unclear_is_refused(by, value, message):
    with pytest.raises(UsageError, match=message):
        By.parse(by).group_of(value, "here")
