from pathlib import Path

import click

from orchestrator.artifacts.verdicts import Likeness
from orchestrator.cli import answers, options
from orchestrator.cli.sessions import open_session
from orchestrator.matrix.load import load_matrix
from orchestrator.report.comparison_text import printable
from orchestrator.workflows.variations import FIXES
from orchestrator.workflows.verifying import verify


@click.command("verify")
@options.selectors
@options.matrix
@options.reports
@options.jobs
@click.option("--vary", is_flag=True, help=f"Change {', '.join(FIXES)} too, and find which of them is at fault.")
@click.option("--keep", multiple=True, type=click.Choice(list(FIXES)), help="With --vary: not this one. Repeatable.")
@answers.allow
@click.option("--strict", is_flag=True, help="An optional entry that cannot be built here makes the answer incomplete.")
@options.cluster
@options.verbose
@options.as_json
def command(
    selectors: tuple[str, ...],
    matrix_file: Path,
    reports: Path | None,
    jobs: int | None,
    vary: bool,
    keep: tuple[str, ...],
    allowed: Likeness,
    strict: bool,
    cluster: Path | None,
    verbose: bool,
    as_json: bool,
) -> int:
    """Build the selected entries twice without caches, and compare. No test runs and no device is leased."""
    if keep and not vary:
        raise click.UsageError("--keep needs --vary")
    answer = verify(
        load_matrix(matrix_file),
        selectors,
        reports=options.reports_folder(matrix_file, reports),
        session=open_session(jobs=jobs, verbose=verbose, cluster=cluster),
        vary=FIXES.keys() - keep if vary else (),
        allowed=allowed,
        strict=strict,
        announce=lambda text: click.echo(printable(text), err=True),
    )
    click.echo(err=True)
    return answers.print_answer(answer, allowed=allowed, as_json=as_json)
