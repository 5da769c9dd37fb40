"""The paragraphs of HTML, of XML such as TEI, and of Word's XML, as they stream past."""

import html.entities
import html.parser
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.parsers import expat

from gramfold._text.readers.options import (
    AS_PLAIN_TEXT,
    MAX_RECORD_CHARACTERS,
    NotTextError,
    Origin,
)

Numbered = Iterator[tuple[int, str]]  # each paragraph after the number by which it is cited
_MAX_DEPTH = 100_000  # HTML leaves many elements open
_HTML_START = re.compile(r"(?i)<(!doctype html|html[\s>])")
_HTML_NAME = re.compile(r"(?i)\.x?html?(\.\w{2,4})?$")
_WRAPPING = re.compile(r"[ \t\n\r\f]+")


def _names(names: str = "") -> frozenset[str]:
    return frozenset(names.split())


class Dialect(NamedTuple):
    """What the elements of a markup language mean for its text. Names are in lower case."""

    paragraphs: frozenset[str]  # start and end a record
    skipped: frozenset[str]  # hold no text of the document
    spaced: frozenset[str]  # part two words
    # If this is given, any other element starts a record, unless it lies in running text.
    inline: frozenset[str] | None = None
    asides: frozenset[str] = _names()  # get a record of their own, while their paragraph goes on
    alternatives: frozenset[str] = _names()  # skipped inside <choice> and <subst>


HTML = Dialect(
    paragraphs=_names(
        "address article aside blockquote body caption center dd details div dl dt fieldset "
        "figcaption figure footer form h1 h2 h3 h4 h5 h6 header hr legend li main nav ol option p "
        "pre section summary table td th tr ul"
    ),
    skipped=_names("title script style noscript template svg iframe rt rp"),
    spaced=_names("br img input button label"),
)
XML = Dialect(
    paragraphs=_names("p ab l s head item cell speaker para sentence"),
    skipped=_names("teiheader facsimile standoff fw del rdg figdesc desc script style"),
    spaced=_names("w pc tok token lb pb cb br gap space"),
    inline=_names("a b i u em strong span hi emph name persname placename orgname choice c g"),
    asides=_names("note stage"),
    alternatives=_names("sic orig abbr am"),
)
WORD = Dialect(
    paragraphs=_names("p"),
    # Tracked deletions, field codes, positions of pictures, and the second copy of a text box.
    skipped=_names(
        "del movefrom instrtext flddata ppr rpr rt positionh positionv sizerelh sizerelv fallback"
    ),
    spaced=_names("tab br cr ptab"),
    asides=_names("txbxcontent"),
)
_HTML_WITHOUT_END = _names("area base br col embed hr img input link meta source track wbr")


@dataclass
class _Paragraph:
    line: int = 0  # 0 until it has a visible character
    parts: list[str] = field(default_factory=list)
    size: int = 0


@dataclass
class _Element:
    name: str
    is_skipped: bool = False
    is_running_text: bool = False  # it is a paragraph, or it or an outer element has text
    parts_words: bool = False


class _Collector:
    """Turns a parser's events into paragraphs."""

    def __init__(self, dialect: Dialect, origin: Origin, line: Callable[[], int]) -> None:
        self._dialect, self._origin, self._line = dialect, origin, line
        self._open, self._open_names = [_Element("")], Counter[str]()
        self._paragraphs = [_Paragraph()]  # and one more for each open aside
        self._joins_word = False
        self.finished: list[tuple[int, str]] = []

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        name, dialect, outer = _local_name(tag), self._dialect, self._open[-1]
        is_alternative = name in dialect.alternatives and self._open_names["choice"] > 0
        is_skipped = outer.is_skipped or is_alternative or name in dialect.skipped
        element = _Element(name, is_skipped, outer.is_running_text or name in dialect.paragraphs)
        self._open.append(element)
        self._open_names[name] += 1
        if len(self._open) > _MAX_DEPTH:
            raise self._origin.fault(self._line(), "elements are nested without end; close them")
        if is_skipped:
            return
        if name in dialect.asides:
            self._paragraphs.append(_Paragraph())
        elif attributes.get("break") == "no":  # TEI's mark of a word that goes on in the next line
            self._join_word()
        elif name in dialect.spaced:
            element.parts_words = True
            self.text(" ")
        elif name == "nobreakhyphen":
            self.text("-")
        elif name in dialect.paragraphs or self._starts_record(element):
            element.parts_words = True
            self.finish_paragraph()

    def _starts_record(self, element: _Element) -> bool:
        inline = self._dialect.inline
        if inline is None or element.is_running_text:
            return False
        if element.name in inline:
            element.is_running_text = True
        return element.name not in inline

    def end(self, tag: str) -> None:
        """Also ends the elements inside it, which HTML need not close."""
        name = _local_name(tag)
        still_open = self._open_names[name] - 1
        while self._open_names[name] > still_open >= 0:
            element = self._open.pop()
            self._open_names[element.name] -= 1
            if element.is_skipped:
                continue
            if element.name in self._dialect.asides:
                self.finish_paragraph()
                self._paragraphs.pop()
            elif element.name in self._dialect.paragraphs:
                self.finish_paragraph()
            elif element.parts_words:
                self.text(" ")

    def text(self, text: str) -> None:
        element, paragraph = self._open[-1], self._paragraphs[-1]
        if element.is_skipped:
            return
        if self._joins_word:
            text = text.lstrip()
            self._joins_word = not text
        if visible := text.lstrip():
            element.is_running_text = True
            if not paragraph.line:
                paragraph.line = self._line() + text.count("\n", 0, len(text) - len(visible))
        if paragraph.line:
            paragraph.parts.append(text)
            paragraph.size += len(text)
        if paragraph.size > MAX_RECORD_CHARACTERS:
            raise self._origin.too_long(paragraph.line)

    def _join_word(self) -> None:
        parts, self._joins_word = self._paragraphs[-1].parts, True
        while parts and not parts[-1].strip():
            parts.pop()
        if parts:
            parts[-1] = parts[-1].rstrip().rstrip("-\xad¬")

    def finish_paragraph(self) -> None:
        paragraph, self._paragraphs[-1] = self._paragraphs[-1], _Paragraph()
        if text := _WRAPPING.sub(" ", "".join(paragraph.parts)).strip():
            self.finished.append((paragraph.line, text))


def _local_name(tag: str) -> str:
    return tag.rpartition(":")[2].lower()


def _collected(
    pieces: Iterable[str] | Iterable[bytes], feed: Callable[..., object], collector: _Collector
) -> Numbered:
    for piece in pieces:
        feed(piece)
        yield from collector.finished
        collector.finished.clear()


class _HtmlParser(html.parser.HTMLParser):
    def __init__(self, origin: Origin) -> None:
        super().__init__()
        self._origin, self.collector = origin, _Collector(HTML, origin, lambda: self.getpos()[0])

    def feed(self, data: str) -> None:
        super().feed(data)
        if len(self.rawdata) > MAX_RECORD_CHARACTERS:  # a tag or a script that never ends
            raise self._origin.too_long(self.getpos()[0])

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self.collector.start(tag, {})
        if tag in _HTML_WITHOUT_END:
            self.collector.end(tag)

    def handle_endtag(self, tag: str) -> None:
        self.collector.end(tag)

    def handle_data(self, data: str) -> None:
        self.collector.text(data)

    def parse_marked_section(self, i: int, report: bool = True) -> int:
        return self.parse_bogus_comment(i)  # as browsers do; Python 3.11 may fail an assertion


def is_html(name: str, head: str) -> bool:
    start = head[:2000].partition("<![CDATA[")[0]  # XML may quote a page
    return bool(_HTML_START.search(start) or _HTML_NAME.search(name))


def html_paragraphs(chunks: Iterable[str], origin: Origin) -> Numbered:
    parser = _HtmlParser(origin)
    yield from _collected(chunks, parser.feed, parser.collector)
    parser.close()
    parser.collector.finish_paragraph()
    yield from parser.collector.finished


def xml_paragraphs(
    chunks: Iterable[str] | Iterable[bytes], origin: Origin, dialect: Dialect = XML
) -> Numbered:
    """expat fetches no other file, and refuses entities that expand without bounds."""
    parser = expat.ParserCreate()
    collector, fed = _Collector(dialect, origin, lambda: parser.CurrentLineNumber), 0

    def feed(chunk: str | bytes) -> None:
        nonlocal fed
        parser.Parse(chunk)
        fed += len(chunk)
        if fed - parser.CurrentByteIndex > MAX_RECORD_CHARACTERS:  # a tag that never ends
            raise origin.too_long(parser.CurrentLineNumber)

    parser.StartElementHandler, parser.EndElementHandler = collector.start, collector.end
    parser.CharacterDataHandler = collector.text
    parser.UseForeignDTD(True)  # so that &eacute; and its like are passed to the next handler
    parser.SkippedEntityHandler = lambda name, _: collector.text(
        html.entities.html5.get(f"{name};", " ")
    )
    try:
        yield from _collected(chunks, feed, collector)
        parser.Parse(b"", True)
    except expat.ExpatError as error:
        raise NotTextError(
            f"{origin.name} is not well-formed XML ({error}); correct it, or else {AS_PLAIN_TEXT}"
        ) from None
    collector.finish_paragraph()
    yield from collector.finished
