"""The paragraphs of HTML, which lexbor parses as a browser would, and of XML such as TEI."""

import collections
import contextlib
import html.entities
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any
from xml.parsers import expat

from gramfold._base.errors import UsageError
from gramfold._text.readers import options
from gramfold._text.readers.options import AS_PLAIN_TEXT, HEAD_BYTES, NotTextError, Numbered, Origin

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
            encoding = options.codec_name(known.codec_info.name if known else label)
            return None if encoding.startswith("utf") else encoding.replace("gbk", "gb18030")
    return None


def markup_paragraphs(chunks: Iterator[str], head: str, origin: Origin) -> Numbered:
    """`head` is the first of the chunks."""
    start = head[:2000].partition("<![CDATA[")[0]  # XML may quote a page
    if _HTML_START.search(start) or _HTML_NAME.search(origin.name):
        origin.numbering = "paragraph"
        return enumerate(html_paragraphs(chunks, origin), 1)
    if head.lstrip().startswith("<?xml"):  # expat allows nothing before the declaration
        chunks = itertools.chain([next(chunks).lstrip()], chunks)
    elif "<!DOCTYPE" not in head[:HEAD_BYTES]:  # many corpora are <doc> elements without a root
        chunks = itertools.chain(["<root>"], chunks, ["</root>"])
    return _paragraphs(_xml_pieces(chunks, head[:HEAD_BYTES], origin), origin)


def html_paragraphs(chunks: Iterable[str], origin: Origin) -> Iterator[str]:
    """A tree takes many times the memory of its source, so a long page is parsed in parts."""
    pending: list[str] = []
    tags, enough = 0, 2
    for piece in (x[at : at + HEAD_BYTES] for x in chunks for at in range(0, len(x), HEAD_BYTES)):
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


def _roles(**names: str) -> dict[str, str]:
    return {name: role for role, listed in names.items() for name in listed.split()}


# What elements mean for the text. Any other starts a record, unless it lies in running text.
_COMMON = _roles(
    inline="a b i u em strong span hi emph italic bold style sub sup xref name persname placename "
    "orgname choice app c g",
    aside="note stage",  # they are records, while their paragraph goes on
    paragraph="p ab l s head item cell speaker para sentence",
    spaced="w pc tok token lb pb cb br gap space",
)
_TEI = _roles(
    paragraph="u",
    spaced="pause vocal kinesic incident shift",
    skipped="teiheader facsimile standoff fw del figdesc desc wit witdetail",
)
_PAGE = _roles(paragraph="textregion", spaced="textline word", skipped="metadata plaintext")
_ALTO = _roles(
    paragraph="textblock",
    spaced="textline string",
    skipped="description styles tags alternative glyph",
)
# A sign in the start of a file, further roles, and the elements whose children are alternatives.
_DIALECTS = (
    (r"(?i)<(\w+:)?tei(corpus|header|\.2)?[\s>/]|tei-c\.org/ns", _TEI, "choice app rdggrp"),
    (r"<(\w+:)?PcGts[\s>]", _PAGE, "textregion textline word glyph"),  # each may give the text
    (r"<(\w+:)?alto[\s>]", _ALTO, ""),
    ("", _roles(), ""),
)
_RANKS = dict.fromkeys(["lem", "corr", "reg", "expan"], -1)
_RANKS |= dict.fromkeys(["rdg", "sic", "orig", "abbr"], 1)
_CUT_WORD = re.compile(r"(?<=\w)[-¬⸗\xad] *\n\s*")
_JOINT = re.compile(f"[-¬\xad]? ?{_JOIN}[ {_JOIN}]*")
_MAX_DEPTH = 1000
_Piece = tuple[int, str]  # a line, and text or a mark


@dataclass(slots=True)
class _Element:
    name: str
    pieces: Any  # where its text goes: with its parent's, unless it is skipped or an alternative
    after: str = ""
    in_text: bool = False
    is_raised: bool = False
    alternatives: list[tuple[str, list[_Piece]]] = field(default_factory=list)


def _xml_pieces(chunks: Iterable[str], head: str, origin: Origin) -> Iterator[_Piece]:
    """expat fetches no other file, and refuses entities that expand without bounds."""
    _, own, listed = next(each for each in _DIALECTS if re.search(each[0], head))
    roles, choices = _COMMON | own, listed.split()
    parser, root, fed = expat.ParserCreate(), _Element("", []), 0
    around = [root]

    def start(tag: str, attributes: dict[str, str]) -> None:
        name, parent = tag.rpartition(":")[2].lower(), around[-1]
        role, pieces = roles.get(name, "inline" if parent.in_text else "block"), parent.pieces
        if role == "skipped":
            pieces = collections.deque(maxlen=0)
        elif parent.name in choices:
            parent.alternatives.append((name, pieces := []))
        before, after = _marks(name, role, attributes)
        pieces.append((parser.CurrentLineNumber, before))
        in_text = parent.in_text or role == "paragraph" or name in choices
        is_raised = name in ("sup", "xref") or "sup" in attributes.get("rend", "")
        around.append(_Element(name, pieces, after, in_text, is_raised or parent.is_raised))
        if len(around) > _MAX_DEPTH:
            raise origin.fault(parser.CurrentLineNumber, "elements are nested without end")

    def end(_: str) -> None:
        element, line = around.pop(), parser.CurrentLineNumber
        element.pieces.extend([*_chosen(element.alternatives, own is _PAGE), (line, element.after)])

    def add(text: str) -> None:
        if (element := around[-1]).name not in choices:
            element.in_text = element.in_text or not text.isspace()
            is_mark = element.is_raised and NOTE_MARK.fullmatch(text)
            element.pieces.append((parser.CurrentLineNumber, f" {text} " if is_mark else text))

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler = add
    parser.UseForeignDTD(True)  # so that &eacute; and its like are passed to the next handler
    parser.SkippedEntityHandler = lambda name, _: add(html.entities.html5.get(f"{name};", " "))
    try:
        for chunk in itertools.chain(filter(None, chunks), [""]):
            parser.Parse(chunk, not chunk)
            yield from root.pieces
            root.pieces.clear()
            if (fed := fed + len(chunk)) - parser.CurrentByteIndex > _MAX_MARKUP:
                raise origin.fault(parser.CurrentLineNumber, "a tag never ends; close it")
    except expat.ExpatError as error:
        problem = f"{origin.name} is not well-formed XML ({error})"
        raise NotTextError(f"{problem}; correct it, or else {AS_PLAIN_TEXT}") from None


def _marks(name: str, role: str, attributes: dict[str, str]) -> tuple[str, str]:
    """What stands before and after the text of an element."""
    if attributes.get("break") == "no" or name == "hyp":  # the word goes on in the next line
        return "", _JOIN
    if role == "spaced":  # ALTO has its words in an attribute
        is_cut = attributes.get("SUBS_TYPE") == "HypPart1"
        return " " + attributes.get("CONTENT", ""), _JOIN if is_cut else " "
    if role == "aside":
        return _OPEN_ASIDE, _CLOSE_ASIDE
    return {"paragraph": (_BREAK, _BREAK), "block": (_BREAK, " ")}.get(role, ("", ""))


def _chosen(children: list[tuple[str, list[_Piece]]], is_page: bool) -> list[_Piece]:
    """One reading: in TEI the editor's or else the first, and in PAGE that of the largest part."""
    if not children:
        return []
    if is_page:
        texts = [(name, "".join(text for _, text in pieces).strip()) for name, pieces in children]
        own = next((text for name, text in texts if name == "textequiv" and text), None)
        parts = "\n".join(text for _, text in texts if text)
        line = children[0][1][0][0]
        return [(line, _CUT_WORD.sub("", own or parts).replace(_BREAK, " "))]
    asides = [x for name, pieces in children if _COMMON.get(name) == "aside" for x in pieces]
    readings = [each for each in children if _COMMON.get(each[0]) != "aside"]
    return min(readings, key=lambda each: _RANKS.get(each[0], 0), default=("", []))[1] + asides


def _paragraphs(pieces: Iterable[_Piece], origin: Origin) -> Numbered:
    # Each has the line of its first visible character. There is one more for each open aside.
    unfinished = [(0, io.StringIO())]
    for line, text in itertools.chain(pieces, [(0, _BREAK)]):
        first, paragraph = unfinished[-1]
        if text == _OPEN_ASIDE:
            unfinished.append((0, io.StringIO()))
        elif text in (_BREAK, _CLOSE_ASIDE):
            unfinished[-1:] = [(0, io.StringIO())] if text == _BREAK else []
            if first:
                yield first, _JOINT.sub("", _WRAPPING.sub(" ", paragraph.getvalue())).strip()
        elif first or text.strip().strip(_JOIN):
            unfinished[-1] = first or line, paragraph
            paragraph.write(text)
            origin.check_length(first or line, paragraph.tell())
