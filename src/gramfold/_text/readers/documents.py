"""Documents whose records are paragraphs or pages: HTML, XML, Word and PDF."""

import contextlib
import functools
import itertools
import re
import threading
import zipfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import regex

from gramfold._text.readers.containers import (
    MARKUP,
    WORD_BODY,
    Document,
    blaming,
    is_utf8,
    kind_of,
    unzipped,
)
from gramfold._text.readers.markup import WORD, Numbered, html_paragraphs, is_html, xml_paragraphs
from gramfold._text.readers.options import (
    HEAD_BYTES,
    NO_COLUMN,
    NotTextError,
    Origin,
    Reading,
)

_MARKUP_NAME = re.compile(r"(?i)\.(x?html?|xml|tei)(\.(gz|bz2|xz|zstd?))?$")
_DECLARED_ENCODING = re.compile(
    rb"""(?i)<(?:\?xml[^>]*\sencoding|meta[^>]*charset)\s*=\s*["']?([\w-]+)"""
)
_TAG = re.compile(r"<[A-Za-z][^<>\n]*>")
_MORE_THAN_TAGS = re.compile(r"(?im)&#?\w+;|<(script|style|title|teiHeader)\b|<\w[^<>\n]*$")
_WORD_PARTS = (WORD_BODY, "word/footnotes.xml", "word/endnotes.xml")
_PDF_HYPHENS = re.compile("[\x02\ufffe](\r\n)?")  # PDFium's marks for a word that a line end cuts
_PDF_LOCK = threading.RLock()  # PDFium is not thread-safe


class Paragraphs(NamedTuple):
    numbered: Numbered


def is_markup(name: str, head: str) -> bool:
    start = head.lstrip("\ufeff \t\n")[:200]
    return kind_of(start.encode()) == MARKUP or bool(start[:1] == "<" and _MARKUP_NAME.search(name))


def declared_encoding(document: Document) -> str | None:
    """The legacy encoding that a page or an XML file names for itself, if Python knows it."""
    if not is_markup(document.name, document.head.decode("latin-1")):
        return None
    if not document.head.isascii() and is_utf8(document.head):
        return None  # a scraper has saved it anew, and left the declaration as it was
    if found := _DECLARED_ENCODING.search(document.head[:4096]):
        with contextlib.suppress(ValueError):
            encoding = Reading(found[1].decode()).encoding or "utf-8"
            # Browsers read these as the larger encodings that their writers really use.
            larger = {"iso8859-1": "cp1252", "gb2312": "gb18030", "shift_jis": "cp932"}
            return None if encoding.startswith(("utf", "ascii")) else larger.get(encoding, encoding)
    return None


def is_read_as_source(head: str, origin: Origin) -> bool:
    """Whether the user wants markup's own lines: as plain text, or to remove the tags by `drop`."""
    if origin.reading.text_field == NO_COLUMN:
        return True
    tags = _TAG.findall(head[:HEAD_BYTES])[:20]
    drops_tags = any(
        (found := regex.search(pattern, tag)) and found[0].startswith("<")
        for pattern in origin.reading.drop
        for tag in tags
    )
    if drops_tags and _MORE_THAN_TAGS.search(head[:HEAD_BYTES]):
        origin.note("markup left")
    return drops_tags


def markup_document(chunks: Iterator[str], head: str, origin: Origin) -> Paragraphs:
    slices = (c[at : at + HEAD_BYTES] for c in chunks for at in range(0, len(c), HEAD_BYTES))
    first = next(slices).lstrip("\ufeff")
    if is_html(origin.name, head):
        return _begun(html_paragraphs(itertools.chain([first], slices), origin), origin)
    if first.lstrip().startswith("<?xml"):  # expat allows nothing before the declaration
        whole = itertools.chain([first.lstrip()], slices)
    elif "<!DOCTYPE" in first:
        whole = itertools.chain([first], slices)
    else:  # many corpora are a series of <doc> elements without a root
        whole = itertools.chain(["<root>", first], slices, ["</root>"])
    return _begun(xml_paragraphs(whole, origin), origin)


def word_document(document: Document) -> Paragraphs:
    def paragraphs() -> Numbered:
        with blaming(document.name), zipfile.ZipFile(document.stream) as archive:
            for part in (each for each in _WORD_PARTS if each in archive.namelist()):
                stream = unzipped(archive, archive.getinfo(part), document.name)
                chunks = iter(functools.partial(stream.read, HEAD_BYTES), b"")
                yield from xml_paragraphs(chunks, document, WORD)

    document.numbering = "paragraph"
    return _begun(enumerate((text for _, text in paragraphs()), 1), document)


def pdf_document(document: Document) -> Paragraphs:
    import pypdfium2 as pdfium

    def pages() -> Numbered:
        try:
            with _PDF_LOCK:
                pdf = pdfium.PdfDocument(document.stream)
                count = len(pdf)
            try:
                yield from _pages_with_text(pdf, count, document)
            finally:
                with _PDF_LOCK:
                    pdf.close()
        except pdfium.PdfiumError as error:
            remedy = "get a whole copy without a password"
            problem = f"{document.name} is a PDF that cannot be read ({str(error).rstrip('.')})"
            raise NotTextError(f"{problem}; {remedy}") from None

    document.numbering = "page"
    return _begun(pages(), document)


def _pages_with_text(pdf: Any, count: int, origin: Origin) -> Numbered:
    with_text = 0
    for number in range(1, count + 1):
        with _PDF_LOCK, contextlib.closing(pdf[number - 1]) as page:
            text = page.get_textpage().get_text_bounded()
        if text := " ".join(_PDF_HYPHENS.sub("", text).split()):
            with_text += 1
            yield number, text
    if 0 < 2 * with_text < count:
        origin.note("scanned pages")


def _begun(numbered: Numbered, origin: Origin) -> Paragraphs:
    """Read the first paragraph now, so that a file that is unreadable can still be passed over."""
    first = list(itertools.islice(numbered, 1))
    origin.note("document" if first else "no words")
    return Paragraphs(itertools.chain(first, numbered))
