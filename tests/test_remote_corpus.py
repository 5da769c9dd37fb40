"""A corpus behind HTTP or S3 is read whole, in exact ranges, and through passing failures."""

import gzip
import http.server
import random
import re
import threading
from collections import Counter

import pytest
from helpers import blocks_of, made_up_text
from servers import running_s3
from test_reading import RECIPE, as_parquet

import gramfold
from gramfold import GramfoldError
from gramfold._text.readers.files import find_files
from gramfold._text.readers.options import Notes, Reading
from gramfold._text.readers.records import read_range
from gramfold._text.source import Source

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
