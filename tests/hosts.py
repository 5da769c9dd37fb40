"""Build on three test hosts, cut one off on the way, and hold the result to a local build.

python tests/hosts.py CORPUS [FLAGS OF `gramfold build`]

It needs Linux, root and iproute2. Every host is a new network namespace with a folder of its own. A
fourth has the scheduler, the client, and an S3 (moto) that holds corpus and store and answers 20 ms
late. None of them has a route to anything else. It prints the requests and bytes of each stage.
"""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict

import psutil
from distributed import Client
from helpers import COMMAND, assert_same_model, background
from servers import running_s3

import gramfold

HEAD = "192.0.2.1"  # of a range that is reserved for examples
SCHEDULER = f"tcp://{HEAD}:8786"
DELAY = 0.02
CUT_AFTER = "/words-0/"  # the first solve of refinement has begun to write
DASK = [sys.executable, "-m", "dask"]
NO_DASHBOARD = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


@contextlib.contextmanager
def namespace(role):
    name = f"gramfold-{os.getpid()}-{role}"
    ip(f"netns add {name}")
    try:
        ip(f"-n {name} link set lo up")
        yield name
    finally:
        ip(f"netns delete {name}")


@contextlib.contextmanager
def host(number):
    """A worker whose link to the head is `link{number}`."""
    address = f"192.0.2.{10 + number}"
    with namespace(number) as name, tempfile.TemporaryDirectory() as home:
        ip(f"link add name link{number} type veth peer name eth0 netns {name}")
        ip(f"link set link{number} master hub up")
        ip(f"-n {name} address add {address}/24 dev eth0")
        ip(f"-n {name} link set eth0 up")
        worker = [*DASK, "worker", SCHEDULER, "--host", address, "--nthreads", 1, "--no-nanny"]
        command = ["ip", "netns", "exec", name, *worker, "--memory-limit", "1GB", *NO_DASHBOARD]
        with background(command, cwd=home, env=os.environ | {"TMPDIR": home}):
            yield


class Traffic:
    """Sees each request to S3. A stage begins with the first look for its record."""

    def __init__(self):
        self.requests, self.received = defaultdict(list), Counter()
        self.stage, self.is_cut = "before", False

    def __call__(self, request):
        named = re.search(r"/stages/(\w+-[0-9a-f]{20})/", request.path)
        if named and named[1] not in self.requests:
            self.stage = named[1]
        self.requests[self.stage].append(request)
        links = psutil.net_io_counters(pernic=True)
        self.received[self.stage] = sum(links[f"link{number}"].bytes_sent for number in range(3))
        if CUT_AFTER in request.path and not self.is_cut:
            self.is_cut = True
            ip("link set link0 nomaster")  # its packets vanish, and no connection is closed
        time.sleep(DELAY)

    def show(self):
        print(f"{'stage':<12}requests   MB read  MB written  MB to the hosts, from all sides")
        before = 0
        for stage, requests in self.requests.items():
            read = sum(each.size for each in requests)
            written = sum(int(each.headers.get("Content-Length", 0)) for each in requests)
            sizes = (read, written, self.received[stage] - before)
            megabytes = "".join(f"{size / 1e6:11.1f}" for size in sizes)
            print(f"{stage.partition('-')[0]:<12}{len(requests):7}{megabytes}")
            before = self.received[stage]


def build(*arguments):
    subprocess.run([*COMMAND, "build", *arguments], check=True, stdout=subprocess.DEVNULL)


def on_the_head(corpus, *flags):
    ip("link add name hub type bridge")
    ip(f"address add {HEAD}/24 dev hub")
    ip("link set hub up")
    # Dask would take 30 seconds to give up a silent host.
    os.environ["DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP"] = "12s"
    os.environ["DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT"] = "10s"
    with contextlib.ExitStack() as running:
        s3 = running.enter_context(running_s3(HEAD))
        running.enter_context(background([*DASK, "scheduler", "--host", HEAD, *NO_DASHBOARD]))
        for number in range(3):
            running.enter_context(host(number))
        local = running.enter_context(tempfile.TemporaryDirectory())
        build(corpus, "-o", local, "--quiet", *flags)
        s3.fs.put_file(corpus, "bucket/text.txt")
        client = running.enter_context(Client(SCHEDULER, set_as_default=False, timeout=300))
        client.wait_for_workers(3, timeout=300)
        s3.fault = traffic = Traffic()
        build("s3://bucket/text.txt", "-o", "s3://bucket/s.zarr", "--scheduler", SCHEDULER, *flags)
        s3.reset()
        traffic.show()
        assert len(client.nthreads()) == 2, "no host was cut off"
        assert_same_model(gramfold.load("s3://bucket/s.zarr"), gramfold.load(local), 2e-3)
        print("The build equals the local one.")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--on-the-head"]:
        on_the_head(*sys.argv[2:])
    else:
        given = sys.argv[1:] or sys.exit(__doc__)
        with namespace("head") as head:
            again = [sys.executable, __file__, "--on-the-head", *given]
            sys.exit(subprocess.run(["ip", "netns", "exec", head, *again]).returncode)
