"""From a file's bytes to the documents in it, and from those to text whose lines end in LF.

Compression, archives and encodings are recognised by content, and everything is streamed.
"""

import bz2
import codecs
import contextlib
import gzip
import io
import itertools
import lzma
import re
import shutil
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import IO, Any

from gramfold._base.errors import UsageError
from gramfold._text.readers.files import (
    File,
    escaped,
    is_about_data,
    is_excluded,
    is_hidden,
    neutral_path,
)
from gramfold._text.readers.headers import Row
from gramfold._text.readers.markup import declared_encoding, is_markup
from gramfold._text.readers.office import main_part, workbook_sheets
from gramfold._text.readers.options import (
    CHUNK_BYTES,
    HEAD_BYTES,
    MAX_RECORD_CHARACTERS,
    ForeignError,
    Notes,
    NotTextError,
    Origin,
    Reading,
    most_held_bytes,
)

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_MAX_DEPTH = 6
PDF, WORD_FILE, SHEET = "a PDF", "a Word document", "an Excel sheet"
_OTHER_OFFICE = "an Office document of another kind than .docx and .xlsx"
_MAGIC = {
    "gzip": rb"\x1f\x8b\x08",
    "bz2": rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "zip": rb"PK\x03\x04|PK\x05\x06",
    "tar": rb".{257}ustar(?:\x00|  \x00)",
    "Parquet": rb"PAR1[\x00-\x1f]",
    "Arrow": rb"ARROW1\x00\x00|\xff{4}...\x00[\x04-\x20]\x00{3}",
    "a pointer": rb"version https://git-lfs\.github\.com/spec/v1\r?\n(?:oid|ext-)",
    PDF: rb"%PDF-\d",
    _OTHER_OFFICE: rb"\xd0\xcf\x11\xe0|\{\\rtf1",
    "an image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a.{0,16}\x00|II\*\x00|MM\x00\*|RIFF.{4}WEBP"
    rb"|(?:<[?!][^>]*>\s*){0,4}<svg\s",
}
_MATCHERS = {kind: re.compile(magic, re.S).match for kind, magic in _MAGIC.items()}
_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    "gzip": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
}
_ZSTD_WINDOW_BITS = 31  # Reddit's dumps use a window of 2 GiB, which the decoder refuses by default
_BROKEN = (
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    tarfile.TarError,
    zipfile.BadZipFile,
)

_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_CONTROLS = bytes([*range(9), *range(14, 27), *range(28, 32)])
_BAD = "\udcff"  # stands for an undecodable byte
_DOUBT = 0.035  # chardet's ratings of a short text differ by this much by chance

codecs.register_error("gramfold-mark", lambda error: (_BAD, error.end))


def kind_of(head: bytes) -> str | None:
    """The format that the first bytes announce; None for what may be text."""
    return next((kind for kind, magic in _MATCHERS.items() if magic(head)), None)


@dataclass(kw_only=True)
class Document(Origin):
    stream: IO[bytes]  # from the start, head included
    head: bytes = b""
    kind: str | None = None
    file_size: int = 0  # of the outermost file, as it is stored
    sheet_rows: Iterable[Row] = ()


@contextlib.contextmanager
def blaming(name: str, *faults: type[Exception]) -> Iterator[None]:
    faults += (*_BROKEN, OSError, RecursionError)
    try:
        yield
    except faults as error:
        if isinstance(error, OSError) and error.errno is not None:  # the disk, not the content
            raise
        if isinstance(error, MemoryError) or "not enough memory" in str(error):
            raise UsageError(f"{name} takes more memory than there is; unpack it first") from None
        raise UsageError(f"{name} is truncated or corrupt ({error}); get a whole copy") from None


class _Blamed(io.RawIOBase):
    """A stream whose faults are named as the file's. It is read in steps of a bounded size."""

    def __init__(self, stream: IO[bytes], name: str, step: int = CHUNK_BYTES) -> None:
        self._stream, self._name, self._step = stream, name, step

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with blaming(self._name):
            content = self._stream.read(min(len(buffer), self._step))
        buffer[: len(content)] = content
        return len(content)


class _WindowedZstd(io.RawIOBase):
    """The decoder keeps all that it has unpacked in memory, until its window is full."""

    def __init__(self, stream: IO[bytes], document: Document) -> None:
        self._name, self._room = document.name, most_held_bytes(document.file_size)
        if self._room > 2**_ZSTD_WINDOW_BITS:
            self._room = sys.maxsize
        options: dict[int, int] = {zstd.DecompressionParameter.window_log_max: _ZSTD_WINDOW_BITS}
        self._unpacked = zstd.open(stream, options=options)

    def readinto(self, buffer: Any) -> int:
        size: int = self._unpacked.readinto(buffer)
        self._room -= size
        if self._room < 0:
            raise _packed_too_well(self._name, "unpack it first")
        return size


def _packed_too_well(name: str, remedy: str) -> UsageError:
    return UsageError(f"{name} unpacks to over 100 times its size, as no real text does; {remedy}")


class _CheckedHeader(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, tarfile_: Any) -> Any:
        try:
            return super().fromtarfile(tarfile_)
        except tarfile.HeaderError as error:  # which tarfile takes for the end of the archive
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise EOFError("the archive has no end mark") from None

    def _proc_member(self, tarfile_: Any) -> Any:  # tarfile's hook for subclasses
        if self.type in b"LKxXg" and self.size > 4 * HEAD_BYTES:  # these are read whole
            raise tarfile.TarError(f"a member's name or header takes {self.size:,} bytes")
        return super()._proc_member(tarfile_)  # type: ignore[misc]


def open_documents(file: File, reading: Reading, notes: Notes) -> Iterator[Document]:
    """Each document must be read to its end, or dropped, before the next is asked for."""
    with file.reading() as stream:
        whole = Document(
            file.name, reading, notes, file.named, path=file.url, stream=stream, file_size=file.size
        )
        yield from _unpack(whole, 0)


def _inside(outer: Document, path: str) -> Document:
    name = f"{outer.name}:{escaped(path)}"
    return replace(outer, name=name, path=f"{outer.path}:{path}", named=False)


def _unpack(outer: Document, depth: int) -> Iterator[Document]:
    def member(path: str, content: IO[bytes]) -> Iterator[Document]:
        return _unpack(replace(_inside(outer, path), stream=content), depth + 1)

    name, source = outer.name, outer.stream
    if depth > _MAX_DEPTH:
        raise UsageError(f"{name} is packed more than {_MAX_DEPTH} times over; unpack it first")
    stream = io.BufferedReader(_Blamed(source, name), CHUNK_BYTES)
    head = stream.peek()[:HEAD_BYTES]
    kind = kind_of(head)
    if kind == "a pointer":
        raise UsageError(f"{name} is a Git LFS pointer, not the file itself; run git lfs pull")
    if kind in _DECOMPRESSORS or kind == "zstd":
        unpacked: Any = (
            _WindowedZstd(stream, outer) if kind == "zstd" else _DECOMPRESSORS[kind](stream)
        )
        yield from _unpack(replace(outer, stream=unpacked), depth + 1)
        with blaming(name):
            # bz2 and lzma stop without a word at a later stream whose header is damaged.
            if not unpacked.read(1) and stream.read(CHUNK_BYTES).strip(b"\0"):
                raise EOFError("unreadable data follows the first stream")
    elif kind == "tar":
        with blaming(name), tarfile.open(None, "r|", stream, tarinfo=_CheckedHeader) as tar:
            for info in tar:
                tar.members.clear()  # type: ignore[attr-defined]  # or it keeps every header
                content = tar.extractfile(info) if info.isfile() else None
                if content and _is_wanted(outer, info.name):
                    yield from member(info.name, content)
            while stream.read(CHUNK_BYTES):  # a compressor's checksum comes last
                pass
    elif kind == "zip":
        with _seekable(source, stream, depth) as whole, blaming(name), zipfile.ZipFile(whole) as z:
            if {"[Content_Types].xml", "mimetype"} & set(z.namelist()):
                try:
                    yield from _office_documents(replace(outer, stream=whole, head=head), z)
                except NotTextError as error:
                    outer.skip(error)
                return
            for entry in sorted(z.infolist(), key=lambda entry: neutral_path(entry.filename)):
                if not entry.is_dir() and _is_wanted(outer, entry.filename):
                    yield from member(entry.filename, _unzipped(z, entry, name))
    elif kind in ("Parquet", "Arrow", PDF):
        with _seekable(source, stream, depth) as whole:
            yield replace(outer, stream=whole, head=head, kind=kind)
    else:
        yield replace(outer, stream=stream, head=head, kind=kind)


def _office_documents(whole: Document, archive: zipfile.ZipFile) -> Iterator[Document]:
    """A Word document, or each sheet of a workbook."""
    if any(entry.compress_type > zipfile.ZIP_DEFLATED for entry in archive.infolist()):
        raise NotTextError(f"{whole.name} is not packed as Office does it; save it again there")
    if sum(entry.file_size for entry in archive.infolist()) > most_held_bytes(whole.file_size):
        raise _packed_too_well(whole.name, "save it as plain text or CSV")
    main = main_part(archive, whole.name)
    if not re.fullmatch(r"xl/.*\.xml", main):
        yield replace(whole, kind=WORD_FILE if main.startswith("word/") else _OTHER_OFFICE)
        return
    sheets = workbook_sheets(archive, whole.stream, whole)
    for title, rows in sheets.items():
        sheet = _inside(whole, title) if len(sheets) > 1 else whole
        if sheet is whole or not is_excluded(sheet.name, title, whole.reading.exclude, whole.notes):
            yield replace(sheet, kind=SHEET, sheet_rows=rows, numbering="row")


def _is_wanted(archive: Origin, path: str) -> bool:
    name, notes = f"{archive.name}:{path}", archive.notes
    is_out = is_hidden(path) or is_excluded(name, path, archive.reading.exclude, notes)
    return not (is_out or is_about_data(name, path, True, notes))


@contextlib.contextmanager
def _seekable(source: IO[bytes], stream: IO[bytes], depth: int) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() if depth or not source.seekable() else source as whole:
        if whole is not source:
            shutil.copyfileobj(stream, whole)
        whole.seek(0)
        yield whole


def _unzipped(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, name: str) -> IO[bytes]:
    """zipfile sets no bound on what one read of bzip2 or LZMA expands to."""
    if entry.compress_type == zipfile.ZIP_BZIP2:  # taken as it is stored, it is a .bz2 file
        entry.compress_type, entry.file_size = zipfile.ZIP_STORED, entry.compress_size
        del entry.CRC
    try:
        step = 2**12 if entry.compress_type == zipfile.ZIP_LZMA else CHUNK_BYTES
        return io.BufferedReader(_Blamed(archive.open(entry), name, step))
    except RuntimeError:
        raise UsageError(f"{name} is encrypted, or oddly packed; unpack it first") from None


def looks_binary(content: bytes) -> bool:
    """Text may hold a stray control character, but not many."""
    controls = len(content) - len(content.translate(None, _CONTROLS))
    return controls > 3 + len(content) // 25 or content.count(0) > 3 + len(content) // 100


def _is_utf8(content: bytes) -> bool:
    """Whether it is valid, and not just ASCII. Its last character may be cut."""
    text = codecs.getincrementaldecoder("utf-8")("gramfold-mark").decode(content)
    return _BAD not in text and not text.isascii()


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
                f"`encoding='{encoding}'` (cp1252 if its language is Western European)"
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
    if not encoding and is_markup(name, head.decode("latin-1")):
        encoding = declared_encoding(head)
    # Evident UTF-8 and a byte-order mark outrank a name, so that one folder can hold several kinds.
    if 0 not in head and _is_utf8(head):
        encoding = encoding and "utf-8"
    if head.startswith(_MARKS) or (0 in head and encoding in (None, "utf-16", "utf-32")):
        import chardet

        found = (chardet.detect(head)["encoding"] or "").lower().removesuffix("-sig")
        if head.startswith(_MARKS) or found.startswith(("utf-16", "utf-32")):
            encoding = found
    if not (encoding or "").startswith(("utf-16", "utf-32")) and looks_binary(head):
        raise ForeignError(f"{name} is a binary file; convert it to text, or pass its `encoding`")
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
                    f"a byte is not valid {(encoding or 'utf-8').upper()}; pass `errors='replace'` "
                    "to go on, or name the file's encoding with `encoding`"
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
