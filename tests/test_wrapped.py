"""Wrapped prose is joined unasked, and records never are. Licences and time codes are no text."""

import itertools
import random
import textwrap
import warnings

import pytest
import reference_plain
from helpers import assert_same_model, made_up_text
from hypothesis import given, settings
from hypothesis import strategies as st
from test_formats import clean_text, records, texts
from test_reading import RECIPE, write

import gramfold

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
WORDS = ["a", "the", "of", "wet", "pier", "otter", "swims", "beneath", "harbour", "afterwards"]
LICENCE = "Section 1. General terms of use of Project Gutenberg-tm works\nYou may copy it.\n" * 150


def sentences(count, seed=0):
    chance = random.Random(seed)
    lengths = (chance.randint(3, 30) for _ in range(count))
    return [" ".join(chance.choices(WORDS, k=length)).capitalize() + "." for length in lengths]


def prose(count=30, seed=0):
    return [" ".join(sentences(1 + at % 7, seed * 1000 + at)) for at in range(count)]


def wrapped(paragraphs, width=72, gap="\n\n", indent=""):
    return gap.join(textwrap.fill(each, width, initial_indent=indent) for each in paragraphs) + "\n"


def book(text):
    return (
        "\ufeffThe Project Gutenberg eBook of Otters\n\nIt is for the use of anyone.\n\n"
        f"*** START OF THE PROJECT GUTENBERG EBOOK OTTERS ***\n\n{text}\n"
        "End of Project Gutenberg's Otters\n\n"
        f"*** END OF THE PROJECT GUTENBERG EBOOK OTTERS ***\n{LICENCE}Hear about new eBooks.\n"
    )


@settings(max_examples=30)
@given(
    st.integers(40, 120), st.sampled_from(["\n\n", "\n \n\n"]), st.booleans(), st.integers(0, 99)
)
def test_wrapped_prose_gives_its_paragraphs(width, gap, is_indented, seed):
    paragraphs = prose(seed=seed)
    assert texts(write("a", wrapped(paragraphs, width, gap, "  " * is_indented))) == paragraphs


def test_without_blank_lines_a_short_line_ends_a_paragraph():
    found = texts(write("a", wrapped(prose(), gap="\n")))
    assert " ".join(found) == " ".join(prose())
    assert all(each.endswith(".") for each in found)
    assert len(found) > 15


def test_a_line_end_inside_chinese_parts_no_word():
    paragraphs = ["水獺在河裏游泳，小船停在碼頭旁邊。" * (4 + at % 5) for at in range(12)]
    assert texts(write("a", wrapped(paragraphs, 40))) == paragraphs


RECORDS = {
    "sentences": lambda seed: sentences(300, seed),
    "paragraphs": lambda seed: prose(40, seed),
    "lower case": lambda seed: [each.lower()[:-1] for each in sentences(300, seed)],
    "cut off": lambda seed: [each[:80].strip() for each in prose(100, seed)],
    "cut off, in lower case": lambda seed: [x[:80].strip().lower() for x in prose(100, seed)],
    "equally long": lambda seed: [
        " ".join(x.lower().split()[:12]) for x in prose(99, seed) if len(x) > 99
    ],
    "made up": lambda seed: made_up_text(200, seed=seed).splitlines(),
    "verse": lambda seed: [each[:40].strip() for each in sentences(200, seed)],
}


@pytest.mark.parametrize("kind", RECORDS)
@pytest.mark.parametrize("group", [1, 2, 5, 20, 1000])
def test_a_line_for_each_record_is_never_joined(kind, group):
    for seed in range(3):
        lines = RECORDS[kind](seed)
        text = "".join(line + "\n" * (1 + (n % group == 0)) for n, line in enumerate(lines, 1))
        assert texts(write("a", text)) == text.splitlines()


def test_the_option_overrules_and_python_lines_are_records():
    lines = wrapped(prose()).splitlines()
    assert texts(write("a", "\n".join(lines)), paragraphs=False) == lines
    assert texts("a", text_field="none") == texts(iter(lines)) == lines
    assert texts(write("b", "One.\nTwo.\n\nThree."), paragraphs=True) == ["One. Two.", "Three."]


def test_only_the_licences_of_books_are_left_out():
    write("a", book(wrapped(prose())) + book(wrapped(prose(seed=1))) + "\nAn afterword.\n")
    assert texts("a") == [*prose(), *prose(seed=1), "An afterword."]
    assert records("a")[0].line == 7
    assert list(filter(None, texts(write("b", book("One.\nTwo."))))) == ["One.", "Two."]


def test_a_raw_book_gives_the_model_of_its_cleaned_text():
    paragraphs = prose(200)  # enough for the file to be split among tasks, were it plain
    write("raw/a.txt", book(wrapped(paragraphs)).replace("\n", "\r\n"))
    write("raw/b.txt", "\n".join(sentences(50)))
    clean = write("clean.txt", "\n".join(paragraphs + sentences(50)))
    assert_same_model(*(gramfold.build(x, f"{x}.zarr", RECIPE) for x in ("raw", clean)))


START, END = (f"*** {mark} OF THE PROJECT GUTENBERG EBOOK ***" for mark in ("START", "END"))
FULL_LINE = "the otter swims. And on it"  # of 26 characters, so that 19 are a short line
# The start of a file, and what it says of the rest.
OPENINGS = {
    "lines": ("One.\nTwo.\n", {}),
    "tags": ("<p>One.\n<p>Two.\n", {"has_tags": True}),
    "book": (f"{START}\nOne.\n", {}),
    "blanks": (wrapped(prose(9)), {"least": 0}),
    "no blanks": ((f"{FULL_LINE}\n" * 4 + "swims.\n") * 4, {"least": 19.5}),
}
PARTS = ["otter", "É", "水", " ", "\t", "\u3000", "\x1f", "<br>", "<a x=", ">", "#", FULL_LINE]
LINES = st.lists(st.sampled_from(PARTS), max_size=4).map("".join) | st.sampled_from([START, END])


@pytest.mark.parametrize("kind", OPENINGS)
@settings(max_examples=25, derandomize=True)
@given(
    st.lists(LINES, min_size=5, max_size=30),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([1, 7, 60, 10_000]),
    st.sampled_from([[], ["^#.*", "r *$|É?"]]),
    st.sampled_from([None, None, True]),
)
def test_blocks_of_any_size_give_the_records_of_single_lines(
    kind, lines, line_end, size, drop, paragraphs
):
    def chunks_of(stream):
        sizes = itertools.chain([len(opening)], itertools.repeat(size))
        return itertools.takewhile(bool, map(stream.read, sizes))

    opening, found = OPENINGS[kind]
    write("a", (opening + line_end.join([*lines, "last"])).encode())
    lines = [*opening.splitlines(), *lines, "last"]
    lines = reference_plain.without_licences(lines) if kind == "book" else lines
    expected = reference_plain.records(lines, drop, **found | ({"least": 0} if paragraphs else {}))
    options = {"drop": drop, "paragraphs": paragraphs, "encoding": "utf-8"}
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setattr("gramfold._text.readers.containers.chunks_of", chunks_of)
        assert [(each.line, each.text) for each in records("a", **options)] == expected
        assert clean_text("a", **options) == "".join(f"{text}\n" for _, text in expected)


def test_joining_lines_from_python_keeps_the_line_ends_inside_them():
    assert clean_text(iter(["a\n\n", "b ", " \nc"]), paragraphs=True) == "a\r b \rc\n"


def test_a_paragraph_without_end_is_refused(monkeypatch):
    monkeypatch.setattr("gramfold._text.readers.options.MAX_RECORD_CHARACTERS", 1000)
    monkeypatch.setattr("gramfold._text.readers.containers.CHUNK_BYTES", 100)
    with pytest.raises(gramfold.GramfoldError, match="a, line 3: a record is longer"):
        texts(write("a", "One.\n\n" + "the otter\n" * 200), paragraphs=True)


CAPTIONS = {
    "a.srt": "1\n00:00:01,000 --> 00:00:02,000\n<i>the otter</i> swims\n\n"
    "2\n00:00:02,000 --> 00:00:03,000\nthe otter swims\n{\\an8}salt & sand\n\n"
    "3\n00:00:09,000 --> 00:00:10,000\nsalt & sand\n",
    "a.vtt": "WEBVTT\n\nNOTE by hand\n\nfirst\n00:01.000 --> 00:02.000 line:0\n \n"
    "<v Ann>the<00:01.500><c> otter</c> swims\n\n00:02.000 --> 00:02.010\nthe otter swims\n \n\n"
    "00:02.010 --> 00:03.000\nthe otter swims salt &amp; sand\n\n"
    "00:09.000 --> 00:10.000\nsalt &amp;\nsand\n",
}


@pytest.mark.parametrize("name", CAPTIONS)
def test_a_caption_that_rolls_counts_once_but_one_said_again_twice(name):
    assert texts(write(name, CAPTIONS[name])) == ["the otter swims", "salt & sand", "salt & sand"]


@pytest.mark.parametrize("gap", ["\n \n", "\n"])
def test_captions_without_an_empty_line_between_them(gap):
    found = texts(write("a.srt", CAPTIONS["a.srt"].replace("\n\n", gap)))
    assert found == ["the otter swims", "salt & sand", "salt & sand"]
