"""Metadata as people keep it gives each file its own labels, or a question."""

import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas
import polars
import pytest

import gramfold
from gramfold import GramfoldError

pytestmark = pytest.mark.filterwarnings("ignore:too few units", "ignore:.*all but decides")
NUMBERS = [1, 10, 11, 2, 3]  # as their names are sorted
PARTIES = ["Red", "Blue", "Blue", "Red", "Red"]
NAMES = [f"{number}.txt" for number in NUMBERS]


@pytest.fixture(scope="module")
def model(store):
    return gramfold.load(store, "ppmi")


@pytest.fixture
def groups(model):
    """The group of each file that has one."""

    def of_files(table, by="party", names=NAMES, **options):
        Path("docs").mkdir(exist_ok=True)
        files = [Path("docs", name) for name in names]
        for file in files:
            file.write_text("a0 b0")
        result = gramfold.compare(model, files, "a0", "file", by=by, metadata=table, **options)
        return list(result.uses("a0").group)

    return of_files


@pytest.fixture
def groups_of_values(model):
    def of_rows(by, *values):
        rows = pandas.DataFrame({"d": values, "text": "a0 b0"})
        return list(gramfold.compare(model, rows, "a0", "line", by=by).uses("a0").group)

    return of_rows


def saved(**columns):
    pandas.DataFrame({key: list(values) for key, values in columns.items()}).to_csv(
        "meta.csv", index=False
    )
    return "meta.csv"


@pytest.mark.parametrize("heading", ["", "Unnamed: 0", "X", "session"])
@pytest.mark.parametrize("spell", ["{}.txt", "C:\\Users\\sam\\texts\\{}.TXT"])
def test_numbers_never_outvote_names(groups, heading, spell):
    table = saved(**{heading: range(1, 6)}, doc=map(spell.format, NUMBERS), party=PARTIES)
    assert groups(table) == PARTIES


def test_numbers_as_names(groups):
    padded = [f"{number:03}.txt" for number in NUMBERS]
    assert groups(saved(**{"": range(1, 6)}, id=NUMBERS, party=PARTIES)) == PARTIES
    assert groups(saved(id=map(float, NUMBERS), party=PARTIES), names=padded) == PARTIES
    table = saved(n=range(1, 6), id=[name[:3] for name in padded], party=PARTIES)
    assert groups(table, names=padded) == PARTIES
    with pytest.raises(GramfoldError, match="looks like its row numbers; name it 'file'"):
        groups(saved(**{"": NUMBERS}, party=PARTIES))


def test_two_columns_that_could_name_the_files(groups):
    with pytest.raises(GramfoldError, match=r"both 'id' and 'rank' could name .* to 'file'"):
        groups(saved(id=NUMBERS, rank=range(1, 6), party=PARTIES))
    assert groups(saved(reply_to=NAMES[::-1], file=NAMES, party=PARTIES)) == PARTIES


def test_every_kind_of_table(groups):
    columns = {"doc": NAMES, "party": PARTIES}
    frame, book = pandas.DataFrame(columns), openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Files")
    for row in [["Speeches"], [], list(columns), *zip(NAMES, PARTIES, strict=True)]:
        sheet.append(row)
    sheet.merge_cells("B5:B6")  # which empties the second
    book.save("meta.xlsx")
    others = frame.set_index("doc"), polars.DataFrame(columns), frame.to_dict("records"), columns
    for table in ("meta.xlsx", frame, *others):
        assert groups(table) == PARTIES
    with pytest.raises(GramfoldError, match="a path, a data frame or a list of dicts"):
        groups(PARTIES)


@pytest.mark.parametrize("encoding", ["cp1251", "utf-8"])
def test_the_encoding_applies_unless_the_table_is_utf8(groups, encoding):
    parties = ["Красные"] * 3 + ["Синие"] * 2
    table = pandas.DataFrame({"file": NAMES, "party": parties})
    table.to_csv("meta.csv", index=False, encoding=encoding)
    assert groups("meta.csv", encoding="cp1251") == parties


@pytest.mark.filterwarnings("ignore:.*no value for year", "ignore:.*are empty")
def test_missing_values_floats_and_two_columns(groups):
    table = saved(file=NAMES, party=PARTIES, year=["1990.0", "NA", "#N/A", "2010.0", "1990"])
    assert groups(table, "year") == groups(table, "year=1990,2010") == ["1990", "2010", "1990"]
    assert groups(table, ["party", "year:2000"])[1:] == ["Red, from 2000", "Red, before 2000"]


@pytest.mark.filterwarnings("ignore:.*are empty")
@pytest.mark.parametrize(
    ("by", "values", "expected"),
    [
        ("d:1900", ["1900", "1899"], ["from 1900", "before 1900"]),
        ("d: 1950, 1900", ["1949-12-31 23:59", "1950"], ["1900 to before 1950", "from 1950"]),
        ("d:-0.5", ["-1", "0"], ["before -0.5", "from -0.5"]),
        ("d/10", ["1909.0", "1900", "1919"], ["1900–1909", "1900–1909", "1910–1919"]),
        ("d/1", ["2001-09", "1990/91"], ["2001", "1990"]),
        ("d=Whig, Tory", ["tory", "Green", "Whig"], ["Tory", "Whig"]),
        ("d/year", ["13-15 March 2019", "March 5–7, 2020"], ["2019", "2020"]),
        ("d/month@dmy", ["Mon 09/03/2020", "Friday, 03.04.2020"], ["2020-03", "2020-04"]),
        ("d:2020", ["43535", "2020-01-11"], ["before 2020", "from 2020"]),
        ("d:2020", ["43830.5", "43831"], ["before 2020", "from 2020"]),
        ("d:2020", ["20191231", "20200101"], ["before 2020", "from 2020"]),
        ("d/1", ["20191231", "20200101"], ["2019", "2020"]),
        ("d/year", ["1577836799", "1577836800000"], ["2019", "2020"]),
        ("d:43831", ["43830", "43831"], ["before 43831", "from 43831"]),
        ("d:2000", ["150", "43535"], ["before 2000", "from 2000"]),
        ("d:2000.0", ["1500", "43535"], ["before 2000", "from 2000"]),
    ],
)
def test_groups_from_values(groups_of_values, by, values, expected):
    assert groups_of_values(by, *values) == expected


SPELLINGS = (
    *("%Y-%m-%d", "%Y/%m/%d %H:%M", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y年%m月%d日", "%Y%m%d"),
    *("%d %B %Y", "%A, %d. %B %Y", "%b %d, %Y", "%B %dth, %Y at %I:%M %p", "%d-%b-%Y", "%Y %b %d"),
    *("%a %b %d %H:%M:%S +0000 %Y", "%a, %d %b %Y %H:%M:%S GMT"),
)


@pytest.mark.parametrize(
    ("spelling", "order"), [("%a %d/%m/%Y", "dmy"), ("%d.%m.%Y", "dmy"), ("%m/%d/%Y 9:05", "mdy")]
)
def test_dates_in_any_spelling(groups_of_values, spelling, order):
    cut, steps = datetime.date(1987, 6, 5), np.random.default_rng(0).integers(-400, 400, 40)
    days = [cut + datetime.timedelta(int(step)) for step in [*steps, -1, 0]]
    values = [day.strftime(each) for each in (*SPELLINGS, spelling) for day in days]
    days *= len(SPELLINGS) + 1
    assert groups_of_values("d/year", *values) == [str(day.year) for day in days]
    assert groups_of_values(f"d/month@{order}", *values) == [f"{day:%Y-%m}" for day in days]
    sides = [f"{'before' if day < cut else 'from'} {cut}" for day in days]
    assert groups_of_values(f"d:{cut}@{order}", *values) == sides


def test_the_column_settles_day_and_month_or_the_user_is_asked(groups):
    def months(*last):
        return groups(saved(file=NAMES, day=["03/04/2020"] * 3 + [*last]), "day/month")[0]

    assert months("14/05/2020", "14/05/2020") == "2020-04"
    assert months("05/14/2020", "05/14/2020") == "2020-03"
    with pytest.raises(GramfoldError, match=r"2020-04-03 or 2020-03-04.*@dmy"):
        months("01/02/2020", "01/02/2020")
    with pytest.raises(GramfoldError, match="have the day first"):
        months("14/03/2020", "03/14/2020")


@pytest.mark.parametrize(
    ("by", "values", "message"),
    [
        ("d:2020-03-11", ["2020"], "either side of a cut"),
        ("d:2020-03-11", ["10-12 March 2020"], "either side of a cut"),
        ("d/month", ["2020"], "names no month"),
        ("d:2000", ["03/04/05"], "no number and no date"),
        ("d:2000", ["31/02/2020"], "no number and no date"),
        ("d:2000", ["Spring 2020"], "no number and no date"),
        ("d:2000", ["30 December 2019 - 2 January 2020"], "no number and no date"),
        ("d:2000", ["2020-03-11", "123456"], "'123456', which is no date"),
        ("d:2000", ["1995", "43535"], "may be numbers, or dates"),
        ("d/10", ["32946", "43535"], "may be numbers, or dates"),
        ("d:11/03/2020", ["2020"], "year first"),
        ("d:2020-02-30", ["2020"], "there is no date"),
        (["d", "d/10"], ["2020"], "different ones"),
    ],
)
def test_what_is_unclear_is_refused(groups_of_values, by, values, message):
    with pytest.raises(GramfoldError, match=message):
        groups_of_values(by, *values)
