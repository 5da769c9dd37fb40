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
from gramfold._text.readers import options
from gramfold._text.readers.files import File, escaped, is_excluded, is_wanted_member, neutral_path
from gramfold._text.readers.markup import declared_encoding, is_markup
from gramfold._text.readers.office import main_part, word_paragraphs, workbook_sheets
from gramfold._text.readers.options import CHUNK_BYTES, HEAD_BYTES, Notes, Origin, Reading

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
_ZSTD_WINDOW_BITS = 31  # Reddit's dumps use a window of 2 GiB, which the decoder refuses by default
_ZSTD_OPTIONS: dict[int, int] = {zstd.DecompressionParameter.window_log_max: _ZSTD_WINDOW_BITS}
_DECOMPRESSORS: dict[str | None, Callable[[IO[bytes]], Any]] = {
    "gzip": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
    "zstd": lambda stream: zstd.open(stream, options=_ZSTD_OPTIONS),
}
_BROKEN = (zlib.error, lzma.LZMAError, zstd.ZstdError, tarfile.TarError, zipfile.BadZipFile)

_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_CONTROLS = bytes([*range(9), *range(14, 27), *range(28, 32)])
_BAD = "\udcff"  # stands for an undecodable byte
_DOUBT = 0.035  # chardet's ratings of a short text differ by this much by chance

codecs.register_error("gramfold-mark", lambda error: (_BAD, error.end))


def kind_of(head: bytes) -> str | None:
    """The format that the first bytes announce; None for what may be text."""
    return next((kind for kind, magic in _MAGIC.items() if re.match(magic, head, re.S)), None)


@dataclass(kw_only=True)
class Document(Origin):
    stream: IO[bytes]  # from the start, head included
    head: bytes = b""
    kind: str | None = None
    rows: Iterable[tuple[int, Any]] = ()  # of a sheet, or the paragraphs of a Word document


@contextlib.contextmanager
def blaming(name: str, *faults: type[Exception]) -> Iterator[None]:
    faults += (*_BROKEN, EOFError, OSError, RecursionError)
    try:
        yield
    except faults as error:
        if isinstance(error, OSError) and error.errno is not None:  # the disk, not the content
            raise
        if isinstance(error, MemoryError) or "not enough memory" in str(error):
            raise UsageError(f"{name} takes more memory than there is; unpack it first") from None
        raise UsageError(f"{name} is truncated or corrupt ({error}); get a whole copy") from None


@dataclass(eq=False)
class _Guarded(io.RawIOBase):
    """A stream whose faults are named as the file's. It is read in steps of a bounded size."""

    stream: IO[bytes]
    name: str
    held: Origin | None = None  # if the decoder keeps what it has unpacked
    step: int = CHUNK_BYTES

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with blaming(self.name):
            content = self.stream.read(min(len(buffer), self.step))
        if self.held:
            self.held.check_unpacked(self.stream.tell(), "unpack it first")
        buffer[: len(content)] = content
        return len(content)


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
        whole = Document(file.name, reading, notes, file.named, path=file.url, stream=stream)
        yield from _unpack(replace(whole, numbering=file.numbering, file_size=file.size), 0)


def _inside(outer: Document, path: str, stream: IO[bytes]) -> Document:
    name = f"{outer.name}:{escaped(path)}"
    return replace(outer, name=name, path=f"{outer.path}:{path}", named=False, stream=stream)


def _unpack(outer: Document, depth: int) -> Iterator[Document]:
    name = outer.name
    if depth > _MAX_DEPTH:
        raise UsageError(f"{name} is packed more than {_MAX_DEPTH} times over; unpack it first")
    stream = io.BufferedReader(_Guarded(outer.stream, name), CHUNK_BYTES)
    head = stream.peek()[:HEAD_BYTES]
    document = replace(outer, stream=stream, head=head, kind=(kind := kind_of(head)))
    if kind == "a pointer":
        raise UsageError(f"{name} is a Git LFS pointer, not the file itself; run git lfs pull")
    if kind in _DECOMPRESSORS:
        # zstd keeps all that it has unpacked in memory, until its window is full.
        is_held = kind == "zstd" and 100 * outer.file_size < 2**_ZSTD_WINDOW_BITS
        unpacked: Any = _Guarded(_DECOMPRESSORS[kind](stream), name, outer if is_held else None)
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
                if content and is_wanted_member(outer, info.name):
                    yield from _unpack(_inside(outer, info.name, content), depth + 1)
            while stream.read(CHUNK_BYTES):  # a compressor's checksum comes last
                pass
    elif kind in ("zip", "Parquet", "Arrow", PDF):  # which are not read from start to end
        is_copied = depth or not outer.stream.seekable()
        with tempfile.TemporaryFile() if is_copied else outer.stream as document.stream:
            if is_copied:
                shutil.copyfileobj(stream, document.stream)
            document.stream.seek(0)
            yield from _zip_documents(document, depth) if kind == "zip" else [document]
    else:
        yield document


def _zip_documents(whole: Document, depth: int) -> Iterator[Document]:
    with blaming(whole.name), zipfile.ZipFile(whole.stream) as archive:
        if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
            try:
                yield from _office_documents(whole, archive)
            except options.NotTextError as error:
                whole.skip(error)
            return
        for entry in sorted(archive.infolist(), key=lambda entry: neutral_path(entry.filename)):
            if not entry.is_dir() and is_wanted_member(whole, entry.filename):
                content = _unzipped(archive, entry, whole.name)
                yield from _unpack(_inside(whole, entry.filename, content), depth + 1)


def _unzipped(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, name: str) -> IO[bytes]:
    """zipfile sets no bound on what one read of bzip2 or LZMA expands to."""
    if entry.compress_type == zipfile.ZIP_BZIP2:  # taken as it is stored, it is a .bz2 file
        entry.compress_type, entry.file_size = zipfile.ZIP_STORED, entry.compress_size
        del entry.CRC
    try:
        step = 2**12 if entry.compress_type == zipfile.ZIP_LZMA else CHUNK_BYTES
        return io.BufferedReader(_Guarded(archive.open(entry), name, step=step))
    except RuntimeError:
        raise UsageError(f"{name} is encrypted, or oddly packed; unpack it first") from None


def _office_documents(whole: Document, archive: zipfile.ZipFile) -> Iterator[Document]:
    """A Word document, or each sheet of a workbook."""
    if any(entry.compress_type > zipfile.ZIP_DEFLATED for entry in archive.infolist()):
        raise options.NotTextError(f"{whole.name} is not packed as Office does it; save it again")
    size = sum(entry.file_size for entry in archive.infolist())
    whole.check_unpacked(size, "save it as plain text or CSV")
    main = main_part(archive, whole.name)
    if main.startswith("word/"):
        paragraphs = enumerate(word_paragraphs(archive, whole), 1)
        yield replace(whole, kind=WORD_FILE, rows=paragraphs, numbering="paragraph")
        return
    if not re.fullmatch(r"xl/.*\.xml", main):
        raise options.ForeignError(f"{whole.name} is {_OTHER_OFFICE}; convert it to plain text")
    sheets = workbook_sheets(archive, main, whole.stream, whole)
    for title, rows in sheets.items():
        sheet = _inside(whole, title, whole.stream) if len(sheets) > 1 else whole
        if sheet is whole or not is_excluded(sheet.name, title, whole.reading.exclude, whole.notes):
            yield replace(sheet, kind=SHEET, rows=rows, numbering="row")


def looks_binary(content: bytes) -> bool:
    """Text may hold a stray control character, but not many."""
    controls = len(content) - len(content.translate(None, _CONTROLS))
    return controls > 3 + len(content) // 25 or content.count(0) > 3 + len(content) // 100


def chunks_of(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(CHUNK_BYTES), b"")


def _as_utf8(content: bytes) -> tuple[int, int]:
    """How many characters beyond ASCII it gives, and how many bad bytes. Its end may be cut."""
    text = codecs.getincrementaldecoder("utf-8")("gramfold-mark").decode(content)
    return len(text) - len(text.encode("ascii", "ignore")) - text.count(_BAD), text.count(_BAD)


def _decoded(chunks: Iterator[bytes], encoding: str | None, origin: Origin) -> Iterator[str]:
    """Without an encoding, ASCII passes at once, and the first lines with other bytes tell it."""
    with tempfile.SpooledTemporaryFile(8 * CHUNK_BYTES) as held:
        sample = b""
        for chunk in () if encoding else chunks:
            if not sample and chunk.isascii():
                yield chunk.decode()
                continue
            held.write(chunk)
            sample += b"".join([line for line in chunk.splitlines(True) if not line.isascii()])
            if len(sample) > HEAD_BYTES or _as_utf8(sample)[0] > 3:
                break
        held.seek(0)
        rest = itertools.chain(chunks_of(held), chunks)
        yield from codecs.iterdecode(rest, encoding or _guess(sample, origin), "gramfold-mark")


def _guess(sample: bytes, origin: Origin) -> str:
    """UTF-8 if much of it is, or else the legacy encoding that chardet finds."""
    good, bad = _as_utf8(sample)
    if not sample or (good and bad <= max(2 * good, 3)):
        return "utf-8"
    import chardet

    guesses = chardet.detect_all(sample, ignore_threshold=True)
    ratings = {codecs.lookup(g["encoding"]).name: g["confidence"] for g in guesses if g["encoding"]}
    least = max(ratings.values(), default=0) - _DOUBT
    likely = {sample.decode(each, "replace") for each in ratings if ratings[each] > least}
    is_western = sample.decode("cp1252", "replace") in likely
    if is_western and good:  # with some UTF-8 among it, the other bytes are faults
        return "utf-8"
    best = "cp1252" if is_western else next(iter(ratings), "cp1252")
    if len(likely) != 1 and not is_western:
        remedy = f"save it as UTF-8, or pass `encoding='{best}'` if that is right"
        raise UnicodeError(f"the file is not UTF-8, and its encoding is not evident; {remedy}")
    origin.note(f"guessed: {best.replace('cp125', 'Windows-125')}")
    return best


def decode(document: Document) -> Iterator[str]:
    """The text in chunks, without byte-order marks."""
    name, head, encoding = document.name, document.head, document.reading.encoding
    if not encoding and is_markup(name, head.decode("latin-1")):
        encoding = declared_encoding(head)
    # Evident UTF-8 and a byte-order mark outrank a name, so that one folder can hold several kinds.
    good, bad = _as_utf8(head)
    if good and not bad and 0 not in head:
        encoding = "utf-8"
    if head.startswith(_MARKS) or (0 in head and encoding in (None, "utf-16", "utf-32")):
        import chardet

        found = (chardet.detect(head)["encoding"] or "").lower().removesuffix("-sig")
        if head.startswith(_MARKS) or found.startswith(("utf-16", "utf-32")):
            encoding = found
    if not (encoding or "").startswith(("utf-16", "utf-32")) and looks_binary(head):
        raise options.ForeignError(f"{name} is a binary file; convert it, or pass its `encoding`")
    texts = _decoded(chunks_of(document.stream), encoding, document)
    newlines, line = io.IncrementalNewlineDecoder(None, translate=True), 1
    has_returns = False
    try:
        for text in texts:
            if has_returns := has_returns or "\r" in text:  # far quicker than the decoder
                text = newlines.decode(text)
            if _BAD in text and document.reading.errors == "strict":
                line += text.count("\n", 0, text.find(_BAD))
                remedy = "pass `errors='replace'` to go on, or name the file's `encoding`"
                raise UnicodeError(f"a byte cannot be decoded; {remedy}")
            if "\0" in text and looks_binary(text.encode(errors="replace")):
                line += text.count("\n", 0, text.find("\0"))
                raise UnicodeError("binary data follows; remove it")
            if _BAD in text:
                document.note("replaced", text.count(_BAD))
                text = text.replace(_BAD, "\ufffd")
            line += text.count("\n")
            yield text.replace("\ufeff", "") if "\ufeff" in text else text
    except UnicodeError as error:
        raise document.fault(line, str(error)) from None
    yield newlines.decode("", final=True)


def line_blocks(chunks: Iterable[str], origin: Origin) -> Iterator[tuple[int, str]]:
    """The whole lines of each chunk, without the last LF, after the number of the first."""
    number, rest = 1, ""
    for chunk in chunks:
        block, has_end, rest = (text := rest + chunk).rpartition("\n")
        origin.check_length(number, text.find("\n") if has_end else len(text))
        if has_end:
            yield number, block
            number += block.count("\n") + 1
    if rest:
        yield number, rest


def lines_of(chunks: Iterable[str], origin: Origin) -> Iterator[str]:
    """Whole lines without their ends."""
    return (line for _, block in line_blocks(chunks, origin) for line in block.split("\n"))
