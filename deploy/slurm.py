"""Run one gramfold command on workers that Slurm starts, and cancel them when it ends.

python deploy/slurm.py --jobs 8 --interface ib0 -- build corpus/ -o words.zarr --recipe words
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import dask

POLL_SECONDS = 5
MOST_FAILURES = 2  # for each job; after that, the cause is unlikely to be one bad node


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--jobs", type=int, default=2, help="Slurm jobs (default 2)")
    add("--cores", type=int, default=4, help="workers in each job (default 4)")
    add("--memory", default="8GB", help="for each job (default 8GB)")
    add("--walltime", default="02:00:00")
    add("--partition")
    add("--account")
    add("--logs", default="slurm-logs", help="a folder for the jobs' output")
    network = parser.add_mutually_exclusive_group(required=True)
    network.add_argument("--interface", help="the cluster's internal network, such as ib0")
    network.add_argument("--host", help="or this node's address on that network")
    add("command", nargs="+", help="gramfold's arguments, after --")
    return parser.parse_args()


def main() -> int:
    options = parse()
    try:
        from dask_jobqueue import SLURMCluster
    except ImportError:
        sys.exit("this needs the 'slurm' extra: run pip install \".[slurm]\" in gramfold's folder")
    for number in (signal.SIGTERM, signal.SIGHUP):  # so that the jobs are cancelled
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    # Otherwise Dask forgets a lost job of one worker, and then submits it again unseen.
    dask.config.set({"distributed.deploy.lost-worker-timeout": "52 weeks"})
    scheduler = {"dashboard_address": "127.0.0.1:0"}
    worker = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    if options.host:
        scheduler["host"] = options.host
        worker += ["--host", options.host] if options.host.startswith("127.") else []
    # Other users share a cluster's network, so every connection needs a throwaway certificate.
    with (
        tempfile.TemporaryDirectory(prefix=".gramfold-tls-", dir=Path.cwd()) as secrets,
        SLURMCluster(
            cores=options.cores,
            processes=options.cores,
            memory=options.memory,
            walltime=options.walltime,
            queue=options.partition,
            account=options.account,
            interface=options.interface,
            log_directory=options.logs,
            job_name="gramfold",
            scheduler_options=scheduler,
            worker_extra_args=worker,
            security=True,
            shared_temp_directory=secrets,
        ) as cluster,
    ):
        cluster.scale(jobs=options.jobs)
        print(f"dashboard: {cluster.dashboard_link}", file=sys.stderr)
        command = [sys.executable, "-m", "gramfold", *options.command]
        environment = {**os.environ, **client_tls(cluster.security, Path(secrets))}
        # A job may wait in the queue for long, and `keep_jobs_running` notices those that fail.
        environment.setdefault("DASK_GRAMFOLD__WORKER_TIMEOUT", "52 weeks")
        command += ["--scheduler", cluster.scheduler_address]
        # In a session of its own it gets one signal, from here; a second would cut its clean-up.
        with subprocess.Popen(command, env=environment, start_new_session=True) as process:
            try:
                return keep_jobs_running(cluster, process, options)
            finally:
                process.terminate()


def keep_jobs_running(cluster, process: subprocess.Popen, options: argparse.Namespace) -> int:
    """Replace each job that ends, as at its walltime, and return the command's exit status."""
    failures, workers_seen = 0, set()
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(POLL_SECONDS)
        workers_seen.update(
            worker["name"] for worker in list(cluster.scheduler_info["workers"].values())
        )
        if not (ended := ended_jobs(cluster)):
            continue
        # A job's only worker has the job's name; several have it with a number added.
        has_worked = any({name, f"{name}-0"} & workers_seen for name in ended)
        failures = 0 if has_worked else failures + len(ended)
        if failures >= MOST_FAILURES * options.jobs:
            sys.exit(
                f"error: {failures} jobs in a row ended before a worker of theirs connected; see "
                f"{options.logs}. Finished work is kept: repeat the command to go on"
            )
        print(f"{len(ended)} job(s) ended; submitting as many again", file=sys.stderr)
        cluster.sync(cluster.scale_down, ended)
        cluster.scale(jobs=options.jobs)


def ended_jobs(cluster) -> list[str]:
    """The names of the submitted jobs that Slurm no longer lists."""
    jobs = dict(cluster.workers)
    listing = ["squeue", "--me", "--noheader", "--name=gramfold", "--format=%i"]
    queue = subprocess.run(listing, capture_output=True, text=True, check=False)
    if queue.returncode:  # a busy controller is no sign that the jobs have ended
        return []
    return [name for name, job in jobs.items() if job.job_id not in queue.stdout.split()]


def client_tls(security, folder: Path) -> dict[str, str]:
    """Dask's own TLS settings, as the environment of the command."""
    contents = {
        "CA_FILE": security.tls_ca_file,
        "CLIENT__CERT": security.tls_client_cert,
        "CLIENT__KEY": security.tls_client_key,
    }
    for name, content in contents.items():
        (folder / name).write_text(content)
    return {f"DASK_DISTRIBUTED__COMM__TLS__{name}": str(folder / name) for name in contents}


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
