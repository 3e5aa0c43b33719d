"""`samebuild devices`."""

from collections.abc import Sequence
from pathlib import Path

import click
from click.core import ParameterSource

from orchestrator.cli import options
from orchestrator.devices.survey import DeviceStatus, survey
from orchestrator.devices.vendor import Vendor, make_vendor, vendor_names
from orchestrator.errors import ExitCode

HEADINGS = ("VENDOR", "INDEX", "ID", "MODEL", "ARCH", "MEMORY", "USE", "STATE")


@click.command("devices")
@options.matrix
@options.cluster
@options.as_json
def command(matrix_file: Path, cluster: Path | None, as_json: bool) -> int:
    """Show this host's devices, why each is or is not idle, and who holds it.

    It needs no matrix. If there is one, its `vendors` are asked too.
    """
    vendors, folder = _vendors(matrix_file)
    if cluster:
        return _show_lab(cluster, vendors, folder, as_json=as_json)
    found = survey(vendors.values(), folder=folder)
    for vendor, failure in found.failures.items():
        click.echo(f"warning: {vendor}: {failure}", err=True)
    if as_json:
        options.print_json(found.devices)
    elif found.devices:
        print_table([HEADINGS, *map(table_row, found.devices)])
    else:
        names = ", ".join(name for name, vendor in vendors.items() if vendor.has_devices)
        click.echo(f"No devices found. Looked for: {names}.")
    return ExitCode.OK


def _show_lab(cluster: Path, vendors: dict[str, Vendor], folder: Path, *, as_json: bool) -> int:
    from orchestrator.cluster.extra import require_extra

    require_extra()
    from orchestrator.cluster.folder import open_folder
    from orchestrator.cluster.link import describe_hosts

    hosts, failures = describe_hosts(open_folder(cluster), vendors.values(), folder)
    unlisted = [f"{host.name}: {vendor}: {why}" for host in hosts for vendor, why in host.survey.failures.items()]
    for failure in (*failures, *unlisted):
        click.echo(f"warning: {failure}", err=True)
    devices = [(host.name, device) for host in hosts for device in host.survey.devices]
    if as_json:
        options.print_json([{"host": name, **vars(device)} for name, device in devices])
    elif devices:
        print_table([("HOST", *HEADINGS), *((name, *table_row(device)) for name, device in devices)])
    else:
        click.echo(f"No devices found on {', '.join(host.name for host in hosts)}.")
    return ExitCode.INCOMPLETE if failures else ExitCode.OK


def _vendors(matrix_file: Path) -> tuple[dict[str, Vendor], Path]:
    vendors = {name: make_vendor(name) for name in vendor_names()}
    is_default = click.get_current_context().get_parameter_source("matrix_file") is ParameterSource.DEFAULT
    if is_default and not matrix_file.exists():
        return vendors, Path.cwd()
    from orchestrator.matrix.load import load_matrix

    matrix = load_matrix(matrix_file)
    return {**vendors, **matrix.vendors}, matrix.folder


def table_row(device: DeviceStatus) -> tuple[str, ...]:
    if device.memory_used_mib is not None:
        memory = f"{device.memory_used_mib}/{device.memory_total_mib or '?'} MiB"
    else:
        memory = _percent(device.memory_used_percent)
    state = "; ".join(filter(None, ("idle" if device.idle else None, device.reason)))
    names = (device.id or "?", device.model or "?", device.arch or "?")
    return (device.vendor, str(device.index), *names, memory, _percent(device.utilization_percent), state)


def _percent(value: float | None) -> str:
    return "?" if value is None else f"{value:g}%"


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
