"""The paragraphs of HTML, which lexbor parses as a browser would, and of XML such as TEI."""

import contextlib
import html.entities
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from xml.parsers import expat

from gramfold._base.errors import UsageError
from gramfold._text.readers.options import (
    AS_PLAIN_TEXT,
    HEAD_BYTES,
    MAX_RECORD_CHARACTERS,
    NotTextError,
    Numbered,
    Origin,
    Reading,
)

NOTE_MARK = re.compile(r"[\[(]?\d[\d,–\s-]*[\])]?")  # if it is raised
_MARKUP_START = re.compile(
    r"(?i)(<!--.*?-->\s*)?<(\?xml |!doctype |(html|mediawiki|tei|teicorpus|tei\.2|alto|pcgts)[\s>])"
)
_MARKUP_NAME = re.compile(r"(?i)\.(x?html?|n?xml|tei)(\.(gz|bz2|xz|zstd?))?$")
_HTML_START = re.compile(r"(?i)<(!doctype html|html[\s>])")
_HTML_NAME = re.compile(r"(?i)\.x?html?(\.\w{2,4})?$")
_DECLARED = re.compile(rb"""(?i)<(?:\?xml[^>]*\sencoding|meta[^>]*charset)\s*=\s*["']?([\w-]+)""")
_WRAPPING = re.compile(r"[ \t\n\r\f]+")
_MAX_MARKUP, _MAX_TAGS = 64_000_000, 500_000  # in one paragraph, with its inline images

_HTML_BLOCKS = (
    "address,article,aside,blockquote,caption,center,dd,details,div,dl,dt,fieldset,figcaption,"
    "figure,footer,form,h1,h2,h3,h4,h5,h6,header,hr,legend,li,main,ol,option,p,pre,section,summary,"
    "table,td,th,tr,ul"
)
_HTML_SPACED = "br,img,input,button,label"
_HTML_SKIPPED = "title|script|style|noscript|noframes|template|svg|iframe|rt|rp|nav"
_XHTML_EMPTY = re.compile(rf"(?i)<({_HTML_SKIPPED})\b[^<>]*/>")  # HTML would never close it
_LAST_BLOCK = re.compile(r"(?is).+(?=<(p|div|tr|li|dt|h\d)[\s>])")

# Marks among the pieces of text. XML allows none of these characters.
_BREAK, _JOIN, _OPEN_ASIDE, _CLOSE_ASIDE = "\1\2\3\4"


def is_markup(name: str, head: str) -> bool:
    start = head[:HEAD_BYTES].lstrip("\ufeff \t\r\n").removeprefix("ï»¿")[:1000]
    return bool(_MARKUP_START.match(start) or (start[:1] == "<" and _MARKUP_NAME.search(name)))


def declared_encoding(head: bytes) -> str | None:
    """The legacy encoding that a page or an XML file names for itself, as browsers read it."""
    import webencodings

    if found := _DECLARED.search(head[:4096]):
        known = webencodings.lookup(label := found[1].decode())
        with contextlib.suppress(UsageError):
            encoding = Reading(known.codec_info.name if known else label).encoding or "utf-8"
            return None if encoding.startswith("utf") else encoding.replace("gbk", "gb18030")
    return None


def markup_paragraphs(chunks: Iterator[str], head: str, origin: Origin) -> Numbered:
    """`head` is the first of the chunks."""
    start = head[:2000].partition("<![CDATA[")[0]  # XML may quote a page
    if _HTML_START.search(start) or _HTML_NAME.search(origin.name):
        origin.numbering = "paragraph"
        return enumerate(html_paragraphs(chunks, origin), 1)
    first = next(chunks).lstrip("\ufeff")
    if first.lstrip().startswith("<?xml"):  # expat allows nothing before the declaration
        whole = itertools.chain([first.lstrip()], chunks)
    elif "<!DOCTYPE" in first[:HEAD_BYTES]:
        whole = itertools.chain([first], chunks)
    else:  # many corpora are a series of <doc> elements without a root
        whole = itertools.chain(["<root>", first], chunks, ["</root>"])
    dialect = next(each for each in _DIALECTS if re.search(each.sign, head[:HEAD_BYTES]))
    events = _xml_events(whole, origin)
    return _paragraphs(_content(_Event(1), events, dialect, False), origin)


def _slices(chunks: Iterable[str]) -> Iterator[str]:
    return (each[at : at + HEAD_BYTES] for each in chunks for at in range(0, len(each), HEAD_BYTES))


def html_paragraphs(chunks: Iterable[str], origin: Origin) -> Iterator[str]:
    """A tree takes many times the memory of its source, so a long page is parsed in parts."""
    pending: list[str] = []
    tags, enough = 0, 2
    for piece in _slices(chunks):
        pending.append(piece)
        tags += piece.count("<")
        if len(pending) * HEAD_BYTES > _MAX_MARKUP or tags > _MAX_TAGS:
            limits = f"{_MAX_MARKUP:,} characters or {_MAX_TAGS:,} tags"
            raise UsageError(f"{origin.name} has a paragraph of more than {limits}; split it")
        if len(pending) >= enough and (block := _LAST_BLOCK.match(piece)):
            # The mark at the end is lost if the cut lies in a script, a comment or the like.
            text = _html_text("".join([*pending[:-1], block[0], f"<p>{_BREAK}"]))
            if text.rstrip().endswith(_BREAK):
                yield from _split(text.replace(_BREAK, ""))
                pending = ["<table><td>" + piece[block.end() :]]  # or cells would be ignored
                tags = 0
            enough = 2 * len(pending)
    yield from _split(_html_text("".join(pending)))


def _html_text(source: str) -> str:
    from selectolax.lexbor import LexborHTMLParser

    tree = LexborHTMLParser(_XHTML_EMPTY.sub("", source))
    tree.strip_tags(_HTML_SKIPPED.split("|"))
    marks = [node for node in tree.css("sup") if NOTE_MARK.fullmatch(node.text(strip=True))]
    for nodes, gap in ((tree.css(_HTML_BLOCKS), "\u2029"), (tree.css(_HTML_SPACED) + marks, " ")):
        for node in nodes:
            node.insert_before(gap)
            node.insert_after(gap)
    return tree.text().replace("\ufeff", "")


def _split(text: str) -> Iterator[str]:
    return filter(None, (_WRAPPING.sub(" ", each).strip() for each in text.split("\u2029")))


def _names(names: str = "") -> frozenset[str]:
    return frozenset(names.split())


@dataclass(frozen=True)
class _Dialect:
    """What the elements of a vocabulary mean for its text. Names are in lower case.

    Any other element starts a record, unless it lies in running text.
    """

    sign: str  # in the start of a file
    paragraphs: frozenset[str] = _names("p ab l s head item cell speaker para sentence")
    spaced: frozenset[str] = _names("w pc tok token lb pb cb br gap space")
    inline: frozenset[str] = _names(
        "a b i u em strong span hi emph italic bold style sub sup xref name persname placename "
        "orgname choice app c g"
    )
    asides: frozenset[str] = _names("note stage")  # records, while their paragraph goes on
    skipped: frozenset[str] = _names()
    choices: frozenset[str] = _names()  # their children are alternatives


_DIALECTS = (
    _Dialect(
        r"(?i)<(\w+:)?tei(corpus|header|\.2)?[\s>/]|tei-c\.org/ns",
        paragraphs=_Dialect.paragraphs | {"u"},
        spaced=_Dialect.spaced | _names("pause vocal kinesic incident shift"),
        skipped=_names("teiheader facsimile standoff fw del figdesc desc wit witdetail"),
        choices=_names("choice app rdggrp"),
    ),
    _Dialect(
        r"<(\w+:)?PcGts[\s>]",  # PAGE may give the text of a region, its lines and their words
        paragraphs=_names("textregion"),
        spaced=_names("textline word"),
        skipped=_names("metadata plaintext"),
        choices=_names("textregion textline word glyph"),
    ),
    _Dialect(
        r"<(\w+:)?alto[\s>]",
        paragraphs=_names("textblock"),
        spaced=_names("textline string"),
        skipped=_names("description styles tags alternative glyph"),
    ),
    _Dialect(""),
)
_RANKS = dict.fromkeys(["lem", "corr", "reg", "expan"], -1)
_RANKS |= dict.fromkeys(["rdg", "sic", "orig", "abbr"], 1)
_CUT_WORD = re.compile(r"(?<=\w)[-¬⸗\xad] *\n\s*")
_Piece = tuple[int, str]  # a line, and text or a mark


@dataclass(slots=True)
class _Event:
    """The start of an element if it has a name, else text if it has any, else an element's end."""

    line: int
    name: str = ""
    attributes: dict[str, str] = field(default_factory=dict)
    text: str = ""


def _xml_events(chunks: Iterable[str], origin: Origin) -> Iterator[_Event]:
    """expat fetches no other file, and refuses entities that expand without bounds."""
    parser, fed = expat.ParserCreate(), 0
    events: list[_Event] = []

    def add(tag: str = "", attributes: dict[str, str] | None = None, text: str = "") -> None:
        name = tag.rpartition(":")[2].lower()
        events.append(_Event(parser.CurrentLineNumber, name, attributes or {}, text))

    parser.StartElementHandler = add
    parser.EndElementHandler = lambda _: add()
    parser.CharacterDataHandler = lambda text: add(text=text)
    parser.UseForeignDTD(True)  # so that &eacute; and its like are passed to the next handler
    parser.SkippedEntityHandler = lambda name, _: add(text=html.entities.html5.get(f"{name};", " "))
    try:
        for chunk in chunks:
            parser.Parse(chunk)
            yield from events
            events.clear()
            fed += len(chunk)
            if fed - parser.CurrentByteIndex > _MAX_MARKUP:  # a tag that never ends
                raise origin.too_long(parser.CurrentLineNumber)
        parser.Parse(b"", True)
    except expat.ExpatError as error:
        raise NotTextError(
            f"{origin.name} is not well-formed XML ({error}); correct it, or else {AS_PLAIN_TEXT}"
        ) from None
    yield from events


def _content(
    start: _Event, events: Iterator[_Event], dialect: _Dialect, in_text: bool, raised: bool = False
) -> Iterator[_Piece]:
    """What lies in an element. The events are taken up to its end."""
    raised |= start.name in ("sup", "xref") or "sup" in start.attributes.get("rend", "")
    children = []
    for event in itertools.takewhile(lambda event: event.name or event.text, events):
        if start.name in dialect.choices:
            if event.name and event.name not in dialect.skipped:
                children.append((event.name, list(_element(event, events, dialect, True, raised))))
            elif event.name:
                _skip(events)
        elif event.name:
            yield from _element(event, events, dialect, in_text, raised)
        else:
            in_text = in_text or not event.text.isspace()
            is_mark = raised and NOTE_MARK.fullmatch(event.text)
            yield event.line, f" {event.text} " if is_mark else event.text
    if children:
        yield from _chosen(start, children, dialect)


def _skip(events: Iterator[_Event]) -> None:
    for event in itertools.takewhile(lambda event: event.name or event.text, events):
        if event.name:
            _skip(events)


def _element(
    start: _Event, events: Iterator[_Event], dialect: _Dialect, in_text: bool, raised: bool
) -> Iterator[_Piece]:
    name, attributes, before, after = start.name, start.attributes, "", ""
    if name in dialect.skipped:
        return _skip(events)
    if name in dialect.asides:
        before, after = _OPEN_ASIDE, _CLOSE_ASIDE
    elif attributes.get("break") == "no" or name == "hyp":  # the word goes on in the next line
        after = _JOIN
    elif name in dialect.spaced:
        before = " " + attributes.get("CONTENT", "")  # where ALTO has its words
        after = _JOIN if attributes.get("SUBS_TYPE") == "HypPart1" else " "
    elif name in dialect.paragraphs:
        before = after = _BREAK
    elif not in_text and name not in dialect.inline:
        before, after = _BREAK, " "
    yield start.line, before
    in_text = in_text or name in dialect.paragraphs
    yield from _content(start, events, dialect, in_text, raised)
    yield start.line, after


def _chosen(
    start: _Event, children: list[tuple[str, list[_Piece]]], dialect: _Dialect
) -> list[_Piece]:
    """One reading: in TEI the editor's or else the first, and in PAGE that of the largest part."""
    if "textregion" in dialect.choices:
        texts = [(name, "".join(text for _, text in pieces).strip()) for name, pieces in children]
        own = next((text for name, text in texts if name == "textequiv" and text), None)
        parts = "\n".join(text for _, text in texts if text)
        return [(start.line, _CUT_WORD.sub("", own or parts).replace(_BREAK, " "))]
    asides = [piece for name, pieces in children if name in dialect.asides for piece in pieces]
    readings = [each for each in children if each[0] not in dialect.asides]
    return min(readings, key=lambda each: _RANKS.get(each[0], 0), default=("", []))[1] + asides


@dataclass
class _Paragraph:
    line: int = 0  # 0 until it has a visible character
    parts: list[str] = field(default_factory=list)
    size: int = 0


def _paragraphs(pieces: Iterable[_Piece], origin: Origin) -> Numbered:
    unfinished, is_joining = [_Paragraph()], False  # there is one more for each open aside
    for line, text in itertools.chain(pieces, [(0, _BREAK)]):
        paragraph = unfinished[-1]
        if text == _OPEN_ASIDE:
            unfinished.append(_Paragraph())
        elif text in (_BREAK, _CLOSE_ASIDE):
            unfinished[-1:] = [_Paragraph()] if text == _BREAK else []
            if paragraph.line:
                yield paragraph.line, _WRAPPING.sub(" ", "".join(paragraph.parts)).strip()
        elif text == _JOIN:
            while paragraph.parts and not paragraph.parts[-1].strip():
                paragraph.parts.pop()
            paragraph.parts[-1:] = [each.rstrip().rstrip("-\xad¬") for each in paragraph.parts[-1:]]
            is_joining = True
        elif text := text.lstrip() if is_joining or not paragraph.line else text:
            is_joining = False
            paragraph.line = paragraph.line or line
            paragraph.parts.append(text)
            paragraph.size += len(text)
            if paragraph.size > MAX_RECORD_CHARACTERS:
                raise origin.too_long(paragraph.line)
