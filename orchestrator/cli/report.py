"""`samebuild report`."""

from pathlib import Path

import click

from orchestrator.cli import options
from orchestrator.errors import ExitCode
from orchestrator.report.headline import headline
from orchestrator.results.runs import LATEST, find_run


@click.command("report")
@click.argument("name", default=LATEST, metavar="[RUN]")
@options.matrix
@options.reports
@options.as_json
def command(name: str, matrix_file: Path, reports: Path | None, as_json: bool) -> int:
    """Render a run's reports again, and the history.

    RUN is `latest`, an id, the start of one, or a run's folder. The exit code is 0 whatever the run's result was.
    """
    from orchestrator.report.own_files import PAGE_FILE, history_name
    from orchestrator.report.terminal import format_folder_notices
    from orchestrator.report.write import write_history, write_reports

    folder = options.reports_folder(matrix_file, reports)
    stored = find_run(folder, name)
    write_reports(stored)
    # A run that was copied elsewhere gets no history: its neighbours are not ours.
    among_runs = stored.folder.parent.resolve() == folder.resolve()
    if among_runs:
        write_history(folder)
        if notices := format_folder_notices(folder.absolute()):
            click.echo(notices, err=True)
    for entry in stored.run.entries:
        for path in stored.altered(entry.artifacts):
            click.echo(f"warning: {entry.name}: the stored copy of {path} was altered after it was built", err=True)
    if as_json:
        options.print_json(stored.run)
        return ExitCode.OK
    click.echo(headline(stored.run))
    click.echo(f"Report:  {stored.folder / PAGE_FILE}")
    if among_runs and (history := history_name(folder)):
        click.echo(f"History: {folder / history}")
    return ExitCode.OK
