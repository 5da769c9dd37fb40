"""Run one gramfold command on workers that Slurm starts, and cancel them when it ends.

python deploy/slurm.py --jobs 8 --interface ib0 -- build corpus/ -o words.zarr --recipe words
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path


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
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the jobs are cancelled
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
        return subprocess.call(
            [*command, "--scheduler", cluster.scheduler_address], env=environment
        )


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
    sys.exit(main())
