"""From a document's bytes to text whose lines end in LF. Nothing is guessed silently."""

import codecs
import io
import itertools
import tempfile
from collections.abc import Iterable, Iterator

from gramfold._corpus.containers import Document
from gramfold._corpus.reading import (
    CHUNK_BYTES,
    HEAD_BYTES,
    MAX_RECORD_CHARACTERS,
    NotTextError,
    Origin,
)

_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_CONTROLS = bytes([*range(9), *range(14, 27), *range(28, 32)])
_BAD = "\udcff"  # stands for an undecodable byte
_DOUBT = 0.035  # chardet's ratings of a short text differ by this much by chance

codecs.register_error("gramfold-mark", lambda error: (_BAD, error.end))


def looks_binary(content: bytes) -> bool:
    """Text may hold a stray control character, but not many."""
    controls = len(content) - len(content.translate(None, _CONTROLS))
    return controls > 3 + len(content) // 25 or content.count(0) > 3 + len(content) // 100


def is_utf8(content: bytes) -> bool:
    """Its last character may be cut."""
    return _BAD not in codecs.getincrementaldecoder("utf-8")("gramfold-mark").decode(content)


def _tally(text: str) -> tuple[int, int]:
    """How many characters beyond ASCII were decoded, and how many bytes were not."""
    bad = text.count(_BAD)
    return len(text) - len(text.encode("ascii", "ignore")) - bad, bad


def _utf8_or_legacy(chunks: Iterator[bytes], origin: Origin) -> Iterator[str]:
    """UTF-8 until a byte says otherwise; then the whole document decides."""
    decoder, good = codecs.getincrementaldecoder("utf-8")("gramfold-mark"), 0
    for chunk in itertools.chain(chunks, [b""]):
        pending = decoder.getstate()[0] + chunk
        if _BAD in (text := decoder.decode(chunk, not chunk)):
            break
        good += 0 if text.isascii() else _tally(text)[0]
        yield text
    else:
        return
    with tempfile.SpooledTemporaryFile(8 * CHUNK_BYTES) as rest:
        bad, sample = 0, b""
        decoder.reset()
        for chunk in itertools.chain([pending], chunks):
            rest.write(chunk)
            more_good, more_bad = _tally(decoder.decode(chunk))
            good, bad = good + more_good, bad + more_bad
            if len(sample) < HEAD_BYTES:
                sample += b"\n".join(line for line in chunk.splitlines() if not line.isascii())
        encoding = "utf-8" if good and bad <= max(2 * good, 3) else _legacy_encoding(sample)
        if encoding not in ("utf-8", "cp1252"):
            raise UnicodeError(
                f"the file is not UTF-8 but seems to be {encoding}; save it as UTF-8, or pass "
                f"--encoding {encoding} (cp1252 if its language is Western European)"
            )
        if encoding == "cp1252" and not good:  # with some UTF-8 among it, the bytes are faults
            origin.note("cp1252")
        rest.seek(0)
        chunks = iter(lambda: rest.read(CHUNK_BYTES), b"")
        yield from codecs.iterdecode(chunks, "utf-8" if good else encoding, "gramfold-mark")


def _legacy_encoding(sample: bytes) -> str:
    """The encoding that chardet names, if it clearly beats Windows-1252."""
    import chardet

    guesses = chardet.detect_all(sample, ignore_threshold=True, max_bytes=len(sample) + 1)
    ratings = {codecs.lookup(g["encoding"]).name: g["confidence"] for g in guesses if g["encoding"]}
    best = max(ratings, key=ratings.__getitem__, default="utf-8")
    is_same = sample.decode(best, "replace") == sample.decode("cp1252", "replace")
    return "cp1252" if is_same or ratings.get(best, 1) < ratings.get("cp1252", 0) + _DOUBT else best


def decode(document: Document) -> Iterator[str]:
    name, head, encoding = document.name, document.head, document.reading.encoding
    # A byte-order mark outranks --encoding, so that one folder can hold both kinds.
    if head.startswith(_MARKS) or (0 in head and encoding in (None, "utf-16", "utf-32")):
        import chardet

        found = (chardet.detect(head)["encoding"] or "").lower().removesuffix("-sig")
        if head.startswith(_MARKS) or found.startswith(("utf-16", "utf-32")):
            encoding = found
    if not (encoding or "").startswith(("utf-16", "utf-32")) and looks_binary(head):
        raise NotTextError(f"{name} is a binary file; convert it to text, or pass its --encoding")
    if encoding and not encoding.startswith("utf") and not head.isascii() and is_utf8(head):
        document.note("overruled")
    chunks = iter(lambda: document.stream.read(CHUNK_BYTES), b"")
    if encoding:
        texts: Iterator[str] = codecs.iterdecode(chunks, encoding, "gramfold-mark")
    else:
        texts = _utf8_or_legacy(chunks, document)
    newlines, line = io.IncrementalNewlineDecoder(None, translate=True), 1
    try:
        for text in map(newlines.decode, texts):
            if _BAD in text and document.reading.errors == "strict":
                line += text.count("\n", 0, text.find(_BAD))
                raise UnicodeError(
                    f"a byte is not valid {(encoding or 'utf-8').upper()}; pass --errors replace "
                    "to go on, or name the file's encoding with --encoding"
                )
            if "\0" in text and looks_binary(text.encode(errors="replace")):
                line += text.count("\n", 0, text.find("\0"))
                raise UnicodeError("binary data follows; remove it")
            if _BAD in text:
                document.note("replaced", text.count(_BAD))
            line += text.count("\n")
            yield text.replace(_BAD, "\ufffd")
    except UnicodeError as error:
        raise document.fault(line, str(error)) from None
    yield newlines.decode("", final=True)


def lines_of(chunks: Iterable[str], origin: Origin) -> Iterator[str]:
    """Whole lines without their ends or byte-order marks."""
    number, rest = 1, ""
    for chunk in chunks:
        *lines, rest = (rest + chunk.replace("\ufeff", "")).split("\n")
        if len(lines[0] if lines else rest) > MAX_RECORD_CHARACTERS:
            raise origin.too_long(number)
        number += len(lines)
        yield from lines
    if rest:
        yield rest
