"""Each form of a corpus gives the clean file's model, or a message that names the cause."""

import bz2
import contextlib
import csv
import gzip
import io
import json
import lzma
import os
import sys
import tarfile
import tempfile
import unicodedata
import warnings
import zipfile
from pathlib import Path

import dask.bag
import numpy as np
import pandas
import pytest
import reference
from helpers import made_up_text, run

import gramfold
from gramfold import GramfoldError, Layer, Recipe

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

RECIPE = Recipe(contexts="all", weighting="counts", layers=(Layer(dim=1, rotation="none"),))
LINES = [
    "the café is naïve, but the crème is not",
    'she said "null" and nan; he said no',
    "a déjà vu of the café, again and again",
    "null",
    "the end is near the café",
] * 3
CLEAN = "\n".join(LINES) + "\n"
RUSSIAN = "Съешь ещё этих мягких французских булок, да выпей же чаю.\n" * 3
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


def counted(corpus, **options):
    with tempfile.TemporaryDirectory() as store:
        model = gramfold.build(corpus, store, RECIPE, **options)
        vocabulary = list(zip(model.words, model.word_counts.tolist(), strict=True))
        return vocabulary, model.counts.compute().toarray().tolist()


def expected(text=CLEAN, tokenizer="words"):
    lines = reference.sentences(text, tokenizer=tokenizer)
    vocabulary = reference.vocabulary(lines)
    sides = reference.side_counts(reference.to_ids(lines, vocabulary), len(vocabulary))
    return list(vocabulary.items()), np.hstack(sides).tolist()


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def as_zip(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


def as_tar(members):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


def as_csv(rows, **dialect):
    csv.writer(content := io.StringIO(), **dialect).writerows(rows)
    return content.getvalue()


def as_parquet(**columns):
    return pandas.DataFrame(columns).to_parquet()


def as_jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


RAW = CLEAN.encode()
FIRST, SECOND = ("\n".join(part).encode() for part in (LINES[:7], LINES[7:]))
MEMBERS = {"a.txt": FIRST, "b/c.gz": gzip.compress(SECOND), "__MACOSX/a": b"x y", ".d": b"x y"}
NUMBERED = [[number, line, "ab"[number % 2]] for number, line in enumerate(LINES)]
TABLE = [["id", "Text", "label"], *NUMBERED]
SAME = {
    "text.gz": gzip.compress(RAW),
    "two members.gz": gzip.compress(FIRST + b"\n") + gzip.compress(SECOND),
    "bz2 misnamed.txt": bz2.compress(RAW),
    "xz misnamed.gz": lzma.compress(RAW),
    "text.zst": zstd.compress(RAW),
    "plain misnamed.xz": RAW,
    "text.zip": as_zip(MEMBERS),
    "text.tar": as_tar(MEMBERS),
    "zip in.tgz": gzip.compress(as_tar({"inner.zip": as_zip(MEMBERS)})),
    "é [1] (copy)::x.txt": RAW,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "blank lines": CLEAN.replace("\n", "\n \n\n"),
    "tabs": CLEAN.replace(" ", "\t"),
    "other white space": CLEAN.replace(" the", "\xa0the")
    .replace(" is ", "\x85is\u2028")
    .replace(" a", "\fa"),
    "marks joined by cat": b"\xef\xbb\xbf" + FIRST + b"\n\xef\xbb\xbf" + SECOND,
    **{
        name: CLEAN.encode(name)
        for name in ("utf-16", "utf-32", "utf-16-le", "utf-16-be", "utf-32-be")
    },
    "decomposed capitals": unicodedata.normalize("NFD", CLEAN.upper()),
    "text.jsonl": as_jsonl({"id": 1, "TEXT": line} for line in [*LINES, None]),
    "jsonl misnamed.txt": as_jsonl({"title": "a b", "body": line} for line in LINES),
    "documents.jsonl.gz": gzip.compress(as_jsonl([{"text": CLEAN}]).encode()),
    "text.csv": as_csv(TABLE),
    "csv misnamed.txt": as_csv(TABLE),
    "semicolons.csv": "\ufeffsep=;\n" + as_csv(TABLE, delimiter=";"),
    "title.csv": as_csv(
        [["Export of the reviews", "", ""], [], *TABLE, [99, "", "a"], ["", "", ""]]
    ),
    "prose.csv": "Reviews, 2020\n" + as_csv([["id", "review", "label"], *NUMBERED]),
    "no header.csv": as_csv(NUMBERED),
    "one column.csv": as_csv([["text"], *([line] for line in LINES)]),
    "quoted newlines.csv": as_csv([["text", "n"], [FIRST.decode(), 1], [SECOND.decode(), 2]]),
    "quoted.tsv": as_csv(TABLE, delimiter="\t").encode("utf-16"),
    "unquoted.tsv": "".join("\t".join(map(str, row)) + "\n" for row in TABLE),
    "text.parquet": as_parquet(n=range(16), text=[*LINES, None]),
    "parquet misnamed": gzip.compress(as_parquet(kind=["a"] * 15, body=LINES)),
    "text.html": "<!DOCTYPE html>" + "".join(f"<p>{line}" for line in LINES),
    "text.conllu": "".join(
        "# text = x\n"
        + "".join(f"{n}\t{word}" + "\t_" * 8 + "\n" for n, word in enumerate(words, 1))
        + "\n"
        for words in reference.sentences(CLEAN, tokenizer="words")
    ),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", SAME)
def test_gives_the_clean_model(name):
    assert counted(write(name, SAME[name])) == expected()


LONG = made_up_text(3000).encode()
REFUSED = {
    "empty": (b"", "no text in empty"),
    "blank": (b"\xef\xbb\xbf \n\n", "no text in blank"),
    "cp1251": (RUSSIAN.encode("cp1251"), "cp1251, line 1: .*`encoding"),
    "cp1250": ("Zażółć gęślą jaźń, była mała łąka.\n".encode("cp1250") * 3, "`encoding"),
    "mac": ("le café était fermé, déjà préparé\n".encode("mac_roman") * 3, "`encoding"),
    "bad byte": (RAW + b"a \xff b\n" + RAW, "bad byte, line 16: .*`errors='replace'`"),
    "bad byte first": (b"a \xe9\r\n" + LONG * 12 + RAW, "line 1: .*`errors='replace'`"),
    "bad byte last": (RAW + LONG * 12 + b"\xe9", "line 36016: "),
    "paper.txt": (b"%PDF-1.7\nplain looking", "paper.txt is a PDF"),
    "a.pptx": (as_zip({"[Content_Types].xml": "<a/>", "ppt/presentation.xml": "<a/>"}), "Office"),
    "a.png": (PNG, "a.png is an image"),
    "cut.xml": (b'<?xml version="1.0"?><a><p>a b c</p>', "not well-formed XML"),
    "noise": (np.random.default_rng(0).bytes(5000), "noise is a binary file"),
    "cut.gz": (gzip.compress(LONG)[:-20], "cut.gz is truncated"),
    "cut.bz2": (bz2.compress(LONG)[:-20], "truncated"),
    "cut.xz": (lzma.compress(LONG)[:-20], "truncated"),
    "cut.zst": (zstd.compress(LONG)[:-20], "truncated"),
    "cut.zip": (as_zip({"a": LONG})[:-20], "truncated"),
    "cut in a member.tar": (as_tar({"a": LONG})[:90_000], "truncated"),
    "cut between members.tar": (as_tar({"a": RAW[:100], "b": RAW})[:1024], "truncated"),
    "cut.tgz": (gzip.compress(as_tar({"a": LONG}))[:-4], "truncated"),
    "cut.parquet": (as_parquet(text=LINES)[:-20], "truncated"),
    "cut.jsonl": (as_jsonl({"text": line} for line in LINES)[:-9], "line 15: not a JSON object"),
    "cut.csv": ('id,text\n1,a b c\n2,"d e', "line 3: not a well-formed row"),
    "ragged.csv": (as_csv(TABLE) + "1,a, b,c\n", "line 17: 4 cells"),
    "array.json": (json.dumps([{"text": line} for line in LINES]), "JSON Lines"),
    "number.jsonl": (as_jsonl([{"text": "a b"}, {"text": 5}]), "line 2: expected text"),
    "gap.jsonl": (as_jsonl([{"text": "a b"}, {"body": "c"}]), "line 2: the record has no 'text'"),
    "surrogate.jsonl": ('{"text": "a \\ud800"}', "line 1: .*surrogate"),
    "two.csv": (
        as_csv([["q", "a"], *zip(LINES, LINES, strict=True)]),
        "'q', 'a' with `text_field`",
    ),
    "token": (LONG * 12 + b"x" * 3_000_000, "token, line 36001: more than 1,000,000 bytes"),
    "token.gz": (gzip.compress(b"x" * 30_000_000), "line 1: more than 1,000,000 bytes"),
    "record.jsonl": ('{"text": "' + "a " * 11_000_000 + '"}', "line 1: a record is longer"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_is_refused_by_name_and_leaves_no_store(name):
    content, message = REFUSED[name]
    with pytest.raises(GramfoldError, match=message):
        gramfold.build(write(name, content), "s.zarr", RECIPE)
    assert os.listdir() == [name]


def test_folders_globs_and_repeats():
    write("texts/b/2.txt", SECOND)
    write("texts/1.txt", FIRST)
    write("texts/.hidden/3.txt", "x y")
    with contextlib.suppress(OSError):  # Windows allows it only in its developer mode
        os.symlink("1.txt", "texts/link.txt")
    first = gramfold.build("texts", "texts/store", RECIPE).info()
    for corpus in ("texts", "texts/**/*.txt", ["texts/1.txt", Path("texts"), "texts/./b/2.txt"]):
        assert counted(corpus) == expected()
        assert gramfold.build(corpus, "texts/store", RECIPE).info() == first
    for missing in ("nothing*.txt", ["texts/1.txt", "texts/typo.txt"], ["typo.txt"]):
        with pytest.raises(GramfoldError, match="does not exist"):
            counted(missing)


def test_binary_files_in_a_folder_are_skipped_with_one_warning():
    for name, content in {
        "a.txt": RAW,
        "b.png": PNG,
        "c.zip": as_zip({"d.pdf": b"%PDF-1"}),
    }.items():
        write(f"texts/{name}", content)
    with pytest.warns(UserWarning, match=r"skipped 2 .*b\.png.*c\.zip:d\.pdf") as caught:
        assert counted("texts") == expected()
    assert len(caught) == 1


def test_windows_1252_is_read_with_one_warning():
    for name, part in (("texts/a", FIRST), ("texts/b", SECOND)):
        write(name, part.decode().encode("cp1252"))
    with pytest.warns(UserWarning, match="Windows-1252") as caught:
        assert counted("texts") == expected()
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("これは日本語の文章です。\n", "shift_jis"),
        ("Η θάλασσα είναι ήρεμη σήμερα και ο ήλιος λάμπει στον ουρανό.\n", "cp1253"),
        ("Вчера мы долго гуляли по берегу реки и говорили о старых друзьях.\n", "koi8-r"),
    ],
)
def test_an_evident_legacy_encoding_is_read_and_named(text, encoding):
    with pytest.warns(UserWarning, match="not UTF-8, so read as"):
        assert counted(write("a", text.encode(encoding) * 3)) == counted(write("b", text * 3))


def test_one_last_byte_of_windows_1252():
    with pytest.warns(UserWarning, match="Windows-1252"):
        assert counted(write("a", "to the café".encode("cp1252"))) == expected("to the café")


def test_the_remedies_work():
    assert counted(write("a", RUSSIAN.encode("cp1251")), encoding="cp1251") == expected(RUSSIAN)
    with pytest.warns(UserWarning, match="replaced 2 "):
        found = counted(write("b", RAW + b"a \xff b \xfe\n"), errors="replace")
    assert found == expected(CLEAN + "a \ufffd b \ufffd")
    assert counted(write("two.csv", REFUSED["two.csv"][0]), text_field="a") == expected()
    with pytest.raises(GramfoldError, match="no column 'z'"):
        counted("two.csv", text_field="z")
    assert counted(["a", write("c", RUSSIAN)], encoding="cp1251") == expected(RUSSIAN * 2)


def test_a_quotation_mark_in_an_unquoted_tsv_is_text():
    lines = ['"a b c d', 'e f g" h', "i j k l"]
    content = "text\tn\n" + "".join(f"{line}\t1\n" for line in lines)
    assert counted(write("a.tsv", content)) == expected("\n".join(lines))


def test_words_that_look_like_markup_are_words():
    text = "#x null <unk> nan\n#x , text , nan\n"
    assert counted(write("a", text), tokenizer="whitespace") == expected(text, "whitespace")


def test_text_without_spaces_gets_advice():
    text = "雖然美國的許多數字化轉型都是史無前例的，但權力的和平轉移卻存在先例。\n" * 2
    with pytest.warns(UserWarning, match="`tokenizer='standard'`"):
        counted(write("a", text), tokenizer="words")
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert counted("a", tokenizer="chars") == expected(text, "chars")


TOKENS = reference.sentences(CLEAN, tokenizer="words")
PYTHON = {
    "list": lambda: LINES,
    "generator": lambda: (line + "\r\n" for line in LINES),
    "series": lambda: pandas.Series([None, *LINES, np.nan]),
    "bag": lambda: dask.bag.from_sequence(LINES, npartitions=3),
    "open file": lambda: io.StringIO(CLEAN),
    "token lists": lambda: iter(TOKENS),
    "series of token lists": lambda: pandas.Series(TOKENS),
    "bag of token lists": lambda: dask.bag.from_sequence(TOKENS, npartitions=2),
}


@pytest.mark.parametrize("name", PYTHON)
def test_python_sources(name):
    assert counted(PYTHON[name]()) == expected()


def test_ready_made_tokens_are_kept_whole():
    model = gramfold.build([["U.S.", "a"], ["a", "b"]], "s.zarr", RECIPE)
    assert model.words == ["a", "b", "u.s."]
    assert model.transform(["U.S."]).shape == (1, 1)
    assert not Path("s.zarr/scratch").exists()


@pytest.mark.parametrize(
    ("corpus", "message"),
    [
        ([["a", "new york"]], "line 1: the token 'new york' holds white space"),
        (["a b", ["c"]], "line 2: lines and token lists are mixed"),
        (["a b", b"c"], "line 2: expected text"),
        (pandas.DataFrame({"q": LINES, "a": LINES}), "one of .q., .a. with `text_field`"),
        (5, "not int"),
        ([], "no text"),
    ],
)
def test_python_sources_that_are_refused(corpus, message):
    with pytest.raises(GramfoldError, match=message):
        counted(corpus)


def test_standard_input():
    with open(write("a", gzip.compress(RAW)), "rb") as stream:
        result = run(
            "build", "-", "-o", "s.zarr", "--recipe=2layer", "--workers=1", "--dim=2", stdin=stream
        )
    assert result.returncode == 0, result.stderr
    model = gramfold.load("s.zarr")
    assert model.counts.compute().toarray().tolist() == expected()[1]
