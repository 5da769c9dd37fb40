"""Small files that unpack to gigabytes, and faults in the middle of a read."""

import errno
import gzip
import io
import random
import subprocess
import sys
import tarfile
import zipfile
import zlib

import pyarrow
import pyarrow.ipc
import pyarrow.parquet
import pytest
from helpers import blocks_of
from test_document_files import as_pdf, pdf_of
from test_formats import texts
from test_reading import LONG, RAW, RECIPE, as_zip, counted, expected, write, zstd

import gramfold
from gramfold import GramfoldError
from gramfold._text import segments as segment
from gramfold._text.readers.files import File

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
    "batch.arrow": (lambda: arrow_batch("zstd"), "into one batch"),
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
    tokenize = segment.split_block
    monkeypatch.setattr(
        segment, "split_block", lambda t, rules: sizes.append(len(t)) or tokenize(t, rules)
    )
    with blocks_of("500kB"):
        assert counted(write("line", pack(text))) == expected(text.decode())
    assert len(sizes) > 1
    assert max(sizes) < len(text)


@pytest.mark.parametrize("step", ["_text.segments.split_block", "_fit.counts.count_runs"])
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
