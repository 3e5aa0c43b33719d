"""`samebuild cluster`."""

import shlex
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import click

from orchestrator.cli import options
from orchestrator.cluster.extra import require_extra
from orchestrator.cluster.folder import create_folder, open_folder
from orchestrator.errors import ExitCode

if TYPE_CHECKING:
    from orchestrator.cluster.fitness import WorkerStatus

_folder = click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
_HEADINGS = ("HOST", "CORES", "MEMORY", "STEPS", "ENGINES", "DEVICES")


def _say(text: str) -> None:
    click.echo(text, err=True)


@click.group("cluster")
def command() -> None:
    """Run a matrix across several hosts.

    Make a folder with `init` and copy it to each host. Start `scheduler` on one, and `worker` on all that should
    build or test. Then give the folder to `run`, `verify` or `devices` as --cluster.
    """
    require_extra()


@command.command()
@_folder
@click.option("--address", required=True, metavar="HOST:PORT", help="Where the other hosts will find the scheduler.")
def init(folder: Path, address: str) -> None:
    """Write a folder with the address and new certificates."""
    create_folder(folder, address)
    name = shlex.quote(str(folder))
    click.echo(
        f"Wrote {folder}. Whoever can read it can run anything on every worker. Copy it with `scp -rp`, then:\n"
        f"  samebuild cluster scheduler {name}    # on {address.rpartition(':')[0]}\n"
        f"  samebuild cluster worker {name}       # on each build server and each GPU host\n"
        f"  samebuild run all --cluster {name}"
    )


@command.command()
@_folder
@click.option("--listen", metavar="IP", help="Listen here.  [default: the host of the cluster's address]")
def scheduler(folder: Path, listen: str | None) -> None:
    """Run the scheduler, until it is stopped."""
    cluster = open_folder(folder)
    from orchestrator.cluster.scheduler import serve_scheduler

    serve_scheduler(cluster, listen=listen, say=_say)


@command.command()
@_folder
@click.option("--name", help="Its name in reports, unique in the cluster.  [default: the host's name]")
@options.jobs
@click.option(
    "--folder",
    "own_folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=".",
    help="What volumes and a vendor's `list` are relative to.  [default: the current folder]",
)
@click.option(
    "--listen", metavar="IP", help="Where the others reach it.  [default: the interface towards the scheduler]"
)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="Its port.  [default: any free one]"
)
def worker(folder: Path, name: str | None, jobs: int | None, own_folder: Path, listen: str | None, port: int) -> None:
    """Run steps for the cluster, until it is stopped."""
    cluster = open_folder(folder)
    from orchestrator.cluster.worker import WorkerOptions, serve_worker

    def joined(host: "WorkerStatus") -> None:
        facts = (f"{heading.lower()}: {value}" for heading, value in zip(_HEADINGS, _row(host), strict=True))
        _say(f"joined {cluster.settings.address}; {'; '.join(facts)}")

    chosen = WorkerOptions(name=name, folder=own_folder.resolve(), parallel=jobs, listen=listen, port=port)
    serve_worker(cluster, chosen, say=_say, joined=joined)


@command.command()
@_folder
@options.as_json
def status(folder: Path, as_json: bool) -> int:
    """List the workers, with their cores, engines and devices."""
    cluster = open_folder(folder)
    from orchestrator.cli.devices import print_table
    from orchestrator.cluster.link import describe_hosts

    hosts, failures = describe_hosts(cluster)
    for failure in failures:
        _say(f"warning: {failure}")
    if as_json:
        options.print_json(hosts)
    else:
        print_table([_HEADINGS, *map(_row, hosts)])
    return ExitCode.INCOMPLETE if failures else ExitCode.OK


def _row(host: "WorkerStatus") -> tuple[str, ...]:
    kinds = Counter(" ".join(filter(None, (device.vendor, device.arch))) for device in host.survey.devices)
    devices = ", ".join(f"{count} {kind}" for kind, count in kinds.items())
    memory = f"{host.memory_bytes / 2**30:.0f} GiB"
    return host.name, str(host.cores), memory, str(host.seats), ", ".join(host.engines) or "none", devices or "none"
