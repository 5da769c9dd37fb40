"""What a search of an index finds, and how it is shown."""

import json
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import reference_search
from helpers import blocks_of, call
from hypothesis import given, settings
from hypothesis import strategies as st

import gramfold
from gramfold import GramfoldError, Index, index

NOTES = {
    "late": "The parcels were delivered late, and nobody who called us was told why.",
    "code": "Order A-113 is in the van with all of the others.",
    "parts": "A 113 bus and a 113 tram: a 113 is a common sight.",
    "name": "A long letter about this and that, with many other words, signed by Zyxwarth.",
    "odd\n\x1b[2Jid": 'She wrote "title: (draft)" on it \x1b[31m<b>twice</b>.',
    "york": "They moved to New York for the work.",
    "new": "York had new work, so they moved.",
}


@pytest.fixture(scope="module")
def model(store):
    return gramfold.load(store, "ppmi")


@pytest.fixture(scope="module")
def notes(model, text, tmp_path_factory):
    """The path of an index of the notes, among made-up texts."""
    folder = tmp_path_factory.mktemp("notes")
    records = [*NOTES.items(), *enumerate(text.splitlines()[:300])]
    lines = (json.dumps({"id": name, "text": each}) for name, each in records)
    (folder / "notes.jsonl").write_text("\n".join(lines), "utf-8")
    index(model, folder / "notes.jsonl", folder / "index", id_field="id", language="en")
    return folder / "index"


@pytest.mark.parametrize(("block_size", "additions"), [("2kB", 1), ("1MB", 1), ("1kB", 3)])
def test_scores_equal_the_plain_reference(model, text, block_size, additions):
    texts = list(dict.fromkeys(filter(None, text.splitlines())))[:90]
    with blocks_of(block_size):
        for part in np.array_split(texts, additions):
            found = index(model, part.tolist(), "index")
    vectors = np.asarray(model.embed(texts, "weighted"))
    for query in ["a1", "b0 c2 b0", texts[7], texts[80]]:
        (direction,) = model.embed([query], "weighted")
        stems = [each.split() for each in texts]
        expected = reference_search.scores(stems, vectors, query.split(), direction)
        ids, scores, shown = zip(*found.search(query), strict=True)
        assert list(ids) == np.argsort(-expected)[:10].tolist()
        np.testing.assert_allclose(scores, expected[list(ids)], atol=1e-4)
        assert list(shown) == [texts[each] for each in ids]


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("zyxwarth", "name"),
        ("a1 ZYXWARTH's", "name"),
        ("a-113", "code"),
        ("parcel delivering", "late"),
        ("new york", "york"),
        ('title:"(draft', "odd\n\x1b[2Jid"),
        ("-Zyxwarth AND NOT [x TO *]^2", "name"),
    ],
)
def test_names_codes_stems_and_signs(notes, query, first):
    assert Index(notes).search(query)[0][::2] == (first, NOTES[first])


def test_a_text_is_found_that_shares_no_word_with_the_query(model):
    near, far = (model.neighbors("a1", n=10**4)[place][0] for place in (0, -1))
    found = index(model, [far, near], "index")
    with pytest.warns(UserWarning, match="by meaning alone"):
        assert [hit[2] for hit in found.search("a1")] == [near]
    assert [hit[2] for hit in found.add(["a1"]).search("a1")] == ["a1", near]


def test_an_unknown_word_is_spelled_in_a_query_as_in_a_text(corpus):
    model = gramfold.build(corpus, "spelled.zarr", "words", dim=10, spelling=0.5)
    texts = ["a10 b3", "c2 d11", "a12x", "e4 a1 a10"]
    cosines = model.embed(texts, "weighted") @ model.embed(["a10x g7"], "weighted")[0]
    assert model.embed(["a10x"], "weighted").spelled_rate == 1
    with pytest.warns(UserWarning, match="by meaning alone"):
        ids, scores, _ = zip(*index(model, texts, "index").search("a10x g7"), strict=True)
    np.testing.assert_allclose(scores, 0.2 * cosines[list(ids)] / cosines.max(), atol=1e-5)
    assert len(ids) > 1


def test_queries_without_a_usable_word_share_one_warning(notes):
    with pytest.warns(UserWarning, match="'whom', '', '[?]!' and 1 more") as caught:
        tables = Index(notes).search(["whom", "", "van", "?!", "qqq"], n=1)
    assert [len(table) for table in tables] == [0, 0, 1, 0, 0]
    assert len(caught) == 1
    assert {table.columns for table in tables} == {("id", "score", "text")}


@pytest.mark.filterwarnings("ignore:no text has a word")
@settings(max_examples=40)
@given(query=st.text(st.characters(exclude_categories=()) | st.sampled_from('a1 ":()*-東')))
def test_any_string_is_a_query(notes, query):
    hits = Index(notes).search(f"van {query}", n=3)
    assert 0 < hits[-1][1] <= hits[0][1] <= 1
    assert len(str(hits).split("\n")) == len(hits) + 1


@pytest.mark.parametrize(("query", "n"), [(None, 1), ([["a1"]], 1), (b"a1", 1), ("a1", 0)])
def test_other_queries_are_refused(notes, query, n):
    with pytest.raises(GramfoldError, match="must be"):
        Index(notes).search(query, n)


def test_n_may_pass_the_number_of_texts(notes):
    found = Index(notes)
    assert 100 < len(found.search("a0 b0 c0", n=10**12)) <= len(found)


def test_hits_are_marked_and_stay_text(notes):
    printed = call("search", notes, "--query", "drafts twice", "-n", 1).stdout
    assert printed.splitlines()[1].startswith(r"odd\n\x1b[2Jid")
    assert r'(**draft**)" on it \x1b[31m<b>**twice**</b>' in printed
    hits = Index(notes).search("twice", 1)
    assert "&lt;b&gt;**twice**" in hits._repr_html_()
    assert pickle.loads(pickle.dumps(hits)) == hits
    (hit,) = json.loads(call("search", notes, "--query", "parcel", "-n", 1, "--json").stdout)
    assert hit | {"score": 1} == {
        "id": "late",
        "score": 1,
        "text": NOTES["late"],
        "matches": [[4, 11]],
    }


def marked(found, query):
    """For each text that has a word of the query, the words that match."""
    hits = json.loads(call("search", found, "--query", query, "--json").stdout)
    words = {hit["id"]: [hit["text"][slice(*span)] for span in hit["matches"]] for hit in hits}
    return {name: each for name, each in words.items() if each}


def test_a_long_text_shows_the_passage_with_most_matches(model):
    hits = model.search("cat dog", [f"cat {'filler ' * 60}cat and dog {'filler ' * 60}"])
    assert re.search(r" \.\.\.filler.* \*\*cat\*\* and \*\*dog\*\* .*\.\.\.$", str(hits))


@pytest.mark.parametrize(
    ("language", "written", "queries"),
    [
        ("en", "What ﬁles were co\xadded?", ["file", "coding"]),
        ("en", "A naive fiancée in Łódź", ["naïve", "fiancee", "FIANCÉES", "lodz"]),
        ("de", "Die Ha\u0308user der Straße am Weg", ["Haus", "strasse", "weg"]),
        ("es", "La información del estado", ["informacion", "informaciones", "los estados"]),
        ("es", "La informacion", ["información"]),
        ("ru", "Человек и ёлка", ["человеком", "елка"]),
        ("tr", "KAPILAR AÇIK", ["kapı", "açık", "acik"]),
        ("tr", "ılık içecek", ["ILIK", "İÇECEK"]),
        ("none", "KAPI ΟΔΟΣ", ["kapı", "οδός"]),
        ("none", "हिन्दी भाषा 👍", ["भाषा", "👍"]),
        ("none", "ＮＦＬ在东京 v1.2, well-known", ["nfl", "东京", "v1.2", "known"]),
    ],
)
def test_a_word_matches_in_its_other_spellings(model, language, written, queries):
    found = index(model, ["a1", written], "index", language=language)
    assert [hits[0][0] for hits in found.search(queries)] == [1] * len(queries)
    assert all(hits[0][1] >= 0.8 for hits in found.search(queries))  # the share of the words


def test_a_vowel_sign_is_no_accent(model):
    index(model, ["काम", "कम"], "index")
    assert marked("index", "कम") == {1: ["कम"]}


NAMES = {
    "F": "Grade F again.",
    "F#": "The parser was ported to F# last spring by the night shift.",
    "G++": "Compile the module with G++ and run the checks.",
    "G": "Gate G closes.",
    ".env": "Secrets belong in .env on the build server.",
    "env": "Run env first.",
    "R&D": "Spending on R&D rose during the whole decade.",
    "R": "Plots need R.",
    "I/O": "Slow I/O stalls the nightly batch.",
    "O": "Blood group O.",
    "WHO": "The WHO published new guidance on malaria.",
    "nobody": "Nobody knows who did it, or who may.",
    "Take That": "Tickets for Take That sold out.",
    "take": "Take tickets.",
    "hepatitis A": "Travellers are often vaccinated against hepatitis A.",
    "hepatitis": "Hepatitis B spreads.",
    "Will Hart": "A long and rambling letter came from Will Hart today.",
    "Hart": "Ask Jo Hart.",
}


def test_a_name_with_signs_or_of_stop_words_finds_its_text_first(model):
    found = index(model, pd.Series(NAMES), "index", language="en")
    firsts = {name: name for name in NAMES if not name.isalpha()}
    firsts |= {"WHO": "WHO", "what does the WHO say": "WHO", "f#": "F#", "who did it": "nobody"}
    firsts |= {"hepatitis a": "hepatitis A"}
    assert {query: found.search(query)[0][0] for query in firsts} == firsts
    assert marked("index", "guidance of the WHO") == {"WHO": ["WHO", "guidance"]}
    for sentence in ("Who ported it?", "WHO WAS IT THAT PORTED"):  # these have no names
        assert marked("index", sentence) == {"F#": ["ported"]}


@settings(max_examples=10)
@given(st.lists(st.text("aB1 .-_/:,'#+&", min_size=8), min_size=5, max_size=5))
def test_ascii_text_has_the_terms_that_any_other_has(model, texts):
    """A soft hyphen is no part of any word, but leads a text off the quick path."""
    texts, path = [f"a1 {each}" for each in texts], tempfile.mkdtemp(dir=".")
    found = index(model, texts, path, language="en")
    for text in texts:
        plain, other = found.search([text, f"\xad {text}"])
        assert [hit[1] for hit in plain] == pytest.approx([hit[1] for hit in other])


def test_words_without_spaces_are_marked(model):
    assert "他在**东京**的大**学**" in str(model.search("东京 学", ["他在东京的大学"]))


def test_the_language_is_told_from_stop_words(model, data, notes):
    def language_of(texts, **options):
        found = index(model, texts, tempfile.mkdtemp(dir="."), **options)
        return repr(found).split()[-1].rstrip(">")

    paths = (data / "languages").glob("*.txt")
    told = [language_of(path.read_text("utf-8").splitlines()[:100]) for path in paths]
    assert sorted(told) == ["german", "none", "none", "russian"]
    assert language_of(list(NOTES.values()) * 5) == "english"
    assert language_of(["Kapılar açıldı, ışıklar yandı."] * 20) == "turkish"
    assert language_of(["a1 b2"]) == language_of(["a1"], language="Chinese") == "none"
    with pytest.raises(GramfoldError, match="did you mean 'german'"):
        language_of(["a1"], language="germn")


ARTICLES = pd.DataFrame(
    {
        "Title": ["Quince jam", None, "Rye bread"],
        "text": ["a1 b1", "a1 b2", ""],
        "note": ["sweet", "plain", "sour"],
    }
)


@pytest.mark.parametrize("articles", [ARTICLES, ARTICLES.to_dict("records"), "articles.csv"])
def test_a_title_is_searched_unless_the_columns_are_named(model, articles):
    def texts(found):
        return sorted(hit[2] for hit in found.search("a1 rye sour"))

    ARTICLES.to_csv("articles.csv", index=False)
    assert texts(index(model, articles, "index")) == ["Quince jam a1 b1", "Rye bread", "a1 b2"]
    named = index(model, articles, "named", text_field=["text", "note"])
    assert texts(named) == texts(named.add(articles)) == ["a1 b1 sweet", "a1 b2 plain", "sour"]


@pytest.fixture(scope="module")
def posts(model, text, tmp_path_factory):
    """An index in which the texts of 2019 match a1 worst, and so lie beyond all candidates."""
    lines = list(filter(None, text.splitlines()))[:300]
    rows = [
        {"text": f"a1 a1 {line}", "year": 2020, "score": at % 3} for at, line in enumerate(lines)
    ]
    near = model.neighbors("a1")[0][0]
    rows += [{"text": each, "year": 2019, "score": 1} for each in (f"a1{' zz' * 99}", near)]
    path = tmp_path_factory.mktemp("posts")
    index(model, pd.DataFrame(rows), path, keep=["year", "score"])
    return path


def test_a_filter_applies_before_the_best_are_chosen(posts):
    hits = Index(posts).search("a1", 2, where={"Year": 2019})
    assert hits.columns == ("id", "score", "text", "year", "score_")
    assert [(hit[0], *hit[3:]) for hit in hits] == [(300, "2019", "1"), (301, "2019", "1")]


def test_a_filter_takes_any_value_of_a_column_and_every_column(posts):
    conditions = ["--where", "score=0", "--where", "year=2020", "--where", "score=2"]
    hits = json.loads(
        call("search", posts, "--query", "a1", *conditions, "-n", 999, "--json").stdout
    )
    assert sorted(hit["id"] for hit in hits) == [at for at in range(300) if at % 3 != 1]
    header = call("search", posts, "--query", "a1").stdout.splitlines()[0]
    assert header.split() == ["id", "score", "year", "score_", "text"]


def test_a_filter_that_cannot_match_says_why(posts, notes):
    with pytest.warns(UserWarning, match="no text has '1999' in the column 'year'"):
        assert Index(posts).search("a1", where={"year": 1999}) == []
    assert Index(posts).search("a1", where={"year": []}) == []
    with pytest.warns(UserWarning, match="a word of 'zz' among those that `where` selects"):
        Index(posts).search("zz", where={"year": 2020})
    assert (
        "did you mean 'year'" in call("search", posts, "--query", "a", "--where", "yaer=1").stderr
    )
    assert "with --keep" in call("search", notes, "--query", "a", "--where", "year=1").stderr
    assert "COLUMN=VALUE" in call("search", posts, "--query", "a", "--where", "year").stderr


def test_a_notebook_shows_what_an_index_holds(model):
    rows = [{"key": "T-1", "body": "<b>a1</b>", "who": "Kim"}]
    found = index(model, rows, "index", id_field="key", text_field="body", keep="who")
    cells = re.findall("<td[^>]*>(.*?)</td>", found._repr_html_())
    facts = {"texts": "1", "id column": "key", "text columns": "body", "kept columns": "who"}
    facts["first text"] = "T-1: &lt;b&gt;a1&lt;/b&gt;"
    assert dict(zip(cells[::2], cells[1::2], strict=True)).items() >= facts.items()
    assert "first text" not in found.remove("T-1")._repr_html_()


def test_a_model_filters_too(model):
    assert [hit[0] for hit in model.search("a1", ARTICLES, where={"note": "plain"})] == [1]


def test_a_file_of_queries_equals_repeated_flags(notes):
    Path("queries.txt").write_text("\ufeffvan\r\n\r\nnew york\r\n", "utf-8")
    from_file = call("search", notes, "--queries", "queries.txt", "-n", 1, "--json")
    repeated = call("search", notes, "--query", "van", "--query", "new york", "-n", 1, "--json")
    assert from_file.stdout == repeated.stdout
    found = [(hit["query"], hit["id"]) for hit in json.loads(from_file.stdout)]
    assert found == [("van", "code"), ("new york", "york")]


def test_a_model_answers_as_an_index_does_and_leaves_nothing(store, model, text, monkeypatch):
    Path("texts.txt").write_text("\n".join(text.splitlines()[:50]))
    Path("temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(Path("temporary").resolve()))
    assert model.search("a1 b2", "texts.txt") == index(model, "texts.txt", "index").search("a1 b2")
    queries = ["--query", "a1", "--query", "b2", "--json"]
    once = call("search", store, "texts.txt", "--model", "ppmi", *queries)
    assert json.loads(once.stdout) == json.loads(call("search", "index", *queries).stdout) != []
    assert not list(Path("temporary").iterdir())


@pytest.mark.filterwarnings("ignore:no text has a word")
def test_a_model_names_texts_by_position_or_label(model):
    texts = ["a1", "", "zyxwarth b2", "zyxwarth b2"]
    assert [hit[0] for hit in model.search(["zyxwarth", "b2"], iter(texts), 2)] == [2, 3]
    labelled = pd.Series(texts, [1.5, 1.5, 1.5, 2.5])
    assert [hit[0] for hit in model.search("zyxwarth", labelled, 2)] == [1.5, 2.5]
    assert model.search("a1", ["", " "]) == []


@pytest.mark.skipif(sys.platform == "win32", reason="Windows allows no such names")
def test_a_file_name_cannot_forge_a_row(store):
    Path(name := "a\nb\x1b[2J.txt").write_text("a1 b2\n")
    call("index", store, "--model", "ppmi", name, "-o", "index")
    for searched in (["index"], [store, name, "--model", "ppmi"]):
        _header, row = call("search", *searched, "--query", "a1").stdout.splitlines()
        assert row.startswith(r"a\nb\x1b[2J.txt")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--query", "new", "york"], "in quotes"),
        (["--query", "van", "--model", "two"], "leave out --model"),
        (["--query", "van", "--text-field", "body"], "no file is read"),
        (["--query", "van", "--queries", "file"], "not allowed with"),
    ],
)
def test_a_flag_without_effect_is_refused(notes, arguments, message):
    result = call("search", notes, *arguments)
    assert (result.returncode, message in result.stderr) == (2, True)


def test_a_model_without_texts_is_pointed_to_the_index(store):
    assert "gramfold index" in call("search", store, "--query", "a1").stderr


def test_a_moved_index_is_searched_without_the_heavy_libraries(notes):
    shutil.copytree(notes, "moved [1]", ignore=shutil.ignore_patterns(".*"))
    program = (
        "import sys; from gramfold._cli.main import main;"
        "main(['search', 'moved [1]', '--query', 'a1']);"
        "assert not {'dask', 'numba', 'pandas', 'scipy'} & set(sys.modules)"
    )
    assert b"**a1**" in subprocess.check_output([sys.executable, "-c", program])


def test_an_index_is_searched_where_no_lock_can_be_written(notes):
    shutil.copytree(notes, "index", ignore=shutil.ignore_patterns("*.lock"))
    Path("index/edition-1/words/.tantivy-meta.lock").mkdir()  # this stops root too
    assert Index("index").search("van")[0][0] == "code"


def test_threads_can_share_an_index(notes, text):
    found, queries = Index(notes), list(filter(None, text.splitlines()))[:40]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(found.search, queries)) == Index(notes).search(queries)
