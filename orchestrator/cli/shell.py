from pathlib import Path

import click

from orchestrator.cli import options


@click.command("shell")
@click.argument("entry")
@click.argument("arguments", nargs=-1, metavar="[-- COMMAND...]")
@options.matrix
@options.reports
@click.option("--built", is_flag=True, help="Build, install and load first.")
@click.option("--gpu", is_flag=True, help="Build first, and hold the entry's devices while the shell is open.")
@click.option("--network", is_flag=True, help="Give the shell a network, for instance to install a debugger.")
def command(
    entry: str,
    arguments: tuple[str, ...],
    matrix_file: Path,
    reports: Path | None,
    built: bool,
    gpu: bool,
    network: bool,
) -> int:
    """Open a shell, or run a command, in an entry's environment after its setup. Nothing done there is kept."""
    from orchestrator.matrix.load import load_matrix
    from orchestrator.report.progress import PlainLines
    from orchestrator.workflows.recording import Session
    from orchestrator.workflows.shell import open_shell

    session = Session(observer=PlainLines(verbose=True))
    folder = options.reports_folder(matrix_file, reports)
    return open_shell(
        load_matrix(matrix_file), entry, list(arguments), session, reports=folder, built=built, gpu=gpu, network=network
    )
