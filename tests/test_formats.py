"""The records that files and data frames give.

A build for each of some hundred inputs would take minutes, so the reader is called here as a kernel
is. The tests of the formats use `records`, `read` and `texts`, and know nothing else of it.
"""

import re

import dask.dataframe
import numpy as np
import pandas
import polars
import pyarrow
import pytest
from test_reading import as_jsonl, as_zip, write

from gramfold import GramfoldError
from gramfold._engine.folder import Folder
from gramfold._text.readers.options import Notes, Reading
from gramfold._text.readers.tables import read_table
from gramfold._text.source import Source, only_column
from gramfold._text.survey import spool
from gramfold._text.tokenizers import TextRules
from gramfold._tools.dimensions import read_labelled

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
ONE, TWO = "The boat left the harbour today.", "A café stands by the river."


def records(corpus, columns=(), **options):
    notes = Notes()
    found = list(Source(corpus, Reading(**options)).records(notes, columns))
    notes.warn()
    notes.warn_of_empty_rows()
    return found


def clean_text(corpus, **options):
    source, notes = Source(corpus, Reading(**options)), Notes()
    source.check_readable()
    text = b"".join(source.pieces(notes)).decode()
    notes.warn()
    return text


def read(corpus, **options):
    """The tokens of each line that has any."""
    lines = re.split("[\r\n]", clean_text(corpus, **options))
    return list(filter(None, map(TextRules().tokenize, lines)))


def texts(corpus, **options):
    return [record.shown.strip() for record in records(corpus, **options)]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        (f"text\n{ONE}\n\n{TWO}\n\n", [ONE, "", TWO, ""]),
        (f'text\n"{ONE}\n\n{TWO}"\n\n{ONE}\n', [f"{ONE}  {TWO}", "", ONE]),
        (f"text\r\r\n{ONE}\r\r\n{TWO}\r\r\n", [ONE, TWO]),
        (f"id,text\n1,{ONE}\n   \n\n3,\n2,{TWO}\n", [ONE, "", TWO]),
    ],
)
def test_an_empty_line_is_a_row_only_in_a_table_of_one_column(content, rows):
    assert texts(write("a.csv", content)) == rows


@pytest.mark.parametrize(
    ("above", "below", "message"),
    [
        ("", ",\n,\n", "2 row.* empty"),
        ("", "Total,6\n", "line 5 .* totals"),
        (",(kg)\n", "", "second"),
    ],
)
def test_a_row_that_may_be_no_record_is_named(above, below, message):
    write("a.csv", f"text,weight\n{above}{ONE},1\n{TWO},2\n{ONE},3\n{below}")
    with pytest.warns(UserWarning, match=message):
        assert TWO in texts("a.csv")


def test_only_quotes_make_a_label_of_a_word_for_missing():
    write("a.csv", f'text,country,year\n"{ONE}\n{TWO}","NA",NA\nnan,#N/A,NaN\n')
    found = records("a.csv", ["country", "year"])
    assert [each.values for each in found] == [("NA", ""), ("", "")]
    assert found[1].text == "nan"
    write("a.jsonl", '{"text": "a", "country": "NA", "year": NaN}')
    assert records("a.jsonl", ["country", "year"])[0].values == ("NA", "")


def test_folders_are_columns():
    write("all/Whig/1850/a.txt", ONE)
    write("all/Tory/1900.zip", as_zip({"b.csv": f"text,n\n{TWO},1\n"}))
    with pytest.warns(UserWarning, match="different kinds of places"):
        found = [each.values for each in records("all", ["folder2", "Folder"])]
    assert found == [("Tory", "1900.zip"), ("Whig", "1850")]


COLUMNS = {"text": [ONE, None, f"{TWO}\n{ONE}", ""], "year": [1990.0, 2000.0, np.nan, 2010.0]}
FRAMES = {
    "pandas": lambda: pandas.DataFrame(COLUMNS, index=[3, 1, 1, 0]),
    "polars": lambda: polars.DataFrame(COLUMNS),
    "lazy polars": lambda: polars.LazyFrame(COLUMNS),
    "Dask": lambda: dask.dataframe.from_pandas(pandas.DataFrame(COLUMNS), npartitions=2),
    "Arrow": lambda: pyarrow.table(COLUMNS),
    "dict": lambda: COLUMNS,
    "dicts": lambda: iter(pandas.DataFrame(COLUMNS).to_dict("records")),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_every_frame_gives_a_record_for_each_row(kind):
    rows, reading = [ONE, "", f"{TWO} {ONE}", ""], Reading(text_field="text")
    assert texts(FRAMES[kind]()) == rows
    (file,) = spool(Source(FRAMES[kind](), reading), Folder.at("spool"), ["Year"])
    for corpus in (FRAMES[kind](), file.url):
        found = records(corpus, ["Year"], text_field="text")
        assert [each.shown for each in found] == rows
        assert [each.values[0] for each in found] == ["1990", "2000", "", "2010"]
        assert found[0].label == ("3" if kind == "pandas" else "")


def test_one_column_in_any_wrapping():
    both = [ONE, TWO]
    wrapped = [
        np.array([both], object).T,
        pyarrow.chunked_array([[ONE], [TWO]]),
        polars.Series(both),
    ]
    for column in (*wrapped, dask.dataframe.from_pandas(pandas.Series(both), npartitions=2)):
        assert texts(column) == both
    for column in (*wrapped, pandas.DataFrame({0: both}), {"body": both}):
        assert list(only_column(column)) == both
    assert list(only_column({"n": [1, 2], "Text": both})) == both
    with pytest.raises(GramfoldError, match="not a table of 'q', 'a'"):
        only_column({"q": both, "a": both})
    with pytest.raises(GramfoldError, match="row 2: expected text"):
        records(pandas.DataFrame({"text": [ONE, 42], "n": 1}), ["n"], text_field="text")


def test_records_know_their_place():
    tokens = [["Dr.", "No", "?!"], ["a", " ", "b", "\n"]]
    write("a.zip", as_zip({"b.txt": "one\n\ntwo", "c.csv": 'Title\nn,text\n1,"x\ny"\n2,z\n'}))
    source = Source(
        ["a.zip", write("d.jsonl", as_jsonl({"text": each} for each in tokens))], Reading()
    )
    records = list(source.records(Notes()))
    assert [(each.file, each.line, each.shown) for each in records] == [
        *(("a.zip:b.txt", 1, "one"), ("a.zip:b.txt", 2, ""), ("a.zip:b.txt", 3, "two")),
        *(("a.zip:c.csv", 3, "x y"), ("a.zip:c.csv", 5, "z")),
        *(("d.jsonl", 1, " ".join(tokens[0])), ("d.jsonl", 2, "a b")),
    ]
    assert "".join(f"{each.text}\n" for each in records).encode() == b"".join(
        source.pieces(Notes())
    )


def test_small_tables():
    table = read_table(write("a.txt", "Index;\n\nFile; year\na.txt; 1901\n;\nb.txt;1902\n"))
    assert (table.column("file"), table.rows) == (
        0,
        [(4, ["a.txt", "1901"]), (6, ["b.txt", "1902"])],
    )
    for heading in ("", "Term\n"):
        terms = read_table(
            write("b.txt", f"{heading}new york\nwashington, d.c.\nice cream"), "term"
        )
        assert [cells for _, cells in terms.rows] == [
            ["new york"],
            ["washington, d.c."],
            ["ice cream"],
        ]


def test_token_probes_with_more_columns():
    body = 'The DT B-NP\n# # I-NP\n" `` O\nfell VBD B-VP\n\n' * 30
    with pytest.warns(UserWarning, match="column 2 is the label"):
        found = read_labelled(write("a", f"-DOCSTART- -X- O\n\n{body}"), Reading())
    assert found.sentences == [["The", "#", '"', "fell"]] * 30
    assert found.labels == ["DT", "#", "``", "VBD"] * 30
    found = read_labelled(write("b", f"word pos label\n{body}"), Reading())
    assert found.labels == ["B-NP", "I-NP", "O", "B-VP"] * 30


def test_a_title_is_kept_beside_the_text():
    frame = pandas.DataFrame({"Title": ["Boats", None], "answer": [ONE, TWO]})
    for corpus in (frame, frame.to_dict("records"), write("a.csv", frame.to_csv())):
        assert [(each.title, each.text) for each in records(corpus)] == [("Boats", ONE), ("", TWO)]


def test_a_frame_gives_the_records_of_its_file():
    frame = pandas.DataFrame({"n": [1, 2], "text": [f"{ONE}\n{TWO}\n\nboat", TWO]})
    options = {"paragraphs": True, "drop": "today"}
    assert read(frame, **options) == read(write("a.csv", frame.to_csv(index=False)), **options)
    assert len(read(frame, **options)) == 3


def test_the_options_of_a_model_fill_in_and_need_not_apply():
    stored = Reading(text_field="body", drop="boat", exclude="old", paragraphs=True).record()
    write("a.csv", f"n,text\n1,{ONE}\n")
    for given, text in (({}, ONE.replace("boat", " ")), ({"drop": "", "errors": None}, ONE)):
        source, notes = Source("a.csv", Reading.of(given, stored)), Notes()
        assert [each.text for each in source.records(notes)] == [text]
        notes.warn()
    with pytest.raises(TypeError, match="'paragraph'"):
        Reading.of({"paragraph": True})
