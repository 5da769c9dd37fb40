"""The paragraphs of a Word document, read by mammoth, and the rows of a workbook, by calamine."""

import contextlib
import email
import io
import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from gramfold._text.readers import options
from gramfold._text.readers.headers import Row
from gramfold._text.readers.markup import NOTE_MARK, declared_encoding, html_paragraphs
from gramfold._text.readers.options import MISSING_WORDS, NotTextError, Origin

_MAX_UNIT_BYTES = 5_000_000  # of XML, in a paragraph or a row
_BATCH_BYTES = 2**18
_FREE_CELLS = 8_000_000  # calamine holds the whole rectangle of a sheet, at 32 bytes a cell
# What mammoth would lose or trip over, and an element that it reads as we need.
_READ_AS = (
    dict.fromkeys(["br", "cr", "ptab"], "tab")
    | dict.fromkeys(["hyperlink", "fldSimple", "ruby", "rubyBase", "dir", "bdo"], "smartTag")
    | dict.fromkeys(["fldChar", "instrText", "drawing", "imagedata", "softHyphen"], "del")
)


def _name(element: Element) -> str:
    """Without the namespace, which is another in Strict Open XML."""
    return element.tag.rpartition("}")[2]


def _attribute(element: Element, name: str) -> str:
    return next((value for key, value in element.items() if key.endswith("}" + name)), "")


def _related(archive: zipfile.ZipFile, part: str) -> dict[str, tuple[str, str]]:
    """The kind and the name of each part that this one refers to, by its id."""
    folder, name = posixpath.split(part)
    if (listing := posixpath.join(folder, "_rels", f"{name}.rels")) not in archive.namelist():
        return {}
    return {
        each.attrib["Id"]: (
            posixpath.basename(each.attrib["Type"]),
            posixpath.normpath(posixpath.join(folder, each.attrib["Target"])).lstrip("/"),
        )
        for each, _ in _units(archive, listing, "Relationship")
    }


def main_part(archive: zipfile.ZipFile, name: str) -> str:
    with _naming_damage(name):
        return dict(_related(archive, "").values()).get("officeDocument", "")


@contextlib.contextmanager
def _naming_damage(name: str, *faults: type[Exception]) -> Iterator[None]:
    faults += (LookupError, SyntaxError, TypeError, AttributeError, OverflowError)
    faults += (zipfile.BadZipFile, zlib.error, EOFError, RecursionError)
    try:
        yield
    except faults as error:
        raise NotTextError(f"{name} cannot be read ({error}); save it again in Office") from None


def _units(
    archive: zipfile.ZipFile, part: str, *names: str
) -> Iterator[tuple[Element, list[Element]]]:
    """The outermost elements of these names, each with those around it, as they stream past."""
    parser: Any = ElementTree.XMLPullParser(["start", "end"])
    around: list[Element] = []
    unit: Any = None
    held = 0
    with archive.open(part) as stream:
        while chunk := stream.read(options.HEAD_BYTES):
            if (held := held + len(chunk)) > _MAX_UNIT_BYTES:
                raise OverflowError(f"a paragraph or row takes over {_MAX_UNIT_BYTES:,} bytes")
            parser.feed(chunk)
            for event, element in parser.read_events():
                if unit is None and event == "start":
                    around.append(element)
                    unit = element if _name(element) in names else None
                elif event == "end" and element is around[-1]:
                    around.pop()
                    if element is unit:
                        yield element, around
                    # Properties stay, as they say whether the units after them are shown.
                    if around and "Pr" not in (element.tag[-2:], around[-1].tag[-2:]):
                        around[-1].remove(element)
                        held = 0
                    unit = None
    parser.close()


def word_paragraphs(archive: zipfile.ZipFile, origin: Origin) -> Iterator[str]:
    """Those of the body, and then those of the notes."""
    main = main_part(archive, origin.name)
    with _naming_damage(origin.name):
        parts = dict(_related(archive, main).values())
        found = _units(archive, parts["styles"], "style") if "styles" in parts else ()
        styles = {_attribute(style, "styleId"): _formats(style, {}) for style, _ in found}
        for part in filter(None, [main, parts.get("footnotes"), parts.get("endnotes")]):
            yield from _part_paragraphs(archive, part, styles, origin)


def _part_paragraphs(
    archive: zipfile.ZipFile, part: str, styles: dict[str, dict[str, str]], origin: Origin
) -> Iterator[str]:
    """mammoth takes 30 times the memory of its input, so it gets a few pages at a time."""
    related, batch = _related(archive, part), bytearray()
    for unit, around in _units(archive, part, "p", "altChunk"):
        if any(map(_is_left_out, around)):
            continue
        is_included = _name(unit) == "altChunk"
        if not is_included:
            _prepare(unit, styles)
            batch += ElementTree.tostring(unit)
        goes_on = unit.find("{*}pPr/{*}rPr/{*}del") is not None and len(batch) < _MAX_UNIT_BYTES
        if is_included or (len(batch) > _BATCH_BYTES and not goes_on):
            yield from _converted(batch)
            batch.clear()
        if is_included and (target := related.pop(_attribute(unit, "id"), None)):
            yield from _included(archive.read(target[1]), target[1], origin)
    yield from _converted(batch)


def _is_left_out(element: Element) -> bool:
    """A field that nobody filled in, a deleted row, or what a fallback gives again."""
    mark = {"sdt": "{*}sdtPr/{*}showingPlcHdr", "tr": "{*}trPr/{*}del"}.get(_name(element))
    return element.find(mark) is not None if mark else _name(element) == "Choice"


def _formats(element: Element, styles: dict[str, dict[str, str]]) -> dict[str, str]:
    own = {_name(each): _attribute(each, "val") for each in element.iterfind("{*}rPr/*")}
    return styles.get(own.get("rStyle", ""), {}) | own


def _prepare(paragraph: Element, styles: dict[str, dict[str, str]]) -> None:
    """Mark as deleted what Word does not show, and part the numbers of notes from their words."""
    namespace = paragraph.tag.removesuffix("p")
    style = paragraph.find("{*}pPr/{*}pStyle")
    common = {} if style is None else styles.get(_attribute(style, "val"), {})
    for element in list(paragraph.iter()):
        formats = common | _formats(element, styles) if _name(element) == "r" else {}
        if _is_left_out(element) or formats.get("vanish", "0") not in ("0", "false", "off"):
            element.clear()
        elif _name(element) in _READ_AS:
            element.tag = namespace + _READ_AS[_name(element)]
        elif formats.get("vertAlign") == "superscript":
            for text in element.iterfind("{*}t"):
                text.text = f" {text.text} " if NOTE_MARK.fullmatch(text.text or "") else text.text
        if _name(element) == "r":  # its formats would only cost mammoth time
            element[:] = [each for each in element if _name(each) != "rPr"]


def _converted(paragraphs: bytearray) -> Iterator[str]:
    import mammoth

    start = b'<document xmlns="http://schemas.openxmlformats.org/wordprocessingml/2006/main"><body>'
    with zipfile.ZipFile(document := io.BytesIO(), "w") as archive:
        archive.writestr("word/document.xml", start + paragraphs + b"<p/></body></document>")
    texts = mammoth.extract_raw_text(document).value.split("\n\n")
    return filter(None, (re.sub(r"[ \t\r\n]+", " ", text).strip() for text in texts))


def _included(content: bytes, part: str, origin: Origin) -> Iterator[str]:
    """A file that Word turns into paragraphs only when it opens the document."""
    import chardet

    ending, encoding = posixpath.splitext(part)[1].lower(), declared_encoding(content)
    if ending.startswith(".mht"):
        for page in email.message_from_bytes(content).walk():
            is_page, payload = page.get_content_type() == "text/html", page.get_payload(decode=True)
            if is_page and isinstance(payload, bytes):
                yield from _included(payload, "page.html", origin)
    elif ending in (".htm", ".html", ".xhtml", ".txt"):
        text = content.decode(encoding or chardet.detect(content)["encoding"] or "utf-8", "replace")
        is_plain = ending == ".txt"
        yield from filter(None, text.splitlines()) if is_plain else html_paragraphs([text], origin)
    elif zipfile.is_zipfile(io.BytesIO(content)):
        yield from word_paragraphs(zipfile.ZipFile(io.BytesIO(content)), origin)
    else:
        origin.note("included")


def workbook_sheets(
    archive: zipfile.ZipFile, main: str, stream: IO[bytes], origin: Origin
) -> dict[str, Iterator[Row]]:
    """The rows that are not empty, of each visible sheet that has some."""
    import python_calamine

    def rows(title: str) -> Iterator[Row]:
        with _naming_damage(origin.name, python_calamine.CalamineError):
            yield from _rows(book.get_sheet_by_name(title, load_merged_cells=True))

    with _naming_damage(origin.name, python_calamine.CalamineError):
        related = _related(archive, main)
        titles = [
            sheet.attrib["name"]
            for sheet, _ in _units(archive, main, "sheet")
            if sheet.get("state", "visible") == "visible"
            and _count_cells(archive, related[_attribute(sheet, "id")][1], origin)
        ]
        stream.seek(0)
        book = python_calamine.load_workbook(stream)
    return {title: rows(title) for title in titles}


def _count_cells(archive: zipfile.ZipFile, part: str, origin: Origin) -> int:
    """Look for what calamine reads as empty without a word, and for what would exhaust memory."""
    filled, height, width = 0, 0, 0
    for number, (row, _) in enumerate(_units(archive, part, "row"), 1):
        for place, cell in enumerate(row, 1):
            held = {_name(each): each.text for each in cell}
            is_unsaved = "f" in held and not held.get("v") and cell.get("t") != "str"
            if is_unsaved or cell.get("t") == "e":
                origin.note("formulas" if is_unsaved else "error cells")
            if held.get("v") or "is" in held:
                letters = cell.get("r", "").rstrip("0123456789")
                digits = cell.get("r", "").removeprefix(letters) or row.get("r", str(number))
                column = sum(
                    26**at * (ord(x) - 64) for at, x in enumerate(reversed(letters.upper()))
                )
                filled += 1
                height, width = max(height, int(digits)), max(width, column or place)
    if height * width > max(_FREE_CELLS, 4 * filled):
        raise NotTextError(
            f"{origin.name} spreads {filled:,} cells over {height:,} rows and {width:,} columns; "
            "delete the cells far outside the table, or save it as CSV"
        )
    return filled


def _rows(sheet: Any) -> Iterator[Row]:
    left = (sheet.start or (0, 0))[1]  # calamine leaves out the columns before it, but no rows
    last_rows = {(row, at - left): last for (row, at), (last, _) in sheet.merged_cell_ranges}
    merged: dict[int, tuple[int, str]] = {}  # by column, the last row and the value
    for row, values in enumerate(sheet.iter_rows()):
        cells = {at: options.unquoted(value) for at, value in enumerate(values) if value != ""}
        below = {at: value for at, (last, value) in merged.items() if row <= last}
        for at, cell in cells.items():
            if last := last_rows.get((row, at)):
                merged[at] = last, cell if cell in MISSING_WORDS else options.Merged(cell)
        cells |= below
        if filled := [at for at, cell in cells.items() if cell.strip()]:
            yield row + 1, [cells.get(at, "") for at in range(max(filled) + 1)]
