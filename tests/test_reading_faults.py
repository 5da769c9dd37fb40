"""Small files that unpack to gigabytes, faults in the middle of a read, and failing servers."""

import errno
import gzip
import http.server
import io
import random
import re
import subprocess
import sys
import tarfile
import threading
import zipfile
import zlib
from collections import Counter

import pyarrow
import pyarrow.ipc
import pyarrow.parquet
import pytest
from helpers import blocks_of, made_up_text
from servers import running_s3
from test_document_files import as_pdf, pdf_of
from test_formats import texts
from test_reading import LONG, RAW, RECIPE, as_parquet, as_zip, counted, expected, write, zstd

import gramfold
from gramfold import GramfoldError
from gramfold._text import kernels
from gramfold._text.readers.files import File, find_files
from gramfold._text.readers.options import Notes, Reading
from gramfold._text.readers.records import read_range
from gramfold._text.source import Source

READ = """
import re, sys
from gramfold._text.readers.options import Notes, Reading
from gramfold._text.source import Source
try:
    for piece in Source(sys.argv[1], Reading()).pieces(Notes()):
        pass
except ValueError as error:
    print(error)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def repeated_record(characters, count):
    column = pyarrow.DictionaryArray.from_arrays([0] * count, ["word " * (characters // 5)])
    content = io.BytesIO()
    options = {"compression": "zstd", "store_schema": False, "write_statistics": False}
    pyarrow.parquet.write_table(pyarrow.table({"text": column}), content, **options)
    return content.getvalue()


def endless(start, part):
    return gzip.compress(start) + gzip.compress(part * (2**20 // len(part))) * 1024


def long_name():
    header = tarfile.TarInfo("././@LongLink")
    header.type, header.size = tarfile.GNUTYPE_LONGNAME, 2**30
    return endless(header.tobuf(tarfile.GNU_FORMAT), b"n")


def bzip2_member():
    content = io.BytesIO()
    with (
        zipfile.ZipFile(content, "w", zipfile.ZIP_BZIP2) as archive,
        archive.open("a", "w") as file,
    ):
        for _ in range(300):
            file.write(b"x" * 2**20)
    return content.getvalue()


def arrow_batch(compression):
    content, table = io.BytesIO(), pyarrow.table({"text": ["word " * 200_000]})
    table = pyarrow.concat_tables([table] * 280).combine_chunks()
    options = pyarrow.ipc.IpcWriteOptions(compression=compression)
    with pyarrow.ipc.new_file(content, table.schema, options=options) as writer:
        writer.write_table(table)
    return content.getvalue()


def wide_window():
    """With enough noise at its end to pass the general limit on unpacking."""
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    parts = [packer.compress(b"word word word\n" * 70_000) for _ in range(700)]
    return b"".join([*parts, packer.compress(random.Random(0).randbytes(10**6)), packer.flush()])


def entities():
    levels = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    return f'<?xml version="1.0"?><!DOCTYPE a [<!ENTITY e0 "{"word " * 99}">{levels}]><a>&e10;</a>'


def strokes():
    drawn = zlib.compress(b"0 0 m 9 9 l S\n" * 10_000_000, 1)
    return pdf_of([drawn], filters="/Filter/FlateDecode")


CASES = {
    "strokes.pdf": (strokes, "at page 1 it takes more than 400 MB"),
    "batch.arrow": (lambda: arrow_batch("zstd"), "in smaller batches"),
    "window.zst": (wide_window, "over 100 times its size"),
    "entities.xml": (entities, "amplification"),
    "strings.xlsx": (
        lambda: as_zip({"[Content_Types].xml": "", "xl/workbook.xml": b" " * 270_000_000}),
        "over 100 times its size",
    ),
    "equal.parquet": (lambda: repeated_record(2_000_000, 1024), "times its size"),
    "long.parquet": (lambda: repeated_record(50_000_000, 16), "row 1: a record is longer"),
    "longer.parquet": (lambda: repeated_record(105_000_000, 1), "records under 20,000,000"),
    "name.tgz": (long_name, "a member's name"),
    "bzip2.zip": (bzip2_member, "without white space"),
    "a.conllu.gz": (
        lambda: endless(b"", b"1\tword" + b"\t_______" * 8 + b"\n"),
        "record is longer",
    ),
    "cells.csv.gz": (
        lambda: endless(b"n,text\n", b'"' + b"a" * 60 + b'\n",'),
        "line 2: not a well",
    ),
}


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("name", CASES)
def test_is_refused_in_bounded_memory(name):
    make, message = CASES[name]
    command = [sys.executable, "-c", READ, write(name, make())]
    *said, peak = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert message in " ".join(said)
    assert int(peak) < 500_000  # kB


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_one_long_line_is_split_among_tasks(pack, monkeypatch):
    text, sizes = LONG.replace(b"\n", b" ") * 12, []
    tokenize = kernels.split_block
    monkeypatch.setattr(
        kernels, "split_block", lambda t, rules: sizes.append(len(t)) or tokenize(t, rules)
    )
    with blocks_of("500kB"):
        assert counted(write("line", pack(text))) == expected(text.decode())
    assert len(sizes) > 1
    assert max(sizes) < len(text)


@pytest.mark.parametrize("step", ["_text.kernels.split_block", "_fit.counted_text.count_runs"])
def test_a_file_that_changes_during_the_build(step, monkeypatch):
    module, name = f"gramfold.{step}".rsplit(".", 1)
    original = getattr(__import__(module, fromlist=[name]), name)

    def append_and_go_on(*arguments):
        with open("a", "a") as file:
            file.write("more words\n")
        return original(*arguments)

    monkeypatch.setattr(f"{module}.{name}", append_and_go_on)
    with pytest.raises(GramfoldError, match="a changed while"):
        gramfold.build(write("a", RAW), "s.zarr", RECIPE)
    with pytest.raises(GramfoldError, match=r"no store|no finished model"):
        gramfold.load("s.zarr")


@pytest.mark.parametrize("fault", [OSError(errno.EIO, "Input/output error"), KeyboardInterrupt()])
def test_a_fault_late_in_a_pdf_stops_the_read(fault, monkeypatch):
    content = as_pdf(["one"], ["two" + " " * 2**21], ["three"])

    class Failing(io.BytesIO):
        def read(self, size=-1):
            if self.tell() > 2**20:
                raise fault
            return super().read(size)

    monkeypatch.setattr(File, "open", lambda *_: Failing(content))
    with pytest.raises(type(fault)):
        texts(write("a.pdf", content))


TEXT = made_up_text(2000).encode()


class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self):
        server, asked = self.server, re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        if status := server.fault(self):
            return self.send_error(status)
        is_part = asked and server.has_ranges
        content = server.content[int(asked[1]) : int(asked[2]) + 1] if is_part else server.content
        self.send_response(206 if is_part else 200)
        if server.has_sizes:
            self.send_header("Content-Length", len(content))
        self.end_headers()
        return self.command == "GET" and self.wfile.write(content)

    do_GET = do_HEAD = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def web(monkeypatch):
    monkeypatch.setattr("gramfold._engine.urls.PAUSES", (0,) * 6, raising=False)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.content = f"http://127.0.0.1:{server.server_port}/a.txt", TEXT
        server.has_sizes, server.has_ranges, server.fault = True, True, lambda request: None
        server.handle_error = lambda *_: None  # a client may hang up
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def built(url):
    with blocks_of("100kB"):
        model = gramfold.build(url, "s.zarr", RECIPE)
    return dict(zip(model.words, model.word_counts.tolist(), strict=True))


@pytest.mark.parametrize("lack", ["has_sizes", "has_ranges"])
def test_a_simple_server_gives_the_whole_text(web, lack, monkeypatch):
    monkeypatch.setattr("gramfold._text.survey._RANGE_BYTES", 2**20)  # less than the text
    setattr(web, lack, False)
    web.content = text = TEXT * 15
    assert built(web.url) == Counter(text.decode().split())
    web.content += b"some more\n"
    with pytest.raises(GramfoldError, match="built from other text"):
        built(web.url)


def test_passing_errors_are_outlasted(web):
    turns = iter(range(10**6))
    web.fault = lambda request: 503 if next(turns) % 7 in (4, 5) else None
    assert built(web.url) == Counter(TEXT.decode().split())


@pytest.mark.parametrize("is_table", [False, True])
@pytest.mark.parametrize(("status", "words"), [(503, "HTTP 503"), (403, "refused")])
def test_a_lasting_error_is_not_blamed_on_the_file(web, status, words, is_table):
    noise = [random.Random(0).randbytes(2**20).hex(" ")]  # more than one request takes
    web.content = as_parquet(text=noise) if is_table else gzip.compress(noise[0].encode(), 0)
    source = Source(web.url, Reading())
    web.fault = lambda request: None if "=0-" in (request.headers["Range"] or "=0-") else status
    with pytest.raises(GramfoldError, match=words) as failure:
        list(source.pieces(Notes()))
    assert not isinstance(failure.value, ValueError)  # so the exit status is 1, and the store stays


def test_s3_is_listed_once_and_read_by_exact_ranges():
    with running_s3() as s3:
        s3.fs.pipe({f"bucket/set/{n:02}.txt": b"a b\n" for n in range(20)})
        s3.fs.pipe({"bucket/set/.hidden": b"a", "bucket/set/deep/large.txt": TEXT * 20})
        for corpus in ("s3://bucket/set/*.txt", "s3://bucket/set/"):
            s3.reset()
            files = find_files([corpus])
            assert len(s3.requests) <= 5
        assert [file.name for file in files[-2:]] == [
            "s3://bucket/set/19.txt",
            "s3://bucket/set/deep/large.txt",
        ]
        s3.reset()
        assert len(read_range(files[-1], 100_000, 300_000)) == pytest.approx(200_000, abs=10)
        assert sum(request.size for request in s3.requests) < 210_000
        assert len(s3.requests) <= 4
        for marker in ("set/", "set/deep/", "set/empty/"):  # as consoles make them for folders
            s3.fs.call_s3("put_object", Bucket="bucket", Key=marker, Body=b"")
        assert find_files(["s3://bucket/set"]) == find_files(["s3://bucket/set/*"]) == files
