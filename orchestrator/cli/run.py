import re
from pathlib import Path

import click

from orchestrator.cli import options

_FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)


def _variables(_context: object, _option: object, pairs: tuple[str, ...]) -> dict[str, str]:
    for pair in pairs:
        if not re.match(r"[A-Za-z_][A-Za-z0-9_]*=", pair):
            raise click.BadParameter("write NAME=VALUE, with letters, digits and '_' in the name")
        if pair.startswith("MATRIX_"):
            raise click.BadParameter("samebuild sets the variables that start with MATRIX_")
    return dict(pair.partition("=")[::2] for pair in pairs)


def _reference(_context: object, _option: object, image: str | None) -> str | None:
    if image is not None and not re.fullmatch(r"\S+", image):
        raise click.BadParameter("give an image's reference, such as nvidia/cuda:12.8.1-devel-ubuntu24.04")
    return image


@click.command("run")
@options.selectors
@options.matrix
@options.reports
@options.jobs
@click.option("--strict", is_flag=True, help="An optional entry that cannot run here makes the run incomplete.")
@click.option("--build-only", is_flag=True, help="Build, install and load, but run no tests.")
@click.option("--no-cache", is_flag=True, help="Run setup and the build anew, without ccache.")
@click.option("--failed", is_flag=True, help="Only the entries that failed or did not finish in the last run.")
@click.option("--repeat", type=click.IntRange(1, 10_000), default=1, metavar="N", help="Run the tests N times.")
@click.option("--changed-since", metavar="REF", help="Skip entries whose inputs are known to be as in this commit.")
@click.option("--ref", metavar="REF", help="Build this commit instead of the work tree.")
@click.option("--against", metavar="REF_OR_RUN", help="Compare with a commit, which is built too, or a stored run.")
@click.option(
    "--require",
    type=click.Choice(["identical", "stamps-only", "same-kernels"]),
    help="With --against: exit 1 unless every entry's artifacts are at least this alike, or have the same kernels.",
)
@click.option("--suite", "suites", metavar="NAME", multiple=True, help="Run only this suite. May be repeated.")
@click.option(
    "--test-env",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_variables,
    help="Give the tests a variable, such as PYTEST_ADDOPTS. May be repeated.",
)
@click.option("--image", metavar="REF", callback=_reference, help="Use this image, or `host`, in every entry.")
@options.devices
@click.option("--export", "export_to", type=_FOLDER, metavar="DIR", help="Write the builds to a folder, for --from.")
@click.option("--from", "builds_from", type=_FOLDER, metavar="DIR", help="Test the builds of an export; build nothing.")
@options.cluster
@options.verbose
@options.as_json
def command(
    selectors: tuple[str, ...],
    matrix_file: Path,
    reports: Path | None,
    jobs: int | None,
    strict: bool,
    build_only: bool,
    no_cache: bool,
    failed: bool,
    repeat: int,
    changed_since: str | None,
    ref: str | None,
    against: str | None,
    require: str | None,
    suites: tuple[str, ...],
    test_env: dict[str, str],
    image: str | None,
    devices: tuple[str, ...],
    export_to: Path | None,
    builds_from: Path | None,
    cluster: Path | None,
    verbose: bool,
    as_json: bool,
) -> int | None:
    """Build, install, test and hash the selected entries.

    A selector is a name, glob, vendor, arch or tag, or `all`.
    """
    from orchestrator.artifacts.verdicts import Likeness
    from orchestrator.cli.outcome import print_run
    from orchestrator.cli.sessions import open_session
    from orchestrator.matrix.load import load_matrix
    from orchestrator.plan.options import Options
    from orchestrator.workflows.running import run_matrix

    stored = run_matrix(
        load_matrix(matrix_file),
        selectors,
        reports=reports,
        options=Options(
            strict=strict,
            build_only=build_only,
            read_cache=not no_cache,
            repeat=repeat,
            suites=suites,
            test_env=test_env,
            image=image,
            devices=devices,
            export_to=export_to,
            builds_from=builds_from,
        ),
        session=open_session(jobs=jobs, verbose=verbose, cluster=cluster),
        failed=failed,
        changed_since=changed_since,
        ref=ref,
        against=against,
        require=Likeness(require) if require else None,
        announce=lambda text: click.echo(text, err=True),
    )
    print_run(stored, as_json=as_json)
    return stored.run.exit_code
