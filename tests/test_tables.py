"""A delimited table gives its text, or a warning whose advice then gives it."""

import csv
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_downloads import CLEAN, LINES
from test_formats import read
from test_reading import as_csv, write

from gramfold import GramfoldError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
QUESTION = "What did you see on the river?"
NUMBERED = list(enumerate(LINES, 1))
TIMED = [[f"2024/05/0{n} 9:30:00 AM GMT+1", line] for n, line in NUMBERED]
CELLS = {
    "id": lambda n: n + 1,
    "day": lambda n: f"2024-05-{n + 1:02}",
    "label": lambda n: ["calm", "wild"][n % 2],
    "user": lambda n: f"user_{n * 37}",
    "place": lambda n: "abcdefgh"[n] + "ton",
    "remark": lambda n: "",
}


@pytest.mark.parametrize(
    "rows",
    [
        [["Survey"], ["Exported:", "2024-06-01"], ["id", "answer"], *NUMBERED],
        [["About", "Answers", ""], ["id", "answer", "stars"], *([*row, 3] for row in NUMBERED)],
        [["id", "text"], *NUMBERED[:4], ["id", "text"], *NUMBERED[4:]],
        [[f"2024-05-0{n}", line] for n, line in NUMBERED],
        [[f"user_{n}", line] for n, line in NUMBERED],
        [["id", "type", "body"], *([n, ["text", "photo"][n % 2], x] for n, x in NUMBERED)],
        [["id", "text", ""], *NUMBERED],
        [["", "answer"], *NUMBERED],
        [["", "place", "answer"], *([n, "abcdefghi"[n], x] for n, x in NUMBERED)],
        [["# by one", " two", " and three"], ["", "answer"], *NUMBERED],
    ],
    ids=range(10),
)
def test_an_evident_header_needs_no_warning(rows):
    assert read(write("a.csv", as_csv(rows))) == CLEAN


@pytest.mark.parametrize(
    ("rows", "line", "field"),
    [
        ([["Timestamp", QUESTION], *TIMED], 2, QUESTION),
        ([["answer"], *zip(LINES)], 2, "answer"),
        (list(zip(LINES)), 1, "1"),
        ([["f3a9", LINES[0]], *([f"{n}e{'abcdefghi'[n]}", x] for n, x in NUMBERED[1:])], 1, "2"),
    ],
    ids=["question", "one column", "one column without a header", "checksums"],
)
def test_a_guess_is_announced(rows, line, field):
    write("a.csv", as_csv(rows))
    with pytest.warns(UserWarning, match=rf"has a header.*a\.csv, line {line}; .*`text_field`"):
        assert read("a.csv") == CLEAN
    assert read("a.csv", text_field=field) == CLEAN


def test_a_column_number_says_that_there_is_no_header():
    write("a.csv", as_csv(zip(["Splendid", *LINES])))
    assert read("a.csv", text_field="1") == [["splendid"], *CLEAN]
    write("b.csv", as_csv([["Splendid", 1], *((line, n + 1) for n, line in NUMBERED)]))
    assert read("b.csv", text_field="1") == [["splendid"], *CLEAN]


def test_a_row_that_equals_the_column_numbers_is_no_repeated_header():
    assert read(write("a.csv", as_csv([*NUMBERED, [1, 2]]))) == [*CLEAN, ["2"]]


def test_a_number_may_still_be_a_heading():
    assert read(write("a.csv", as_csv([[0, 1], *NUMBERED])), text_field="1") == CLEAN


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("delimiter", ",;|\t")
def test_a_table_with_the_name_of_a_text(delimiter, encoding):
    rows = [[QUESTION, "id"], *(row[::-1] for row in NUMBERED)]
    write("a.txt", as_csv(rows, delimiter=delimiter).encode(encoding))
    with pytest.warns(UserWarning, match=r"a\.txt is not prose.*columns.*`text_field`"):
        read("a.txt")
    assert read("a.txt", text_field=QUESTION) == CLEAN
    assert len(read("a.txt", text_field="none")) == len(rows)


def test_one_column_with_a_few_bare_commas():
    text = "\n".join([*LINES * 3, "Well, the otter has left"])
    assert read(write("a.csv", f"text\n{text}")) == read(write("b", text))


def test_prose_whose_last_lines_have_one_comma_each():
    text = "\n".join(["Well, well, well, said the otter", *(f"Then, {line}" for line in LINES)])
    with pytest.warns(UserWarning, match="has a header"):
        assert read(write("a.tsv", text)) == read(write("b", text))


def test_punctuation_makes_no_columns():
    lines = [line.replace(" past", ", far" * (n % 3) + " past") for n, line in NUMBERED]
    assert len(read(write("a.txt", "Well, yes\n" * 9))) == 9
    with pytest.warns(UserWarning, match="has a header"):  # as where semicolons are the delimiter
        assert read(write("a.csv", "\n".join(lines))) == read(write("b.txt", "\n".join(lines)))


@pytest.mark.parametrize("gap", ["", "\n", "\t\n"])
@pytest.mark.parametrize("at", [600, 799])
def test_a_stray_quote_before_an_empty_row_or_the_end(at, gap):
    rows = [f"calm\t{line}\n" for line in LINES * 100]
    rows[at] = rows[at].replace("\t", '\t"') + gap
    found = read(write("a.tsv", "mood\ttext\n" + "".join(rows)))
    assert found == [['"'] * (n == at) + line for n, line in enumerate(CLEAN * 100)]


@pytest.mark.parametrize("delimiter", ",\t")
def test_quotes_after_a_backslash_as_spark_and_r_write_them(delimiter):
    lines = [line.replace("otter", '"otter"') for line in LINES * 100]
    dialect = {"doublequote": False, "escapechar": "\\", "quoting": csv.QUOTE_NONNUMERIC}
    write("a.csv", as_csv([["n", "text"], *enumerate(lines)], delimiter=delimiter, **dialect))
    assert read("a.csv") == read(write("b", "\n".join(lines)))


def test_a_backslash_before_a_closing_quote_is_text():
    lines = [f"{line}, C:\\" for line in LINES]
    write("a.csv", as_csv([["n", "text"], *enumerate(lines)]))
    assert read("a.csv") == read(write("b", "\n".join(lines)))


def test_a_second_header_below_the_named_one_is_flagged():
    write("a.csv", as_csv([["StartDate", "Q1"], ["Start Date", QUESTION], *TIMED]))
    with pytest.warns(UserWarning, match=r"a\.csv, line 2 looks like a second header"):
        assert read("a.csv", text_field="Q1")[1:] == CLEAN


def test_the_questions_and_ids_that_qualtrics_exports_are_no_text():
    ids = ['{"ImportId":"startDate"}', '{"ImportId":"QID1_TEXT"}']
    write("a.csv", as_csv([["StartDate", "Q1"], ["Start Date", QUESTION], ids, *TIMED]))
    assert read("a.csv", text_field="Q1") == read("a.csv") == CLEAN


def test_row_numbers_without_a_heading_are_not_confused_with_a_bare_comma():
    rows = [["text", "stars"], *([*row, 3] for row in NUMBERED)]
    assert read(write("a.tsv", as_csv(rows, delimiter="\t"))) == CLEAN
    with pytest.raises(GramfoldError, match="line 2: 3 cells where the table has 2 columns"):
        read(write("a.csv", f"id,text\n1,Well, {LINES[0]}\n"))


def test_one_open_quote_shows_that_nothing_is_quoted():
    lines = [f'"{LINES[0]}"', f'"{LINES[1]}', *LINES[2:]]
    write("a.tsv", "text\tmood\n" + "".join(f"{line}\tcalm\n" for line in lines))
    assert read("a.tsv") == read(write("b", "\n".join(lines)))


def test_wrapped_cells_in_most_rows():
    rows = [[n, line.replace(" past ", "\n\npast "), "calm"] for n, line in NUMBERED]
    found = read(write("a.tsv", as_csv(rows, delimiter="\t")))
    assert found == [part for line in CLEAN for part in (line[:4], line[4:])]


@given(
    texts=st.lists(
        st.sampled_from([*LINES, "Fine", 'He said "no", twice; she left', "a b c d\n\ne f"]),
        max_size=4,
    ).map(lambda first: first + LINES[:4]),
    others=st.lists(st.sampled_from(list(CELLS)), unique=True, max_size=3),
    place=st.integers(0, 3),
    heading=st.sampled_from([None, "Text", "answer", QUESTION]),
    title=st.sampled_from([[], [["Survey"], []], [["Survey"], ["Exported:", "2024-06-01"]]]),
    delimiter=st.sampled_from(",;|\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    name=st.sampled_from(["a.csv", "a.txt"]),
)
def test_no_table_is_misread_silently(
    texts, others, place, heading, title, delimiter, quoting, name
):
    def with_text(cells, text):
        return [*cells[:place], text, *cells[place:]]

    rows = [with_text([CELLS[each](n) for each in others], text) for n, text in enumerate(texts)]
    title = [row[: len(others) + 1] for row in title]
    top = [*title, with_text(others, heading)] if heading else []
    name = name if others else "a.csv"  # one column in a text file is plain text
    write(name, as_csv(top + rows, delimiter=delimiter, quoting=quoting))
    right = read(write("clean", "\n".join(texts)))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = read(name)
    if caught:
        assert "`text_field`" in str(caught[0].message)
        found = read(name, text_field=heading or min(place, len(others)) + 1)
    assert found == right
