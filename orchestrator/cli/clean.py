"""`samebuild clean`."""

from pathlib import Path

import click

from orchestrator.cli import options
from orchestrator.report.columns import table
from orchestrator.report.comparison_text import printable
from orchestrator.report.wording import size
from orchestrator.values import parse_duration, parse_size
from orchestrator.workflows.cleaning import PARTS, clean
from orchestrator.workflows.cleaning_rules import Retention


def _age(text: str) -> float:
    """A bare number would be seconds, where `--older-than 30` surely means days."""
    if (seconds := parse_duration(text)) and not text.strip()[-1].isalpha():
        raise ValueError(f"{text!r} needs a unit, as in {text}d or {text}h")
    return seconds


def _size(text: str) -> int:
    if (size_bytes := parse_size(text)) and not text.strip()[-1].isalpha():
        raise ValueError(f"{text!r} needs a unit, as in {text}GiB")
    return size_bytes


@click.command("clean")
@click.option(
    "--older-than",
    type=_age,
    default="60d",
    show_default=True,
    metavar="AGE",
    help="Remove what was last used earlier.",
)
@click.option("--max-size", type=_size, metavar="SIZE", help="Hold runs, each cache and images to this size each.")
@click.option(
    "--keep", type=click.IntRange(1), default=10, show_default=True, metavar="N", help="The newest runs, which stay."
)
@click.option("--only", type=click.Choice(PARTS), multiple=True, help="Leave the rest alone; may be repeated.")
@click.option("-n", "--dry-run", is_flag=True, help="Say what would be removed, and remove nothing.")
@options.matrix
@options.reports
@options.as_json
def command(
    older_than: float,
    max_size: int | None,
    keep: int,
    only: tuple[str, ...],
    dry_run: bool,
    matrix_file: Path,
    reports: Path | None,
    as_json: bool,
) -> None:
    """Prune old runs, artifacts, caches and the images that samebuild made.

    What a running run uses stays, and so do pulled images and whatever belongs to another user or cache folder.
    """
    limits = Retention(max_age_seconds=older_than, max_bytes=max_size, keep_runs=keep)
    done = clean(options.reports_folder(matrix_file, reports), limits, parts=only or PARTS, dry_run=dry_run)
    total_bytes = sum(each.size_bytes for each in done.removed)
    if as_json:
        options.print_json({"dry_run": dry_run, "size_bytes": total_bytes, "removed": done.removed, "left": done.left})
        return
    if rows := [[each.kind, printable(each.name), size(each.size_bytes), each.reason] for each in done.removed]:
        click.echo(table(["kind", "name", "size", "why"], rows) + "\n")
    for each in done.left:
        click.echo(printable(f"Left {each.name}: {each.reason}"))
    click.echo(f"{'Would remove' if dry_run else 'Removed'} {size(total_bytes)}." if rows else "Nothing to remove.")
