"""Excel, Word, HTML, XML, PDF and data frames give the records that their reader would see."""

import datetime
import html
import io

import dask.dataframe
import numpy as np
import openpyxl
import pandas
import polars
import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_reading import as_zip, write

from gramfold._base.errors import GramfoldWarning, UsageError
from gramfold._engine.folder import Folder
from gramfold._text.readers import markup
from gramfold._text.readers.options import Notes, Origin, Reading
from gramfold._text.source import Source, only_column
from gramfold._text.survey import spool

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
ONE, TWO = "The boat left the harbour today.", "A café stands by the river."


def records(corpus, columns=(), **options):
    notes = Notes()
    found = list(Source(corpus, Reading(**options)).records(notes, columns))
    notes.warn()
    notes.warn_of_empty_rows()
    return found


def texts(corpus, **options):
    return [record.shown.strip() for record in records(corpus, **options)]


def as_workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()  # its first sheet stays empty
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def as_pdf(*pages):
    """Each page is a list of lines."""
    font = "<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>>>>>"
    kids = " ".join(f"{3 + 2 * at} 0 R" for at in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    for lines in pages:
        drawn = "BT /F 12 Tf 14 TL 50 700 Td " + "".join(f"({line})' " for line in lines) + "ET"
        page = (
            f"/Parent 2 0 R/MediaBox[0 0 600 800]/Resources{font}/Contents {len(objects) + 2} 0 R"
        )
        objects += [f"<</Type/Page{page}>>", f"<</Length {len(drawn)}>>stream\n{drawn}\nendstream"]
    body = "".join(f"{at} 0 obj\n{each}\nendobj\n" for at, each in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF".encode("cp1252")


def as_word(body, footnotes=""):
    parts = {"word/document.xml": body, "word/footnotes.xml": footnotes, "[Content_Types].xml": ""}
    return as_zip({name: f'<w:a xmlns:w="w">{xml}</w:a>' for name, xml in parts.items()})


PAGE = """<!DOCTYPE html><html><head><meta charset="{}"><title>Site</title>
<style>p {{ color: red }}</style><script>if (a < b) say("<p>no</p>")</script><![if !IE]>
<body><!-- no --><p class="x">The <b>b</b>oat left<br>the
harbour today.<ul><li>A café stands by&nbsp;the river&#46;</ul>"""
DOCUMENTS = {
    "page.html": PAGE.format("utf-8").replace("&nbsp;", " "),
    "latin page": PAGE.format("iso-8859-1").replace("&nbsp;", " ").encode("cp1252"),
    "saved anew": PAGE.format("iso-8859-1").replace("&nbsp;", " "),
    "fragment.htm": f"<div>{ONE}</div>{TWO.replace('é', '&eacute;')}",
    "tei": """<TEI><teiHeader><title>Notes</title></teiHeader><text><body><fw>12</fw>
        <p>The <choice><sic>baot</sic><corr>boat</corr></choice> left <del>a</del>the har-
        <lb break="no"/>bour<lb/><date>today</date>.</p>
        <l>A caf&eacute; <app><lem>stands</lem><rdg>lies</rdg></app> by <rs>the</rs> river.</l>
        </body></text></TEI>""",
    "series.xml": f"<doc>{ONE}</doc>\n<doc>{TWO}</doc>",
    "note.xml": f"<doc><p>A café<note>{ONE}</note> stands by the river.</p></doc>",
    "records.xml": f'<?xml version="1.0" encoding="utf-16"?><all><post><body>{ONE}</body></post>'
    "<post><body><![CDATA[A café]]> stands <x>by</x> the river.</body></post></all>".encode(
        "utf-16"
    ),
    "paper.pdf": as_pdf(
        ["The boat left the har-", "bour today."], [], ["A café stands", "by the river."]
    ),
    "letter.docx": as_word(
        "<w:p><w:r><w:t>The bo</w:t></w:r><w:ins><w:t>at left</w:t></w:ins><w:tab/>"
        "<w:del><w:delText>no</w:delText></w:del><w:instrText>PAGE</w:instrText>"
        "<w:t>the harbour today.</w:t></w:p><w:p/>",
        footnotes=f"<w:p><w:t>{TWO}</w:t></w:p>",
    ),
    "book.xlsx": as_workbook(
        A=[["Survey"], [], [None, "id", "answer"], [None, 1, ONE], [None, 2, TWO], [""]]
    ),
}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_a_document_gives_its_text(name):
    assert texts(write(name, DOCUMENTS[name])) == [ONE, TWO]
    assert texts(write("all.zip", as_zip({name: DOCUMENTS[name]}))) == [ONE, TWO]


def test_a_record_is_cited_as_its_reader_would_find_it():
    places = {"paper.pdf": "page 3", "book.xlsx": "row 5", "letter.docx": "paragraph 2"}
    for name, place in (places | {"page.html": "line 4", "tei": "line 4"}).items():
        assert records(write(name, DOCUMENTS[name]))[1].place == f"{name}, {place}"
    assert [each.label for each in records("book.xlsx")] == ["1", "2"]


@settings(max_examples=40)
@given(st.lists(st.text("ab é<&>\"'", min_size=1).filter(str.strip)), st.integers(1, 30))
def test_markup_gives_back_its_paragraphs_however_it_is_cut(paragraphs, size):
    source = "<a>" + "".join(f"<p>{html.escape(each)}</p>\n" for each in paragraphs) + "</a>"
    chunks = [source[at : at + size] for at in range(0, len(source), size)]
    for parse in (markup.html_paragraphs, markup.xml_paragraphs):
        wanted = [(at, " ".join(each.split())) for at, each in enumerate(paragraphs, 1)]
        assert list(parse(chunks, Origin("a"))) == wanted


def test_xml_reads_no_other_file():
    write("secret.txt", "secret")
    xml = '<?xml version="1.0"?><!DOCTYPE a [<!ENTITY s SYSTEM "secret.txt">]><a>open &s;</a>'
    assert texts(write("a.xml", xml)) == ["open"]


def test_drop_applies_to_the_text_unless_it_removes_tags():
    write("a.xml", DOCUMENTS["tei"])
    assert texts("a.xml", drop=" today")[0] == "The boat left the harbour ."
    with pytest.warns(GramfoldWarning, match="`drop` leaves markup"):
        assert texts("a.xml", drop="<[^<>]+>")[0].split() == ["Notes", "12"]


def test_a_scan_is_named_and_a_corpus_of_nothing_is_an_error():
    write("scans/a.pdf", as_pdf([]))
    with pytest.warns(GramfoldWarning, match="a scan"), pytest.raises(UsageError, match="no text"):
        texts("scans")
    write("scans/b.txt", ONE)
    with pytest.warns(GramfoldWarning, match="no text in scans/a.pdf; a scan"):
        assert texts("scans") == [ONE]
    with pytest.warns(GramfoldWarning, match="most pages"):
        assert texts(write("c.pdf", as_pdf([], [], [ONE]))) == [ONE]


def test_a_cell_far_outside_the_table_is_no_part_of_it():
    rows = [["id", "text"], *([at, ONE] for at in range(30)), *[[]] * 50, {"XFD": "x"}]
    assert texts(write("a.xlsx", as_workbook(A=rows))) == [ONE] * 30


def test_sheets_are_read_like_the_members_of_an_archive():
    rows = [["text", "day"], [ONE, datetime.datetime(1990, 3, 14)], [], [42, "#N/A"]]
    write("a.xlsx", as_workbook(Old=rows, Codes=[["code"], [1], [2]], New=[rows[0], [TWO, 1990.0]]))
    with pytest.warns(GramfoldWarning, match="skipped 1 .*a.xlsx:Codes|1 row.* are empty"):
        found = [(each.text, *each.values) for each in records("a.xlsx", ["day"])]
    assert found == [(ONE, "1990-03-14"), ("", ""), ("42", ""), (TWO, "1990")]
    assert texts("a.xlsx", exclude=["Codes", "Old"]) == [TWO]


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
    with pytest.warns(GramfoldWarning, match=message):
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
    with pytest.warns(GramfoldWarning, match="mixed with tables"):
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
    assert texts(FRAMES[kind](), text_field="text") == rows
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
    with pytest.raises(UsageError, match="not a table of 'text', 'year'"):
        only_column(COLUMNS)
    with pytest.raises(UsageError, match="row 2: expected text"):
        records(pandas.DataFrame({"text": [ONE, 42], "n": 1}), ["n"], text_field="text")
