"""Options that several commands share."""

from pathlib import Path

import click

selectors = click.argument("selectors", nargs=-1, metavar="[SELECTOR]...")
matrix = click.option(
    "--matrix",
    "matrix_file",
    type=click.Path(path_type=Path),
    default="matrix.yaml",
    show_default=True,
    help="The matrix file.",
)
reports = click.option(
    "--reports",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where runs are kept.  [default: reports, beside the matrix]",
)
jobs = click.option(
    "-j", "--jobs", type=click.IntRange(1), metavar="N", help="Entries at once.  [default: as cores and memory allow]"
)
devices = click.option(
    "--device",
    "devices",
    metavar="ID",
    multiple=True,
    callback=lambda _context, _option, values: tuple(name for value in values for name in value.split(",")),
    help="Lease only this card, by its index, id, UUID or PCI address. May be repeated.",
)
cluster = click.option(
    "--cluster",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Use the hosts of the cluster whose folder this is, instead of this one.",
)
verbose = click.option("-v", "--verbose", is_flag=True, help="Print every phase's output as it comes.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else, on standard output.")


def reports_folder(matrix_file: Path, reports: Path | None) -> Path:
    return (reports or matrix_file.parent / "reports").absolute()


def print_json(value: object) -> None:
    """Print plain values, dataclasses or models."""
    from pydantic_core import to_json

    click.echo(to_json(value, indent=2))
