from pathlib import Path

import click

from orchestrator.errors import ExitCode
from orchestrator.workflows.starter.build_systems import propose
from orchestrator.workflows.starter.files import starter_files, write_new
from orchestrator.workflows.starter.services import service_files


@click.command("init")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path), default=".")
@click.option(
    "--ci",
    "services",
    type=click.Choice(["github", "gitlab", "systemd"]),
    multiple=True,
    help="Also write a nightly run for this service, and on GitHub or GitLab a pull-request check; may be repeated.",
)
def command(folder: Path, services: tuple[str, ...]) -> int:
    """Write a matrix.yaml and a noxfile.py for the CMake, Python, Meson or Make project in FOLDER.

    A file that exists already is left as it is.
    """
    jobs = [service_files(folder, service) for service in dict.fromkeys(services)]
    if not (jobs and (folder / "matrix.yaml").exists()):
        _start_project(folder)
    for job in jobs:
        if _write(job.folder, job.files):
            click.echo(f"\n{job.advice}")
    return ExitCode.OK


def _write(folder: Path, files: dict[str, str]) -> list[str]:
    written = write_new(folder, files)
    for name in files:
        click.echo(f"wrote {folder / name}" if name in written else f"kept  {folder / name}, which exists already")
    return written


def _start_project(folder: Path) -> None:
    proposal = propose(folder)
    files = starter_files(folder, proposal)
    if "matrix.yaml" not in _write(folder, files):
        return

    if "reports/.gitignore" not in files:
        click.echo(
            f"\n{folder / 'reports'} exists already. Runs are kept there, unless --reports names another folder."
        )
    where = "" if folder == Path() else f" in {folder}"
    if proposal.kind:
        tests = "with tests" if proposal.test else "with no tests"
        click.echo(f"\nFound a {proposal.kind} project {tests}. Next{where}: samebuild run")
    else:
        click.echo(f"\nFound no CMake, Python, Meson or Make project{where}. Fill in `build`, then: samebuild run")
