"""What is exported for others holds nothing private: no path, no pattern and no absent term."""

import io
import json
import zipfile
from pathlib import Path

import numcodecs
import pytest
from helpers import ROOT, SMALL, TRIGRAMS, made_up_text
from portable_files import members_of, records_of, save, with_record

import gramfold
from gramfold import Layer

MARKER = "qzsecret"
EXPORTS = {
    **dict.fromkeys(["m.gramfold", "v.npz", "v.txt", "v.bin", "v.csv", "v.parquet"]),
    "board": "projector",
    "shipped": "model2vec",
}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def unpacked(content):
    """These bytes, and all that they hold in zips and in Zarr's compressed chunks."""
    yield content
    if content.startswith(b"PK"):
        for member in members_of(io.BytesIO(content)).values():
            yield from unpacked(member)
    elif content.startswith(b"\x28\xb5\x2f\xfd"):
        yield bytes(numcodecs.Zstd().decode(content[:-4]))


def has_marker(folder):
    spellings = [MARKER.encode(encoding) for encoding in ("utf-8", "utf-16-le", "utf-32-le")]
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    assert files
    contents = (content.lower() for path in files for content in unpacked(path.read_bytes()))
    return any(spelling in content for content in contents for spelling in spellings)


def export_in_every_format(model, folder="out"):
    for name, format in EXPORTS.items():
        gramfold.export(model, Path(folder, name), format)
    return folder


def test_no_export_of_a_store_holds_a_private_name(text):
    corpus = Path(f"{MARKER}-interviews")
    (corpus / f"{MARKER}-left-out").mkdir(parents=True)
    (corpus / f"{MARKER}-left-out" / "a.txt").write_text("a0 b0")
    (corpus / f"{MARKER}.bin").write_bytes(bytes(range(256)))  # a note names what is skipped
    (corpus / f"Ann_{MARKER}.txt").write_bytes(f"{text}e0 f0 {MARKER}1 caf\xe9\n".encode("cp1252"))
    Path(f"{MARKER}.csv").write_text(f"id,{MARKER}\n1,{' '.join(made_up_text(60, seed=1).split())}")
    start = f"{MARKER}-start.vec"
    gramfold.export(gramfold.build(text.splitlines(), "start.zarr", SMALL["ppmi"]), start)
    store = f"{MARKER}.zarr"
    built = gramfold.build(
        corpus,
        store,
        SMALL["ppmi"].replace(layers=[Layer(dim=6, spelling=0.5)]),
        drop=rf"{MARKER}\d",
        exclude=f"{MARKER}-left-out",
        terms=["e0 f0", f"{MARKER} smith"],
        start=start,
    )
    updated = gramfold.update(store, f"{MARKER}.csv", name="more", text_field=MARKER)
    assert has_marker(store)
    for number, model in enumerate([built, updated, gramfold.load(start)]):
        assert not has_marker(export_in_every_format(model, f"out{number}"))
    assert gramfold.load("out0/m.gramfold").recipe.terms == ("e0 f0",)

    gramfold.index(built, ["a0 b0", "c0 d0"], "index")
    Path("only-model").mkdir()
    Path("index/model.gramfold").rename("only-model/model.gramfold")
    assert not has_marker("only-model")


def test_a_portable_file_holds_only_the_fields_that_its_format_lists(corpus):
    page = (ROOT / "docs/formats.md").read_text("utf-8")
    (page,) = [section for section in page.split("\n## ") if section.startswith("A portable file")]
    start = gramfold.build(corpus, "s.zarr", SMALL["ppmi"])
    layers = [Layer(dim=6, sweeps=1, spelling=0.5, rotation="varimax"), TRIGRAMS]
    model = gramfold.build(corpus, "s.zarr", "refined", layers=layers, start=start, terms=["e0 f0"])
    gramfold.export(model, "m.gramfold")
    members = members_of("m.gramfold")
    for path in records_of(members):
        record = json.loads(members[path])["attributes"]
        assert set(record.pop("recipe", {})) <= set(vars(model.recipe))
        assert [key for key in keys_in(record) if f"`{key}`" not in page] == []


def keys_in(value):
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    for each in value if isinstance(value, list) else []:
        yield from keys_in(each)


def plant(record):
    """Where c3553e5 copied private matters from a store's records."""
    if "recipe" in record:
        record["recipe"]["terms"] = [*record["recipe"]["terms"], f"{MARKER} smith"]
        record["corpus"] |= {"drop": [MARKER], "exclude": [MARKER], "text_field": MARKER}
    else:
        record["parameters"] = record.get("parameters", {}) | {"drop": [MARKER]}
        record["summary"] |= {"notes": {"cp1252": [1, [f"/home/{MARKER}.txt"]]}, "start": MARKER}


@pytest.mark.parametrize("name", ["terms", "started", "phrases", "vectors"])
def test_an_old_portable_file_loses_its_private_matters_on_export(name):
    with zipfile.ZipFile(ROOT / "tests/frozen/release-c3553e5.zip") as archive:
        members = members_of(io.BytesIO(archive.read(f"{name}.gramfold")))
    for path in records_of(members):
        members = with_record(members, path, plant)
    Path("old").mkdir()
    old = gramfold.load(save(members, "old/m.gramfold"))
    assert has_marker("old")
    assert not has_marker(export_in_every_format(old))
    assert gramfold.load("out/m.gramfold").neighbors("a0") == old.neighbors("a0")


@pytest.mark.parametrize(
    "change", [lambda index: index.add(["a1 b2"]), lambda index: index.remove("second.txt:1")]
)
def test_any_change_to_an_index_of_format_1_writes_its_model_anew(change):
    with zipfile.ZipFile(ROOT / "tests/frozen/release-c3553e5.zip") as archive:
        archive.extractall(members=[each for each in archive.namelist() if "lines.index" in each])
    members = members_of("lines.index/model.gramfold")
    for path in records_of(members):
        members = with_record(members, path, plant)
    save(members, "lines.index/model.gramfold")
    assert has_marker("lines.index")
    earlier_reader, hits = gramfold.Index("lines.index"), gramfold.Index("lines.index").search("a1")
    change(gramfold.Index("lines.index"))
    assert not has_marker("lines.index")
    assert earlier_reader.search("a1") == hits
    assert "model.gramfold" in json.loads(Path("lines.index/index.json").read_text())["checksums"]
    assert gramfold.Index("lines.index").search("a1")
