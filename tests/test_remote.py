"""Stores and outputs behind URLs: failing requests, their cost, and other file systems."""

import os
import random
import shutil
from pathlib import Path

import fsspec
import numpy as np
import pytest
from fsspec.implementations.arrow import ArrowFSWrapper
from fsspec.implementations.memory import MemoryFileSystem
from helpers import SMALL, assert_same_model, blocks_of, call
from pyarrow.fs import LocalFileSystem
from servers import running_azurite, running_s3

import gramfold
from gramfold import GramfoldError
from gramfold._base.errors import AccessError, TransportError
from gramfold._engine import claim
from gramfold._engine.arrays import StoredArray
from gramfold._engine.folder import Folder


@pytest.fixture(scope="module")
def server():
    with running_s3() as server:
        yield server


@pytest.fixture
def s3(server, monkeypatch):
    monkeypatch.setattr("gramfold._engine.urls.PAUSES", (0,) * 6, raising=False)
    server.reset()
    yield server
    server.reset()


@pytest.fixture(scope="module")
def small(corpus, tmp_path_factory):
    path = tmp_path_factory.mktemp("small") / "s.zarr"
    return path, gramfold.build(corpus, path, SMALL["ppmi"])


@pytest.fixture(scope="module")
def uploaded(server, small):
    server.fs.put(str(small[0]), "bucket/small.zarr", recursive=True)
    return "s3://bucket/small.zarr"


def test_a_build_outlasts_one_failing_request_in_twenty(s3, corpus, store):
    s3.fs.put_file(str(corpus), "bucket/flaky.txt")
    chance = random.Random(0)
    s3.fault = lambda _: chance.choice([503, 503, "drop"]) if chance.random() < 0.05 else None
    model = gramfold.build("s3://bucket/flaky.txt", "s3://bucket/flaky.zarr", SMALL["one"])
    failed = {(request.method, request.fault) for request in s3.requests}
    assert {("GET", 503), ("PUT", 503), ("GET", "drop")} <= failed
    assert_same_model(model, gramfold.load(store, "one"))


@pytest.mark.parametrize(("status", "words"), [(503, "HTTP 503"), (400, "ExpiredToken")])
def test_a_lasting_failure_is_reported_as_what_it_is(s3, uploaded, status, words):
    s3.fault = lambda request: status if "/c/" in request.path else None
    for arguments in (["neighbors", uploaded, "a0"], ["info", uploaded, "--verify"]):
        result = call(*arguments)
        assert (result.returncode, words in result.stderr) == (1, True)
        assert "damaged" not in result.stdout + result.stderr


def test_an_outage_keeps_the_finished_blocks(s3, corpus, small):
    def marks():
        return [each for each in s3.requests if each.method == "PUT" and "-done/" in each.path]

    s3.fault = lambda _: 503 if len(marks()) > 2 else None
    with blocks_of("20kB"), pytest.raises(GramfoldError, match="HTTP 503") as failure:
        gramfold.build(corpus, "s3://bucket/outage.zarr", SMALL["ppmi"])
    assert not isinstance(failure.value, ValueError)
    finished = {each.path for each in marks() if not each.fault}
    assert len(finished) >= 2
    assert all(s3.fs.exists(path) for path in finished)
    s3.reset()
    assert_same_model(gramfold.build(corpus, "s3://bucket/outage.zarr", SMALL["ppmi"]), small[1])
    assert not finished & {each.path for each in marks()}


@pytest.mark.parametrize("failure", ["damage", KeyboardInterrupt])
def test_a_failed_export_leaves_the_old_object(s3, small, failure, monkeypatch):
    shutil.copytree(small[0], "s.zarr")
    assert call("export", "s.zarr", "-o", "s3://bucket/v.txt").returncode == 0
    old = s3.fs.cat_file("bucket/v.txt")
    chunk = Path("s.zarr", small[1].info()["layers"][0]["vectors"], "matrix/c/0/0")
    if failure == "damage":
        chunk.unlink()
    else:
        reading = StoredArray.read_chunk

        def interrupt(array, number):
            if Path(array.folder.url, array.chunk_key(number)) == chunk.absolute():
                raise failure
            return reading(array, number)

        monkeypatch.setattr(StoredArray, "read_chunk", interrupt)
    assert call("export", "s.zarr", "-o", "s3://bucket/v.txt").returncode in (1, 130)
    assert s3.fs.cat_file("bucket/v.txt") == old


def test_an_output_replaces_no_remote_input_or_store(s3, uploaded):
    s3.fs.pipe("bucket/new.txt", b"a0 b0")
    s3.fs.pipe("bucket/input", b"a0 b0")
    assert call("embed", uploaded, "s3://bucket/input", "-o", "s3a://bucket/input").returncode == 2
    inside = call("export", uploaded, "-o", "s3a://bucket/small.zarr/zarr.json", "--format=npz")
    assert (inside.returncode, "lies in the store" in inside.stderr) == (2, True)
    assert call("export", uploaded, "-o", "s3://bucket/new.txt").returncode == 0
    assert s3.fs.cat_file("bucket/input") == b"a0 b0"


def test_a_chunk_or_a_range_costs_one_request(s3):
    folder, values = Folder.at("s3://bucket/cost"), np.arange(4000.0)
    array = StoredArray(folder, "stage", values.shape, 1000, "float64")
    array.write(0, values)
    assert [request.method for request in s3.requests] == ["PUT"] * 4
    s3.reset()
    np.testing.assert_array_equal(array[1500:2500], values[1500:2500])
    assert folder.read_range("c/0", 8, 24) == values[1:3].tobytes()
    assert [(each.method, each.size) for each in s3.requests] == [("GET", 8004)] * 2 + [("GET", 16)]
    assert (folder.read_range("c/0", 9000, 9010), folder.read_range("none", 0, 1)) == (b"", None)


def test_a_finished_build_needs_no_right_to_write(s3, uploaded, corpus):
    s3.fault = lambda request: None if request.method in ("GET", "HEAD") else 403
    assert gramfold.build(corpus, uploaded, SMALL["ppmi"]).name == "ppmi"
    with pytest.raises(GramfoldError, match=r"refused.*AccessDenied"):
        gramfold.build(corpus, uploaded, SMALL["one"])


@pytest.mark.parametrize("fault", ["drop", 501])
def test_a_claim_whose_answer_is_lost_or_that_cannot_be_conditional(s3, fault):
    def fail_the_first_claim(request):
        claims = [each for each in s3.requests if "If-None-Match" in each.headers]
        return fault if claims == [request] else None

    s3.fault, root = fail_the_first_claim, Folder.at("s3://bucket/claimed")
    with claim.Claim(root) as held:
        held.confirm()
        with pytest.raises(GramfoldError, match="in use"), claim.Claim(root):
            pass
    assert fault in [request.fault for request in s3.requests]


def deny_deleting(request):
    return {"POST": "ignore", "DELETE": 403}.get(request.method)


def test_a_denied_removal_is_not_taken_for_done(s3, small, corpus):
    url = "s3://bucket/denied.zarr"
    s3.fs.put(str(small[0]), url, recursive=True)
    chunk = f"{url}/{small[1].info()['layers'][0]['vectors']}/matrix/c/0/0"
    s3.fs.pipe({chunk: b"damaged", f"{url}/stages/svd-{'0' * 20}/c/0": b"unused"})
    s3.fault = deny_deleting
    pruned = call("prune", url)
    assert (pruned.returncode, pruned.stdout, "refused" in pruned.stderr) == (1, "", True)
    with pytest.raises(GramfoldError, match="refused"):
        gramfold.build(corpus, url, SMALL["ppmi"])
    assert call("export", small[0], "-o", "s3://bucket/needs-no-deleting.txt").returncode == 0


def test_a_server_that_only_pretends_to_remove_is_found_out(s3):
    s3.fs.pipe({"bucket/kept/a": b"a", "bucket/kept/b": b"b"})
    s3.fault = lambda request: "ignore" if request.method in ("POST", "DELETE") else None
    with pytest.raises(GramfoldError, match="did not remove 2 file"):
        Folder.at("s3://bucket/kept").remove()


@pytest.mark.parametrize("name", ["run[1]", "run*", "run?"])
@pytest.mark.parametrize("server_url", ["s3://bucket", "memory://literal"])
def test_a_name_is_never_a_pattern(s3, server_url, name):
    root = Folder.at(server_url) / str(ord(name[3]))
    for folder in ("run1", name):
        for file in ("a/one", "a/two", "old/three"):
            (root / folder).write_json(file, folder)
    (root / name / "old").remove()
    (root / name / "a").move_to(root / name / "b")
    assert {file: root.read_json(file) for file in root.files()} == {
        **dict.fromkeys(["run1/a/one", "run1/a/two", "run1/old/three"], "run1"),
        **dict.fromkeys([f"{name}/b/one", f"{name}/b/two"], name),
    }
    assert (root / name).names() == ["b"]


@pytest.mark.parametrize("name", ["marked", "marked[1]"])
def test_the_markers_that_consoles_make_for_folders_are_removed_too(s3, name):
    for key in (f"{name}/", f"{name}/inner/", f"{name}/inner/file"):
        s3.fs.call_s3("put_object", Bucket="bucket", Key=key, Body=b"")
    Folder.at(f"s3://bucket/{name}").remove()
    assert s3.fs.call_s3("list_objects_v2", Bucket="bucket", Prefix=f"{name}/")["KeyCount"] == 0


@pytest.mark.parametrize("place", ["s3://bucket/outputs[1]", "memory://outputs[1]"])
def test_remote_outputs_appear_whole_and_leave_nothing_else(s3, small, place):
    Path("new.txt").write_text("a0 b0")
    for _ in range(2):
        gramfold.export(small[1], f"{place}/v.txt")
        gramfold.export(small[1], f"{place}/shown", "projector")
    assert call("embed", small[0], "new.txt", "-o", f"{place}/rows.zarr").returncode == 0
    folder = Folder.at(place)
    assert folder.names() == ["rows.zarr", "shown", "v.txt"]
    assert not [name for name in folder.files() if "/." in name]
    gramfold.export(small[1], "shown", "projector")
    assert folder.read("shown/vectors.tsv") == Path("shown/vectors.tsv").read_bytes()


class HttpError(Exception):
    """As gcsfs raises it: with `code`, but without `status` or `errno`."""

    __module__ = "gcsfs.retry"

    def __init__(self, code, message):
        super().__init__(f"{message}, {code}")
        self.code, self.message = code, message


class HttpResponseError(Exception):
    """As Azure's library raises it."""

    __module__ = "azure.core.exceptions"

    def __init__(self, status_code):
        self.status_code, self.message = status_code, "Azure says no"


def blob_not_found():
    error = FileNotFoundError("b/o")
    error.__cause__ = HttpResponseError(404)
    return error


@pytest.mark.parametrize(
    ("answer", "outcome", "requests"),
    [
        (HttpError(401, "Anonymous caller does not have access"), AccessError, 1),
        (ValueError("Bad Request: b/o\nRequest had invalid credentials"), AccessError, 1),
        (OSError("Forbidden: b/o\nno storage.objects.get access"), AccessError, 1),
        (HttpError(416, "The requested range cannot be satisfied"), b"", 1),
        (HttpError("503", "Backend Error"), TransportError, 7),
        (blob_not_found(), None, 1),
        (HttpResponseError(416), b"", 1),
        (HttpResponseError(403), AccessError, 1),
        (HttpResponseError(503), TransportError, 7),
    ],
)
def test_googles_and_azures_answers_are_not_network_trouble(monkeypatch, answer, outcome, requests):
    asked = []

    class MockStorage(fsspec.AbstractFileSystem):
        def cat_file(self, path, **_):
            asked.append(path)
            raise answer

    fsspec.register_implementation("mockgs", MockStorage, clobber=True)
    monkeypatch.setattr("gramfold._engine.urls.PAUSES", (0,) * 6)
    if outcome:
        with pytest.raises(outcome):
            Folder.at("mockgs://b").read_range("o", 50, 60)
    else:
        assert Folder.at("mockgs://b").read_range("o", 50, 60) == outcome
    assert len(asked) == requests


def test_a_models_whole_life_on_azure(corpus, small):
    store = "az://box/s.zarr"
    with running_azurite() as azure:
        azure.pipe({"box/in/a.txt": corpus.read_bytes(), "box/in/empty.txt": b""})
        model = gramfold.build("az://box/in", store, SMALL["ppmi"])
        assert_same_model(model, small[1])
        gramfold.export(model, "az://box/out/m.gramfold")
        gramfold.export(model, "az://box/out/shown", "projector")
        assert gramfold.load("az://box/out/m.gramfold").keys == model.keys
        assert call("export", store, "-o", "az://box/in/a.txt").returncode == 2
        azure.rm_file(max(name for name in azure.find(store) if "/matrix/c/" in name))
        assert call("info", store, "--verify").returncode == 1
        assert_same_model(gramfold.build("az://box/in", store, SMALL["ppmi"]), small[1])
        gramfold.build("az://box/in", store, SMALL["ppmi"], dim=4, overwrite=True)
        assert "freed" in call("prune", store).stdout
        assert call("info", store, "--verify").returncode == 0
        assert not [name for name in azure.find("box") if "/scratch/" in name or "/." in name]


def test_a_file_is_removed_where_find_gives_only_its_name():
    class LikeAdlfs(MemoryFileSystem):
        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("mockaz:/"))

        def find(self, path, **options):
            return [path] if self.isfile(path) else super().find(path, **options)

    fsspec.register_implementation("mockaz", LikeAdlfs, clobber=True)
    folder = Folder.at("mockaz://box")
    folder.write_json("claim", {})
    (folder / "claim").remove()
    assert folder.read("claim") is None


class ArrowFiles(ArrowFSWrapper):
    """Local files as HDFS is reached: through Arrow, which cannot create a file exclusively."""

    protocol = "arrowfiles"

    def __init__(self):
        super().__init__(LocalFileSystem())


def test_a_file_system_without_exclusive_creation(corpus, small, tmp_path):
    fsspec.register_implementation("arrowfiles", ArrowFiles, clobber=True)
    place = f"arrowfiles://{tmp_path.as_posix()}"
    model = gramfold.build(corpus, f"{place}/s.zarr", SMALL["ppmi"])
    assert_same_model(model, small[1])
    gramfold.export(model, f"{place}/v.txt")
    gramfold.export(model, f"{place}/shown", "projector")
    assert (sorted(os.listdir()), len(os.listdir("shown"))) == (["s.zarr", "shown", "v.txt"], 3)
    assert call("info", "s.zarr", "--verify").returncode == 0


@pytest.mark.parametrize("inside", ["", "s.zarr"])
def test_a_zipped_store_is_read_and_not_written(small, corpus, inside):
    shutil.make_archive("s", "zip", small[0].parent if inside else small[0], inside or None)
    url = f"zip://{inside}::s.zip"
    assert_same_model(gramfold.load(url), small[1])
    assert call("info", url, "--verify").returncode == 0
    assert gramfold.build(corpus, url, SMALL["ppmi"]).name == "ppmi"
    with pytest.raises(GramfoldError, match="can only be read"):
        gramfold.build(corpus, url, SMALL["one"])


def test_a_remote_zip_that_is_shorter_than_its_end_record():
    fsspec.filesystem("memory").pipe("/short.zip", b"PK\x03\x04")
    with pytest.raises(GramfoldError, match="truncated"):
        gramfold.build("memory://short.zip", "s.zarr")


@pytest.mark.parametrize("place", ["here", "memory://ranges"])
def test_reading_a_range(place):
    folder = Folder.at(place)
    with folder.writing("digits") as stream:
        stream.write(b"0123456789")
    for start, stop in [(0, 3), (4, 4), (8, 20), (15, 20)]:
        assert folder.read_range("digits", start, stop) == b"0123456789"[start:stop]
        assert folder.read_range("absent", start, stop) is None
