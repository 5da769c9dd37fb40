"""Excel, Word, HTML, XML and PDF give the records that their reader would see."""

import datetime
import html
import io
import zipfile

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.styles import PatternFill
from test_formats import ONE, TWO, records, texts
from test_reading import RECIPE, as_zip, write

import gramfold
from gramfold import GramfoldError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
OPEN_XML = "http://schemas.openxmlformats.org"


def as_workbook(edit=None, **sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()  # its first sheet stays empty
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    if edit:
        edit(sheet)
    book.save(content)
    return content.getvalue()


def rewritten(archive, changes):
    with zipfile.ZipFile(io.BytesIO(archive)) as old:
        members = {name: old.read(name).decode() for name in old.namelist()}
    for before, after in changes.items():
        members = {name: text.replace(before, after) for name, text in members.items()}
    return as_zip(members)


HELVETICA = "/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding"


def pdf_of(streams, font=HELVETICA, page="", filters="", last=""):
    """A page for each stream. `last` is object 99."""
    kids = " ".join(f"{100 + 2 * at} 0 R" for at in range(len(streams)))
    objects = {
        1: "<</Type/Catalog/Pages 2 0 R>>",
        99: f"<</Length {len(last)}>>stream\n{last}\nendstream",
    }
    objects[2] = f"<</Type/Pages/Kids[{kids}]/Count {len(streams)}>>"
    page += f"/Parent 2 0 R/MediaBox[0 0 600 800]/Resources<</Font<</F<</Type/Font{font}>>>>>>"
    for at, drawn in enumerate(streams):
        objects[100 + 2 * at] = f"<</Type/Page{page}/Contents {101 + 2 * at} 0 R>>"
        stream = drawn.decode("latin-1")
        objects[101 + 2 * at] = f"<</Length {len(drawn)}{filters}>>stream\n{stream}\nendstream"
    body = "".join(f"{at} 0 obj\n{each}\nendobj\n" for at, each in objects.items())
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF".encode("latin-1")


def drawing(operators):
    return f"BT /F 12 Tf 14 TL 50 700 Td {operators} ET".encode("cp1252")


def as_pdf(*pages):
    """Each page is a list of lines."""
    return pdf_of([drawing("".join(f"({line})' " for line in lines)) for lines in pages])


def relations(*parts):
    listed = "".join(
        f'<Relationship Id="{name}" Type="{OPEN_XML}/officeDocument/2006/relationships/{kind}" '
        f'Target="{name}"/>'
        for kind, name in parts
    )
    return f'<Relationships xmlns="{OPEN_XML}/package/2006/relationships">{listed}</Relationships>'


def as_word(body, main="document.xml", included=None, **parts):
    spaces = (
        f'xmlns:w="{OPEN_XML}/wordprocessingml/2006/main" xmlns:v="urn:schemas-microsoft-com:vml" '
        f'xmlns:mc="{OPEN_XML}/markup-compatibility/2006" '
        f'xmlns:r="{OPEN_XML}/officeDocument/2006/relationships"'
    )
    related = [(kind, f"{kind}.xml") for kind in parts] + [("aFChunk", x) for x in included or ()]
    return as_zip(
        {
            "[Content_Types].xml": "",
            "_rels/.rels": relations(("officeDocument", f"/word/{main}")),
            f"word/_rels/{main}.rels": relations(*related),
            f"word/{main}": f"<w:document {spaces}><w:body>{body}</w:body></w:document>",
            **{f"word/{x}.xml": f"<w:{x} {spaces}>{xml}</w:{x}>" for x, xml in parts.items()},
            **{f"word/{name}": content for name, content in (included or {}).items()},
        }
    )


def run(text, formats=""):
    return f"<w:r><w:rPr>{formats}</w:rPr><w:t>{text}</w:t></w:r>"


def paragraph(*runs):
    return "<w:p>" + "".join(each if "<" in each else run(each) for each in runs) + "</w:p>"


PAGE = """<!DOCTYPE html><html><head><meta charset="{}"><title>Site</title>
<style>p {{ color: red }}</style><script>if (a < b) say("<p>no</p>")</script><![if !IE]>
<body><!-- no --><p class="x">The <b>b</b>oat left<br>the
harbour today.<ul><li>A café stands by&nbsp;the river&#46;</ul>"""
STRICT = {
    f"{OPEN_XML}/{kind}/2006/{part}": f"http://purl.oclc.org/ooxml/{kind}/{part}"
    for kind, part in [
        ("wordprocessingml", "main"),
        ("spreadsheetml", "main"),
        ("officeDocument", "relationships"),
    ]
}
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
        footnotes=f"<w:footnote>{paragraph(TWO)}</w:footnote>",
    ),
    "online.docx": as_word(paragraph(ONE) + paragraph(TWO), main="document7.xml"),
    "strict.docx": rewritten(as_word(paragraph(ONE) + paragraph(TWO)), STRICT),
    "strict.xlsx": rewritten(as_workbook(A=[["n", "text"], [1, ONE], [2, TWO]]), STRICT),
    "page.xhtml": f'<?xml version="1.0"?><html><script src="a"/><nav><p>Home</nav>{ONE}<p>{TWO}',
    "stray ends.html": f"<div>{ONE.replace(' left ', '</br>left ')}</p>{TWO}</div>",
    "paper.jats": f'<!DOCTYPE paper SYSTEM "a.dtd"><paper><p>{ONE}</p><title>{TWO}</title></paper>',
    "shop.xml": f"<a><desc>{ONE}</desc><b2><style>A ca</style><style>{TWO[4:]}</style></b2></a>",
    "talk.xml": f"<TEI><u>{ONE.replace(' left', '<pause/>left')}</u><u>{TWO}</u></TEI>",
    "edition.xml": """<TEI><p>The <app><rdg>boat</rdg><rdg>goat</rdg><wit>Q</wit></app> left the
        <choice><unclear>harbour</unclear><unclear>arbour</unclear></choice> today.</p>
        <p>A <app><rdg>cave</rdg> <lem><choice><orig>cafe</orig><reg>café</reg></choice></lem></app>
        <choice><abbr>stands</abbr><sic>stnads</sic></choice> by the river.</p></TEI>""",
    "ocr page.xml": f"""<pc:PcGts xmlns:pc="p"><Metadata><Creator>me</Creator></Metadata><Page>
        <TextRegion><TextLine><Word><TextEquiv><Unicode>The</Unicode></TextEquiv></Word>
        <TextEquiv><Unicode>The boat left the har¬</Unicode></TextEquiv></TextLine>
        <TextLine><TextEquiv><Unicode>bour today.</Unicode></TextEquiv>
        <TextEquiv><Unicode>hour today.</Unicode></TextEquiv></TextLine><TextEquiv/></TextRegion>
        <TextRegion><TextLine><TextEquiv><Unicode>A cafe</Unicode></TextEquiv></TextLine>
        <TextEquiv><PlainText>A cafe</PlainText><Unicode>{TWO}</Unicode></TextEquiv></TextRegion>
        </Page></pc:PcGts>""",
    "ocr alto.xml": f"""<alto><Description><MeasurementUnit>mm10</MeasurementUnit></Description>
        <TextBlock><TextLine><String CONTENT="The boat left the"/><SP/><String CONTENT="har"/>
        <HYP CONTENT="-"/></TextLine><TextLine><String CONTENT="bour"/><String CONTENT="today."/>
        </TextLine></TextBlock><TextBlock><String CONTENT="{TWO}"/></TextBlock></alto>""",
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
    for name, place in (places | {"page.html": "paragraph 2", "tei": "line 4"}).items():
        assert records(write(name, DOCUMENTS[name]))[1].place == f"{name}, {place}"
    assert [each.label for each in records("book.xlsx")] == ["1", "2"]


@settings(max_examples=25)
@given(
    st.lists(st.text("ab é<&>\"'", min_size=1).filter(str.strip), min_size=1),
    st.sampled_from(["<!--{}-->", "<script>{}</script>", '<i title="{}"></i>']),
    st.integers(0, 50_000),
)
def test_a_page_gives_back_its_paragraphs_wherever_it_is_cut(paragraphs, unseen, length):
    filler = unseen.format("<p>no" * length)
    cells = [f"<tr><td>{html.escape(each)}<td><p>and" for each in paragraphs]
    write("a.html", f"<table>{cells[0]}{filler}{''.join(cells[1:])}")
    wanted = [text for each in paragraphs for text in (" ".join(each.split()), "and")]
    assert texts("a.html") == wanted


def test_a_long_table_may_leave_out_its_end_tags():
    write("a.html", "<table>" + "".join(f"<tr><td>{n}<td>x" for n in range(40_000)))
    assert texts("a.html") == [text for n in range(40_000) for text in (str(n), "x")]


def test_a_large_inline_image_is_passed_over():
    image = f'<img src="data:image/png;base64,{"AAAA" * 7_000_000}">'
    assert texts(write("a.html", f"<html><p>{ONE}{image}<p>{TWO}")) == [ONE, TWO]


@pytest.mark.parametrize(
    ("label", "encoding", "text"),
    [
        ("latin5", "cp1254", "“ağaç”"),
        ("iso-8859-11", "cp874", "“เรือ”"),
        ("ks_c_5601-1987", "cp949", "똠얌"),
        ("gb2312", "gb18030", "㐀船"),
        ("big5", "big5hkscs", "嘅船"),
        ("x-sjis", "cp932", "①番の船"),
        ("ibm850", "cp850", "café"),
    ],
)
def test_a_page_is_decoded_as_a_browser_does_it(label, encoding, text):
    assert texts(write("a.html", f'<meta charset="{label}"><p>{text}'.encode(encoding))) == [text]


RAISED = '<w:vertAlign w:val="superscript"/>'
NOTED = {
    "a.html": '<p>The 1<sup>st</sup> B2 weir<sup><a href="#n">17</a></sup> broke',
    "a.xml": '<p>The 1<sup>st</sup> B2 weir<hi rend="superscript">17</hi> broke</p>',
    "a.docx": as_word(
        paragraph(
            "The 1", run("st", RAISED), " B2 weir", run(17, '<w:rStyle w:val="N"/>'), " broke"
        ),
        styles=f'<w:style w:styleId="N"><w:rPr>{RAISED}</w:rPr></w:style>',
    ),
    "a.pdf": pdf_of([drawing("(The 1st B2 weir)Tj /F 8 Tf 4 Ts (17)Tj /F 12 Tf 0 Ts ( broke)Tj")]),
}


@pytest.mark.parametrize("name", NOTED)
def test_the_number_of_a_note_is_no_part_of_a_word(name):
    assert texts(write(name, NOTED[name])) == ["The 1st B2 weir 17 broke"]


UNFILLED = "<w:sdt><w:sdtPr><w:showingPlcHdr/></w:sdtPr><w:sdtContent>{}</w:sdtContent></w:sdt>"
EITHER = (
    "<w:r><mc:AlternateContent><mc:Choice>{}</mc:Choice><mc:Fallback>{}</mc:Fallback>"
    "</mc:AlternateContent></w:r>"
)
BOX = "<w:pict><v:shape><v:textbox><w:txbxContent>{}</w:txbxContent></v:textbox></v:shape></w:pict>"
FIELD = '<w:r><w:fldChar w:fldCharType="{}"/></w:r>'
JOINED = "<w:pPr><w:rPr><w:del/></w:rPr></w:pPr>"
WORD = {
    "hidden": (paragraph("a", run("no", "<w:vanish/>"), run("b", '<w:vanish w:val="0"/>')), ["ab"]),
    "unfilled": (
        paragraph("a", UNFILLED.format(run("no"))) + UNFILLED.format(paragraph("no")),
        ["a"],
    ),
    "emoji": (paragraph("a", EITHER.format("<w:x/>", "<w:t>🦦</w:t>")), ["a🦦"]),
    "box": (paragraph("a", EITHER.format(*[BOX.format(paragraph("b"))] * 2)), ["a", "b"]),
    "symbol": (paragraph('<w:r><w:sym w:font="Symbol" w:char="F061"/></w:r>', "-ray"), ["α-ray"]),
    "indented": (paragraph("ot", "ter").replace("><", ">\n  <"), ["otter"]),
    "deleted mark": (paragraph(JOINED, "ot") + paragraph("ter") + paragraph("b"), ["otter", "b"]),
    "break": (paragraph("a", "<w:r><w:br/></w:r>", "b", "<w:r><w:cr/></w:r>", "c"), ["a b c"]),
    "link": (
        paragraph(f'<w:hyperlink r:id="x">{run("a")}</w:hyperlink>', FIELD.format("end")),
        ["a"],
    ),
    "ruby": (
        paragraph(
            f"<w:r><w:ruby><w:rt>{run('かわ')}</w:rt><w:rubyBase>{run('川')}</w:rubyBase></w:ruby></w:r>"
        ),
        ["川"],
    ),
    "long table": (
        "<w:tbl>"
        + f"<w:tr><w:tc>{paragraph(JOINED, 'ot')}{paragraph('ter')}</w:tc></w:tr>" * 1200
        + "</w:tbl>",
        ["otter"] * 1200,
    ),
}


@pytest.mark.parametrize("kind", WORD)
def test_a_word_document_gives_what_word_shows(kind):
    body, shown = WORD[kind]
    assert texts(write("a.docx", as_word(body))) == shown


def test_what_a_word_document_includes_is_read_in_its_place():
    included = {
        "a.html": "<p>caf&eacute;<p>two",
        "b.mht": "Content-Type: text/html\nContent-Transfer-Encoding: quoted-printable\n\nthr=\nee",
        "c.docx": as_word(paragraph("four")),
        "d.txt": "five",
        "e.rtf": r"{\rtf1 lost}",
    }
    chunks = "".join(f'<w:altChunk r:id="{name}"/>' for name in included)
    write("a.docx", as_word(paragraph("first") + chunks + paragraph("last"), included=included))
    with pytest.warns(UserWarning, match=r"a\.docx includes a file that cannot be read"):
        assert texts("a.docx") == ["first", "café", "two", "three", "four", "five", "last"]


@pytest.mark.parametrize("name", ["letter.docx", "book.xlsx"])
def test_a_damaged_office_file_is_named(name):
    write(f"all/{name}", rewritten(DOCUMENTS[name], {"</w:body>": "", "</sheetData>": ""}))
    with pytest.raises(GramfoldError, match=f"{name} cannot be read"):
        texts(f"all/{name}")
    write("all/a.txt", ONE)
    with pytest.warns(UserWarning, match=f"skipped 1 .*{name} cannot be read"):
        assert texts("all") == [ONE]


def to_unicode(letters):
    pairs = "".join(f"<{ord(x):02X}><{y.encode('utf-16-be').hex()}>" for x, y in letters.items())
    ranges = "1 begincodespacerange <00><FF> endcodespacerange"
    return f"begincmap {ranges} {len(letters)} beginbfchar {pairs} endbfchar endcmap"


PDFS = {
    "turned": (pdf_of([drawing("(the wet)' (otter)'")], page="/Rotate 270"), "the wet otter"),
    "accents": (pdf_of([drawing("[(p´)445(ere, a`)]TJ [(, No¨)445(el)]TJ")]), "pére, a`, Noël"),
    "compounds": (
        as_pdf(["a sea-going and a sea-", "going ship in the har-", "bour"]),
        "a sea-going and a sea-going ship in the harbour",
    ),
    "ligature": (  # drawn from left to right, so with the last letter first
        pdf_of(
            [drawing("(abc)Tj")],
            HELVETICA + "/ToUnicode 99 0 R",
            last=to_unicode({"a": "م", "b": "لا", "c": "ك"}),
        ),
        "كلام",
    ),
}


@pytest.mark.parametrize("kind", PDFS)
def test_a_pdf_gives_the_words_that_a_viewer_shows(kind):
    content, shown = PDFS[kind]
    assert texts(write("a.pdf", content)) == [shown]


def test_running_heads_are_no_text():
    bodies = [[f"{letter} line"] * 10 for letter in "abcd"]
    pages = [["Annual report", *body, f"Page {n}"] for n, body in enumerate(bodies, 9)]
    assert texts(write("a.pdf", as_pdf(*pages))) == [" ".join(body) for body in bodies]


def test_a_long_pdf_is_read_whole():
    pages = [f"leaf {n}" for n in range(401)]
    assert texts(write("a.pdf", as_pdf(*([page] for page in pages)))) == pages


def test_glyphs_without_letters_are_no_words():
    system = "/CIDSystemInfo<</Registry(Adobe)/Ordering(Identity)/Supplement 0>>"
    glyphs = f"<</Type/Font/Subtype/CIDFontType2/BaseFont/A{system}>>"
    font = f"/Subtype/Type0/BaseFont/A/Encoding/Identity-H/DescendantFonts[{glyphs}]"
    write("a.pdf", pdf_of([drawing("<00520057005700480055>Tj")], font))
    with pytest.warns(UserWarning, match="OCR") as caught:
        assert texts(["a.pdf", write("b.txt", ONE)]) == [ONE]
    assert "a.pdf, where the font does not say which letters" in str(caught[0].message)


def test_a_folder_of_pdf_and_word_files_builds():
    for name in ("paper.pdf", "letter.docx"):
        write(f"all/{name}", DOCUMENTS[name])
    model = gramfold.build("all", "s.zarr", RECIPE)
    assert model.word_counts[model.words.index("harbour")] == 2


def test_xml_that_is_nested_without_end_is_refused():
    with pytest.raises(GramfoldError, match="line 1: elements are nested without end"):
        texts(write("a.xml", "<a>" * 5000))


def test_xml_reads_no_other_file():
    write("secret.txt", "secret")
    xml = '<?xml version="1.0"?><!DOCTYPE a [<!ENTITY s SYSTEM "secret.txt">]><a>open &s;</a>'
    assert texts(write("a.xml", xml)) == ["open"]


def test_drop_applies_to_the_text_unless_the_file_is_read_as_plain_lines():
    write("a.xml", DOCUMENTS["tei"])
    assert texts("a.xml", drop=" today")[0] == "The boat left the harbour ."
    assert texts("a.xml", drop="<[^<>]+>", text_field="none")[0].split() == ["Notes", "12"]


def test_a_scan_is_named_and_a_corpus_of_nothing_is_an_error():
    write("scans/a.pdf", as_pdf([]))
    with (
        pytest.warns(UserWarning, match="a scan"),
        pytest.raises(GramfoldError, match="no text"),
    ):
        texts("scans")
    write("scans/b.txt", ONE)
    with pytest.warns(UserWarning, match="no text in scans/a.pdf; a scan"):
        assert texts("scans") == [ONE]
    with pytest.warns(UserWarning, match="most pages"):
        assert texts(write("c.pdf", as_pdf([], [], [ONE]))) == [ONE]


def test_a_cell_far_outside_the_table_is_no_part_of_it():
    rows = [["id", "text"], *([at, ONE] for at in range(30)), *[[]] * 50, {"XFD": "x"}]
    assert texts(write("a.xlsx", as_workbook(A=rows))) == [ONE] * 30


def test_a_sheet_that_is_nearly_all_gaps_is_refused_unless_they_are_only_coloured():
    def colour(sheet):
        for row in range(1, 1001):
            sheet[f"XFD{row}"].fill = PatternFill("solid", "FF0000")

    rows = [["id", "text"], *([at, ONE] for at in range(1000))]
    assert texts(write("a.xlsx", as_workbook(colour, A=rows))) == [ONE] * 1000
    with pytest.raises(GramfoldError, match="1,002 rows and 16,384 columns; delete"):
        texts(write("b.xlsx", as_workbook(A=[*rows, {"XFD": "x"}])))


@pytest.mark.parametrize(("cell", "said"), [("#VALUE!", "an error"), ("=A1&A2", "without a saved")])
def test_a_cell_without_a_value_is_missing_and_counted(cell, said):
    write("a.xlsx", as_workbook(A=[["n", "text"], [1, ONE], [2, cell], [3, TWO]]))
    with pytest.warns(UserWarning, match=rf"read 1 .*{said}.*a\.xlsx"):
        assert texts("a.xlsx") == [ONE, "", TWO]


@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_a_sheet_that_only_seems_to_be_filled():
    book = as_workbook(A=[["n", "text"], [1, ONE]], B=[[" "]], C=[["#REF!"]])
    with pytest.warns(UserWarning, match="read 1 cell"):
        assert texts(write("a.xlsx", book)) == [ONE]


def test_escapes_in_a_cell_stand_for_characters():
    book = as_workbook(A=[["n", "text"], [1, "wet~otter"], [2, "code ^"]])
    write("a.xlsx", rewritten(book, {"~": "_x0009_", "^": "_x005F_x0041_"}))
    assert texts("a.xlsx") == ["wet\totter", "code _x0041_"]


def test_a_merged_label_holds_for_each_row_but_merged_text_counts_once():
    def merge(sheet):
        for span in ("B1:D1", "B3:B5", "D4:D5"):
            sheet.merge_cells(span)

    rows = [
        ["Boats"],
        ["party", "n", "text"],
        ["Whig", 1, ONE],
        ["", 2, TWO],
        ["", 3],
        ["", 4, ONE],
    ]
    write("a.xlsx", as_workbook(merge, A=[[None, *row] for row in rows]))
    found = [(*each.values, each.text) for each in records("a.xlsx", ["party"])]
    assert found == [("Whig", ONE), ("Whig", TWO), ("Whig", ""), ("", ONE)]


def test_sheets_are_read_like_the_members_of_an_archive():
    rows = [["text", "day"], [ONE, datetime.datetime(1990, 3, 14)], [], [42, "N/A"]]
    write("a.xlsx", as_workbook(Old=rows, Codes=[["code"], [1], [2]], New=[rows[0], [TWO, 1990.0]]))
    with pytest.warns(UserWarning, match="skipped 1 .*a.xlsx:Codes|1 row.* are empty"):
        found = [(each.text, *each.values) for each in records("a.xlsx", ["day"])]
    assert found == [(ONE, "1990-03-14"), ("", ""), ("42", ""), (TWO, "1990")]
    assert texts("a.xlsx", exclude=["Codes", "Old"]) == [TWO]
