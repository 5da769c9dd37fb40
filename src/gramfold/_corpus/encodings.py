"""From a document's bytes to text whose lines end in LF. Nothing is guessed silently."""

import codecs
import io
import itertools
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass

from gramfold._corpus.containers import Document
from gramfold._corpus.reading import CHUNK_BYTES, Notes, NotTextError, Reading
from gramfold._errors import UsageError

_MARKS = {  # UTF-32-LE's mark begins with UTF-16-LE's, so it comes first
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_CONTROLS = bytes([*range(9), *range(14, 27), *range(28, 32)])
_BAD = re.compile("[\udc80-\udcff]")
_BAD_MARK = "\udcff"
# Bytes that Western text in Windows-1252 seldom has, but that other legacy encodings are full of.
_NOT_WESTERN = re.compile(
    rb"[\xc0-\xff]{3,}|[\x80-\xff]{4,}|[\x81\x8d\x8f\x90\x9d\xd0\xdd\xde\xf0\xfd\xfe]"
    rb"|(?<=[a-z])[\x80\x83\x86-\x8c\x8e\x9f\xa1-\xa9\xac\xaf\xb1-\xb3\xb5\xb6\xb8\xb9\xbc-\xdc\xec]"
    rb"(?=[a-z])"
)

codecs.register_error("gramfold-mark", lambda error: (_BAD_MARK, error.end))


def looks_binary(content: bytes) -> bool:
    """Text may hold a stray control character, but not many."""
    controls = len(content) - len(content.translate(None, _CONTROLS))
    return controls > 3 + len(content) // 25 or content.count(0) > 3 + len(content) // 100


def marked_encoding(head: bytes) -> str | None:
    return next((name for mark, name in _MARKS.items() if head.startswith(mark)), None)


def wide_encoding(head: bytes) -> str | None:
    """UTF-16 or UTF-32 without a mark, known by its spaces and line ends."""
    for name in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be") if 0 in head else ():
        text = head[: len(head) // 4 * 4].decode(name, "replace")
        spaces = len(re.findall("[ \n\r]", text))
        odd = sum(c == "\ufffd" or not (c.isprintable() or c in "\n\r\t") for c in text)
        if head.count(0) >= spaces > len(text) / 200 and odd <= len(text) / 100:
            return name
    return None


@dataclass
class _Evidence:
    sequences: int = 0  # valid multi-byte UTF-8
    bad: int = 0  # bytes that are not UTF-8
    foreign: int = 0  # bytes that speak against Windows-1252

    def add(self, raw: bytes, as_utf8: str) -> None:
        bad = len(_BAD.findall(as_utf8))
        self.bad += bad
        self.sequences += len(as_utf8) - len(as_utf8.encode("ascii", "ignore")) - bad
        self.foreign += sum(map(len, _NOT_WESTERN.findall(raw))) if bad else 0


class _Decoder:
    def __init__(self, document: Document, reading: Reading, notes: Notes) -> None:
        self.document, self.reading, self.notes = document, reading, notes
        self.line = 1
        self.newlines = io.IncrementalNewlineDecoder(None, translate=True)

    def _error(self, before: str, problem: str) -> UsageError:
        line = self.line + self.newlines.decode(before, final=True).count("\n")
        return UsageError(f"{self.document.name}, line {line}: {problem}")

    def _finish(self, text: str, encoding: str, final: bool) -> str:
        if bad := _BAD.search(text) if not text.isascii() else None:
            if self.reading.errors == "strict":
                raise self._error(
                    text[: bad.start()],
                    f"a byte is not valid {encoding.upper()}; pass --errors replace to go on, "
                    "or name the file's encoding with --encoding",
                )
            text, count = _BAD.subn("\ufffd", text)
            self.notes.add("replaced", self.document.name, count)
        if "\0" in text and looks_binary(text.encode(errors="replace")):
            raise self._error(text[: text.find("\0")], "binary data follows; remove it")
        text = self.newlines.decode(text, final)
        self.line += text.count("\n")
        return text

    def decode(self, chunks: Iterator[bytes], encoding: str) -> Iterator[str]:
        decoder = codecs.getincrementaldecoder(encoding)("gramfold-mark")
        for chunk in itertools.chain(chunks, [b""]):
            try:
                text = decoder.decode(chunk, not chunk)
            except UnicodeError as error:  # UTF-16 with no byte order to go by
                raise self._error("", f"{error}; check --encoding") from None
            yield self._finish(text, encoding, not chunk)

    def detect(self, chunks: Iterator[bytes]) -> Iterator[str]:
        """UTF-8 until a byte says otherwise; then the whole document decides."""
        decoder, evidence = codecs.getincrementaldecoder("utf-8")("surrogateescape"), _Evidence()
        for chunk in itertools.chain(chunks, [b""]):
            pending = decoder.getstate()[0] + chunk
            text = decoder.decode(chunk, not chunk)
            if not text.isascii():
                evidence.add(chunk, text)
            if evidence.bad:
                break
            yield self._finish(text, "utf-8", not chunk)
        else:
            return
        with tempfile.SpooledTemporaryFile(8 * CHUNK_BYTES) as rest:
            rest.write(pending)
            for chunk in chunks:
                rest.write(chunk)
                evidence.add(chunk, decoder.decode(chunk))
            rest.seek(0)
            before = _BAD.split(text, maxsplit=1)[0]
            encoding = self._choose(evidence, before)
            yield from self.decode(iter(lambda: rest.read(CHUNK_BYTES), b""), encoding)

    def _choose(self, evidence: _Evidence, before: str) -> str:
        is_western = evidence.foreign <= evidence.bad / 10
        if is_western and not evidence.sequences:
            self.notes.add("cp1252", self.document.name)
            return "cp1252"
        if not is_western and evidence.bad > max(2 * evidence.sequences, 3):
            raise self._error(
                before,
                "this is neither UTF-8 nor Western text in Windows-1252; name its encoding "
                "with --encoding, such as cp1251, cp1250, koi8-r, shift_jis or gb18030",
            )
        return "utf-8"


def decode(document: Document, reading: Reading, notes: Notes) -> Iterator[str]:
    head = document.head
    # A byte-order mark outranks --encoding, so that one folder can hold both kinds.
    encoding = marked_encoding(head)
    if encoding is None and reading.encoding in (None, "utf-16", "utf-32"):
        encoding = wide_encoding(head)
    encoding = encoding or reading.encoding
    if not (encoding or "").startswith(("utf-16", "utf-32")) and looks_binary(head):
        raise NotTextError(
            f"{document.name} is a binary file, not text; convert it to plain text "
            "(if it is UTF-16, pass --encoding utf-16-le or utf-16-be)"
        )
    if encoding and not encoding.startswith("utf") and not head.isascii():
        as_utf8 = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(head)
        if not _BAD.search(as_utf8) and not as_utf8.isascii():
            notes.add("overruled", document.name)
    decoder = _Decoder(document, reading, notes)
    chunks = iter(lambda: document.stream.read(CHUNK_BYTES), b"")
    return decoder.decode(chunks, encoding) if encoding else decoder.detect(chunks)


def lines_of(chunks: Iterator[str], name: str, limit: int) -> Iterator[str]:
    """Whole lines without their ends or byte-order marks."""
    number, rest = 1, ""
    for chunk in chunks:
        *lines, rest = (rest + chunk.replace("\ufeff", "")).split("\n")
        if len(lines[0] if lines else rest) > limit:
            raise UsageError(
                f"{name}, line {number}: a record is longer than {limit:,} characters; "
                "split it, or save the text as a plain file"
            )
        number += len(lines)
        yield from lines
    if rest:
        yield rest
