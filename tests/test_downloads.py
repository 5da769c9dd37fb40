"""Corpora as they are downloaded: data set folders, dumps, and text that needs an option."""

import csv
import gzip
import io
import json
import os
import re
import shlex
import zipfile
from pathlib import Path

import dask.bag
import pandas
import pyarrow
import pyarrow.parquet
import pytest
from helpers import call, made_up_text
from hypothesis import given
from hypothesis import strategies as st
from test_formats import read, records
from test_reading import RECIPE, as_csv, as_jsonl, as_parquet, as_tar, as_zip, write, zstd

import gramfold
from gramfold import GramfoldError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
LINES = [f"the {a} otter swims past a {b} pier" for a in ("young", "wet") for b in "wxyz"]
CLEAN = [line.split() for line in LINES]
TEXT = "\n".join(LINES) + "\n"
TOKENS = [["Dr.", "No", "isn't", "in", "St._Ives", "?!"], ["a", " ", "b", "\n"]]
WHOLE = [["dr.", "no", "isn't", "in", "st._ives", "?!"], ["a", "b"]]


def folder(files):
    for name, content in files.items():
        write(f"set/{name}", content)
    return "set"


def as_arrow(writer, **columns):
    table = pyarrow.table(columns)
    with writer(content := io.BytesIO(), table.schema) as stream:
        stream.write_table(table, max_chunksize=3)
    return content.getvalue()


def with_long_window(content):
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 28})
    return packer.compress(content) + packer.flush()


def zipped(method):
    with zipfile.ZipFile(content := io.BytesIO(), "w", method) as archive:
        archive.writestr("a.txt", TEXT)
    return content.getvalue()


FORMS = {
    "dump.zst": lambda: with_long_window(as_jsonl({"body": line} for line in LINES).encode()),
    "stream.arrow": lambda: as_arrow(pyarrow.ipc.new_stream, n=range(8), text=LINES),
    "file.feather": lambda: as_arrow(pyarrow.ipc.new_file, review=LINES, ids=[[1, 2]] * 8),
    "bytes.parquet": lambda: as_parquet(
        title=["a title of five words"] * 8, text=[line.encode() for line in LINES]
    ),
    "images.parquet": lambda: as_parquet(image=[bytes(range(256))] * 8, caption=LINES),
    "bzip2.zip": lambda: zipped(zipfile.ZIP_BZIP2),
    "lzma.zip": lambda: zipped(zipfile.ZIP_LZMA),
}


@pytest.mark.parametrize("name", FORMS)
def test_formats(name):
    assert read(write(name, FORMS[name]())) == CLEAN


def test_a_date_beyond_the_calendar_does_not_keep_the_text_from_being_read():
    never = pyarrow.array([2**30] * len(LINES), pyarrow.date32())
    assert read(write("a", as_arrow(pyarrow.ipc.new_stream, ends=never, text=LINES))) == CLEAN


def test_a_column_of_strings_that_are_not_utf_8():
    text = pyarrow.array([b"caf\xe9"]).view(pyarrow.string())
    with pytest.raises(GramfoldError, match="a is truncated or corrupt"):
        read(write("a", as_arrow(pyarrow.ipc.new_stream, text=text)))


def test_two_text_columns_of_one_name():
    names = ["n", "n", "text", "text"]
    pyarrow.parquet.write_table(pyarrow.table([LINES] * 4, names=names), "a.parquet")
    for name in ("a.parquet", write("a.csv", as_csv([names, [1, 2, *LINES[:2]]]))):
        with pytest.raises(GramfoldError, match="two columns named 'text'"):
            read(name)


@pytest.mark.parametrize("pack", [folder, lambda files: write("set.zip", as_zip(files))])
@pytest.mark.parametrize(
    "other",
    ["dataset_dict.json", "README.md", "LICENSE", "_temporary/1/a.parquet", "cache-1f.arrow"],
)
def test_files_beside_a_data_set_are_skipped_by_name(pack, other):
    corpus = pack({"train/a.parquet": as_parquet(text=LINES), other: "some other words"})
    with pytest.warns(UserWarning, match=f"skipped 1 .*{other}"):
        assert read(corpus) == CLEAN


def test_a_shell_pattern_over_a_data_set():
    folder({"a.jsonl": as_jsonl({"text": line} for line in LINES), "state.json": "{\n}"})
    for corpus in ("set/*", ["set/a.jsonl", "set/state.json"]):
        with pytest.warns(UserWarning, match=r"skipped 1 .*state\.json"):
            assert read(corpus) == CLEAN


def test_what_spark_left_unfinished_is_not_read_twice():
    folder({"part-00000": TEXT, "_SUCCESS": "", "_temporary/0/part-00000": TEXT})
    with pytest.warns(UserWarning, match="skipped 2 "):
        assert read("set") == CLEAN


def test_a_readme_is_no_text_unless_nothing_else_is_given():
    folder({"README": "About this", "_a": LINES[0], "license plates.txt": "\n".join(LINES[1:])})
    with pytest.warns(UserWarning, match="skipped 1 .*set/README"):
        assert read("set") == CLEAN
    assert read("set/README") == read("set/R*") == [["about", "this"]]


def test_a_table_without_prose_is_no_text_in_a_folder():
    folder({"a.txt": TEXT, "metadata.csv": "file,year\na.txt,1901\nb.txt,1902\n"})
    with pytest.warns(UserWarning, match=r"skipped 1 .*metadata\.csv"):
        assert read("set") == CLEAN


def test_an_index_in_the_folder_is_no_text():
    model = gramfold.build(folder({"a.txt": TEXT}), "s.zarr", RECIPE)
    gramfold.index(model, "set", "set/found")
    assert read("set") == read("set/**") == CLEAN


@pytest.mark.parametrize("form", ["a.txt", "a.csv"])
def test_the_tags_that_scrapers_leave_are_no_words(form):
    lines = [f'<doc id="1" title="a b">{x}</doc>'.replace(" past", "<br />past") for x in LINES]
    content = "\n".join(lines) if form == "a.txt" else as_csv([["n", "text"], *enumerate(lines)])
    assert read(write(form, content)) == CLEAN


@pytest.mark.parametrize(
    "empty", ["n,body\n", pandas.DataFrame({"n": [1], "body": ["a"]})[:0].to_parquet(), ""]
)
def test_a_partition_without_rows(empty):
    assert read(folder({"0.csv": empty, "1.parquet": as_parquet(n=range(8), body=LINES)})) == CLEAN


def test_files_whose_text_is_in_different_columns():
    about = as_jsonl([{"name": "otters", "description": "A day by the old pier"}])
    folder({"about.json": about, "train.parquet": as_parquet(text=LINES)})
    with pytest.warns(UserWarning, match=r"different .*'description' of set/about\.json"):
        read("set")
    assert read("set", exclude="about.json") == CLEAN


def test_a_git_lfs_pointer_is_refused_even_in_a_folder():
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    with pytest.raises(GramfoldError, match=r"b\.txt is a Git LFS pointer.*git lfs pull"):
        read(folder({"a.txt": TEXT, "b.txt": pointer}))


READY_MADE = {
    "t.parquet": lambda: as_parquet(tokens=TOKENS),
    "t.arrow": lambda: as_arrow(pyarrow.ipc.new_stream, text=TOKENS),
    "t.jsonl": lambda: as_jsonl({"text": tokens} for tokens in TOKENS),
    "t.conllu": lambda: "\n".join(
        "".join(f"{n}\t{word}" + "\t_" * 8 + "\n" for n, word in enumerate(line, 1))
        for line in WHOLE
    ),
}


@pytest.mark.parametrize("name", READY_MADE)
def test_ready_made_tokens_stay_whole_beside_text_that_is_split(name):
    corpus = [write(name, READY_MADE[name]()), write("a.txt", "Mr. X")]
    assert read(corpus) == [*WHOLE, ["mr", ".", "x"]]


@pytest.mark.parametrize("tokenizer", ["prose", "chars"])
def test_a_model_of_ready_made_tokens(tokenizer):
    corpus = write("t.jsonl", READY_MADE["t.jsonl"]())
    model = gramfold.build(corpus, "s.zarr", RECIPE, tokenizer=tokenizer)
    assert sorted(model.words) == sorted(WHOLE[0] + WHOLE[1])
    assert "Dr." in model


@pytest.mark.parametrize("at", [3, 600])
@pytest.mark.parametrize("gap", [1, 40])
def test_stray_quotes_do_not_join_rows(at, gap):
    rows = LINES * 100
    rows[at], rows[at + gap] = '"' + rows[at], rows[at + gap] + '"'
    found = read(write("a.tsv", "mood\ttext\n" + "".join(f"calm\t{row}\n" for row in rows)))
    assert found == read(iter(rows))


@given(
    st.lists(st.text('ab ,;|"\n', min_size=1).map("a b c d{}".format), min_size=1, max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([0, 600]),
)
def test_any_cells_survive_a_csv_writer(cells, delimiter, quoting, plain_rows):
    cells = LINES[:1] * plain_rows + cells
    table = [["id", "text"], *enumerate(cells)]
    write("a.csv", as_csv(table, delimiter=delimiter, quoting=quoting))
    found = [(each.text, *each.values) for each in records("a.csv", ["ID"])]
    assert found == [(cell.replace("\n", "\r"), str(n)) for n, cell in enumerate(cells)]


def test_a_bare_na_is_missing_as_text_and_as_a_label():
    rows = "".join(f'NA,"{line}"\n' for line in LINES)
    write("r.csv", f'"region","text"\n{rows}"EU",NA\n"EU","NA"\n')
    with pytest.warns(UserWarning, match=r"read 1 bare NA .*r\.csv"):
        assert read("r.csv") == [*CLEAN, ["na"]]
    with pytest.warns(UserWarning, match="bare NA"):
        assert records("r.csv", ["region"])[0].values == ("",)


def test_the_suggested_encoding_gives_the_right_letters():
    text = "Večer će doći kući, a učenici će čitati priče o životu.\n" * 5
    with pytest.raises(GramfoldError, match="`encoding='cp1250'`"):
        read(write("a", text.encode("cp1250")))
    assert read("a", encoding="cp1250") == read(write("b", text))


NOT_PROSE = {
    "tags": "".join(f'<page n="{n}">\n{line}<lb />\n</page>\n' for n, line in enumerate(LINES)),
    "ids": "".join(f"s{n}\t{line}\n" for n, line in enumerate(LINES)),
    "labels": "".join(f"__label__a {line}\n" for line in LINES),
    "time codes": "".join(
        f"00:00:0{n},000 --> 00:00:0{n},900\n{line}\n\n" for n, line in enumerate(LINES)
    ),
    "brackets": as_csv([["n", "text"], *enumerate(CLEAN)]),
    "brackets and quotes": "".join(f"{line}\n".replace(",", "") for line in CLEAN),
    "ids or labels": "".join(f"84-121-000{n} {line}\n" for n, line in enumerate(LINES)),
    "time": "".join(f"[00:1{n}.50]{line}\n" for n, line in enumerate(LINES)),
    "bytes": "".join(f"{(line + '…').encode()}\n" for line in LINES),
    "tree": "".join(f"(S {' '.join(f'(NN {word})' for word in line)})\n" for line in CLEAN),
}


@pytest.mark.parametrize("kind", NOT_PROSE)
def test_what_is_not_prose_is_flagged_with_a_remedy_that_works(kind):
    with pytest.warns(UserWarning, match=f"much of odd is not prose.*{kind}") as caught:
        read(write("odd", NOT_PROSE[kind]))
    (pattern,) = shlex.split(re.search("`drop` ('[^']*')", str(caught[0].message))[1])
    assert read("odd", drop=pattern) == CLEAN


def test_a_file_that_is_split_among_tasks_is_checked_too():
    folder({"a.txt": NOT_PROSE["tags"] * 200, "b.csv": as_csv([["n", "text"], [1, LINES[0]]])})
    with pytest.warns(UserWarning, match="not prose|different") as caught:
        gramfold.build("set", "s.zarr", RECIPE)
    assert sorted(str(each.message)[:10] for each in caught) == ["much of se", "the text c"]


@pytest.mark.parametrize("start", ["<html> is a tag", '{"a": 1} is JSON', "text, and, more"])
def test_anything_can_be_read_as_plain_text(start):
    found = read(write("a.csv", f"{start}\n{TEXT}"), text_field="none")
    assert found == read(iter([start])) + CLEAN


def test_a_column_by_its_number():
    numbered = "".join(f"{n}\t{line}\n" for n, line in enumerate(LINES, 1))
    assert read(write("a.txt", numbered), text_field="2") == CLEAN


def test_records_without_text():
    rows = [{"text": line} for line in LINES]
    write("a.jsonl", as_jsonl([{"limit": 1}, *rows, {"delete": {"id": 3}}]))
    with pytest.raises(GramfoldError, match=r"line 1: .*`errors='replace'`"):
        read("a.jsonl")
    with pytest.warns(UserWarning, match="2 record"):
        assert read("a.jsonl", errors="replace") == CLEAN


@pytest.mark.parametrize("pattern", ["*.csv", "about", "about/", "./set/about/*", "**/index.csv"])
def test_exclude(pattern):
    index = "file,year,title\na.txt,1901,A day by the old pier\nb.txt,1902,A night in the reeds\n"
    folder({"a.txt": TEXT, "about/index.csv": index})
    with pytest.warns(UserWarning, match=r"set/a.txt, .* of set/about/index.csv.*`exclude`"):
        read("set")
    assert read("set", exclude=pattern) == CLEAN


def test_exclude_reaches_into_archives_but_not_above_the_folder():
    write("old/a.tgz", gzip.compress(as_tar({"old/b": b"x y", "new/a": TEXT.encode()})))
    assert read(Path("old").resolve(), exclude=["old"]) == CLEAN


def test_paragraphs():
    wrapped = "\n \n".join(line.replace(" past ", "\r\npast\n") for line in LINES)
    assert read(write("a", wrapped), paragraphs=True) == CLEAN
    assert read(write("a.jsonl", as_jsonl([{"text": wrapped}])), paragraphs=True) == CLEAN
    assert read(iter(wrapped.splitlines()), paragraphs=True) == CLEAN
    assert read(write("b", "a\n[7]\nb\n"), paragraphs=True, drop=r"\[\d+\]") == [["a", "b"]]


def test_drop_goes_line_by_line_and_joins_no_words():
    write("a.jsonl", as_jsonl([{"text": "> quoted\nup|down\n> again"}]))
    assert read("a.jsonl", drop=["^>.*", r"\|?"]) == [["up", "down"]]
    with pytest.warns(UserWarning, match="`drop` zz matches nothing in a"):
        read(write("a", TEXT), drop=["otter", "zz"])


@pytest.mark.parametrize(
    ("corpus", "options", "message"),
    [
        ("a.txt", {"text_field": "body"}, "no column 'body' in the plain text of a.txt"),
        ("table.txt", {"text_field": "boddy"}, r"no column 'boddy' \(did you mean 'body'"),
        (LINES, {"text_field": "body"}, "no column 'body'"),
        ("a.txt", {"exclude": "*.csv"}, r"`exclude` '\*.csv' matches no file"),
        (LINES, {"exclude": "*.csv"}, "matches no file"),
        ("table.txt", {"text_field": "body", "paragraphs": True}, "no lines to join"),
        (CLEAN, {"paragraphs": True}, "no lines to join"),
        ("a.txt", {"drop": "(a"}, r"'\(a' is no regular expression"),
        ("a.txt", {"drop": 3}, "`drop` must be a pattern"),
    ],
)
def test_an_option_that_cannot_apply(corpus, options, message):
    write("a.txt", TEXT)
    write("table.txt", as_csv([["n", "body"], *enumerate(LINES)], delimiter="\t"))
    with pytest.raises(GramfoldError, match=message):
        read(corpus, **options)


def test_a_text_field_need_not_apply_to_every_file():
    corpus = [write("a.txt", TEXT), write("b.jsonl", as_jsonl({"body": line} for line in LINES))]
    assert read(corpus, text_field="body") == CLEAN * 2


def test_options_are_recorded_with_the_model():
    write("a.txt", made_up_text(2000))  # large enough to be split, were it not for the options
    options = {"drop": r"\ba\d+", "paragraphs": True}
    model = gramfold.build("a.txt", "s.zarr", RECIPE, **options)
    assert {word[0] for word in model.words} == set("bcdefgh")
    assert gramfold.build("a.txt", "s.zarr", RECIPE, **options).info() == model.info()
    with pytest.raises(GramfoldError, match=r"drop is .*, not \[\]"):
        gramfold.build("a.txt", "s.zarr", RECIPE)
    flags = ("--pool", "mean", "--drop", "^b.*", "--paragraphs", "--exclude", "x", "--json")
    folder({"a": "b0 b1\nc0\n\nc1", "x": "c2"})
    assert json.loads(call("embed", "s.zarr", "set", "-o", "e.npz", *flags).stdout)["tokens"] == 2


def test_several_text_columns_are_sentences_of_one_record():
    table = {"head": LINES[::2], "n": range(4), "body": LINES[1::2]}
    frame = pandas.DataFrame(table)
    for corpus in (write("a.csv", frame.to_csv()), frame, frame.to_dict("records")):
        assert read(corpus, text_field=["head", "Body"]) == CLEAN


PYTHON = {
    "frame": lambda: pandas.DataFrame({"n": range(8), "Body": LINES}),
    "frame of tokens": lambda: pandas.DataFrame({"body": [[" ", *line] for line in CLEAN]}),
    "dicts": lambda: ({"text": "other", "body": line} for line in [None, *LINES]),
    "bag of dicts": lambda: dask.bag.from_sequence(
        [{"body": line} for line in CLEAN], npartitions=2
    ),
}


@pytest.mark.parametrize("name", PYTHON)
def test_python_records_honour_the_text_field(name):
    model = gramfold.build(PYTHON[name](), "s.zarr", RECIPE, text_field="body")
    assert set(model.words) == set(TEXT.split())
    assert model.word_counts.sum() == len(TEXT.split())
    with pytest.raises(GramfoldError, match="no column 'bod'"):
        read(PYTHON[name](), text_field="bod")


@pytest.mark.parametrize("corpus", ["set", "set/*/*.txt", "set/**/a.txt"])
def test_an_unreadable_folder_is_not_passed_over(corpus, monkeypatch):
    folder({"open/a.txt": TEXT, "shut/a.txt": TEXT})
    scandir = os.scandir

    def guarded(path):  # permissions do not stop root
        if str(path).rstrip(os.sep).endswith("shut"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    with pytest.raises(GramfoldError, match=r"cannot read .*shut.*Permission denied"):
        read(corpus)
    if corpus == "set":
        assert read(corpus, exclude="shut") == CLEAN
