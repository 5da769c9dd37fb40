"""Object stores on 127.0.0.1: Azurite, and S3 (moto) behind a relay that can fail requests."""

import base64
import contextlib
import http.client
import http.server
import os
import shutil
import socket
import sys
import threading
from dataclasses import dataclass

import fsspec
import pytest
from helpers import background, free_port, is_listening, wait_until

SECRET = "not-a-real-secret-key"
CODES = {400: "ExpiredToken", 403: "AccessDenied", 501: "NotImplemented", 503: "ServiceUnavailable"}


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    size: int = 0  # of the answer
    fault: int | str | None = None


class _Relay(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, dict(self.headers))
        self.server.requests.append(request)
        request.fault = self.server.fault(request)
        if request.fault in CODES:
            code = CODES[request.fault]
            error = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
            return self.answer(request.fault, {"Content-Length": len(error)}, error)
        if request.fault == "ignore":  # how S3 answers a deletion of many keys that it refuses
            nothing = b"<DeleteResult/>"
            return self.answer(200, {"Content-Length": len(nothing)}, nothing)
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.moto)) as moto:
            request.headers.pop("Expect", None)
            moto.request(self.command, self.path, body, request.headers)
            response = moto.getresponse()
            content = response.read()
        request.size = len(content)
        if request.fault == "drop":  # the request took effect, and its answer is lost
            self.close_connection = True
            return self.connection.shutdown(socket.SHUT_RDWR)
        headers = {k: v for k, v in response.getheaders() if k.lower() != "connection"}
        return self.answer(response.status, headers, content)

    def answer(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *_):
        pass


class S3(http.server.ThreadingHTTPServer):
    """`fs` reaches moto directly; gramfold goes through the relay, which fills `requests`.

    `fault(request)` may return a status of `CODES`, "drop" to close the connection, or "ignore".
    """

    def __init__(self, moto, address):
        super().__init__((address, 0), _Relay)
        self.moto, self.url = moto, f"http://{address}:{self.server_port}"
        self.reset()

    def reset(self):
        self.requests, self.fault = [], lambda request: None

    @property
    def fs(self):
        return fsspec.filesystem(
            "s3", endpoint_url=f"http://127.0.0.1:{self.moto}", use_listings_cache=False
        )

    def handle_error(self, *_):
        """A client that hangs up is no error of the test."""


@contextlib.contextmanager
def running_s3(address="127.0.0.1"):
    """An S3 with the bucket "bucket", which this process and its children then use."""
    port = free_port()
    moto = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
    with pytest.MonkeyPatch.context() as patch, S3(port, address) as server:
        settings = {
            "AWS_ENDPOINT_URL": server.url,
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_MAX_ATTEMPTS": "1",  # so that botocore hides no failure from gramfold
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        fsspec.get_filesystem_class("s3").clear_instance_cache()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with background(moto), contextlib.ExitStack() as serving:
            serving.callback(server.shutdown)
            wait_until(lambda: is_listening(port))
            server.fs.mkdir("bucket")
            yield server


@contextlib.contextmanager
def running_azurite():
    """Azure's emulator with the container "box", which this process and its children then use."""
    pytest.importorskip("adlfs")
    if not (program := shutil.which("azurite-blob")):
        pytest.skip("needs Azure's emulator on the PATH: npm install azurite")
    port, key = free_port(), base64.b64encode(SECRET.encode()).decode()
    command = [program, "--blobHost", "127.0.0.1", "--blobPort", port, "--disableTelemetry"]
    command += ["--inMemoryPersistence", "--skipApiVersionCheck", "--silent"]
    connection = f"AccountName=test;AccountKey={key};BlobEndpoint=http://127.0.0.1:{port}/test"
    with (
        pytest.MonkeyPatch.context() as patch,
        background(command, env=os.environ | {"AZURITE_ACCOUNTS": f"test:{key}"}),
    ):
        patch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection)
        wait_until(lambda: is_listening(port))
        fs = fsspec.filesystem("az", connection_string=connection, use_listings_cache=False)
        fs.mkdir("box")
        yield fs
