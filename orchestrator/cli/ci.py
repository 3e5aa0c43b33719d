"""`samebuild ci`."""

import os
import shlex
from pathlib import Path
from typing import TypeVar

import click
from pydantic import TypeAdapter

from orchestrator.cli import run, under_github_actions
from orchestrator.cli.outcome import print_run
from orchestrator.errors import SamebuildError, UsageError
from orchestrator.matrix.load import load_matrix
from orchestrator.report.github import fitted_summary
from orchestrator.report.github_commands import send
from orchestrator.values import parse_duration, parse_size
from orchestrator.workflows.ci import comments, planning, reporting, watching, working
from orchestrator.workflows.ci.jobs import Service
from orchestrator.workflows.ci.rest import github_api, variable

_Value = TypeVar("_Value")
_matrix = click.option(
    "--matrix", envvar="SAMEBUILD_MATRIX", default="matrix.yaml", show_envvar=True, metavar="PATH", help="The matrix."
)


def _service() -> Service:
    if under_github_actions():
        return Service.GITHUB
    variable("GITLAB_CI")
    return Service.GITLAB


def _from_plan(kind: type[_Value], name: str) -> _Value:
    try:
        return TypeAdapter(kind).validate_json(variable(name))
    except ValueError:
        raise UsageError(f"{name} is not what `samebuild ci plan` wrote; install one samebuild in every job") from None


def _warn(text: str) -> None:
    if under_github_actions():
        send("warning", text)
    else:
        click.echo(f"warning: {text}", err=True)


def _tell_github(outputs: str) -> None:
    if under_github_actions():
        with Path(variable("GITHUB_OUTPUT")).open("a", encoding="utf-8") as file:
            file.write(outputs)


def _run(arguments: list[str]) -> int | None:
    line = shlex.join(["samebuild", "run", *arguments])
    click.echo(f"$ {line}", err=True)
    os.environ.pop("GITHUB_STEP_SUMMARY", None)  # the report writes one for all
    exit_code: int | None = run.command.main(arguments, standalone_mode=False, obj=line)
    return exit_code


@click.group("ci")
def command() -> None:
    """The commands of the GitHub and GitLab jobs that `init --ci` writes. They start at the top of the checkout."""


@command.command("plan")
@_matrix
@click.option(
    "--select", envvar="SAMEBUILD_SELECTOR", show_envvar=True, default="", metavar="WORDS", help="The selectors."
)
@click.option(
    "--target", envvar="SAMEBUILD_TARGET", show_envvar=True, metavar="REF", help="What a pull request is to join."
)
@click.option(
    "--shards",
    envvar="SAMEBUILD_SHARDS",
    show_envvar=True,
    type=click.IntRange(1),
    default=1,
    metavar="N",
    help="At most N jobs for each kind of runner.",
)
@click.option(
    "--upload-size",
    envvar="SAMEBUILD_UPLOAD_SIZE",
    show_envvar=True,
    type=parse_size,
    metavar="SIZE",
    help="The most that a job uploads for the report.",
)
def plan(matrix: str, select: str, target: str | None, shards: int, upload_size: int | None) -> None:
    """Divide the entries among jobs. With a target, only those that are affected since the merge base get one.

    On GitHub it sets the step's outputs, and on GitLab it prints the jobs of a child pipeline.
    """
    service = _service()
    if comments.in_pull_request(service) and not target:
        raise UsageError("the service named no commit that this pull request is to join, as when it has no changes")
    planned, tasks = planning.make_plan(
        load_matrix(matrix),
        select.split(),
        service,
        matrix_path=matrix,
        target=target,
        shards=shards,
        upload_bytes=upload_size,
        announce=lambda text: click.echo(text, err=True),
    )
    if service is Service.GITHUB:
        _tell_github(planning.github_outputs(planned, tasks))
    else:
        click.echo(planning.gitlab_pipeline(planned, tasks).encode())


@command.command("build")
def build() -> int | None:
    """Build the entries of $SAMEBUILD_TASK, and leave the builds in `samebuild-ci/builds` for the job that tests."""
    task = _from_plan(planning.Task, "SAMEBUILD_TASK")
    working.begin()
    try:
        return _run(working.run_arguments(task, "--build-only", "--export", str(working.builds_of(task))))
    finally:
        working.hand_over_builds(task)


@command.command("run")
def run_task() -> int | None:
    """Run the entries of $SAMEBUILD_TASK, from the builds of `ci build` if they have arrived."""
    task = _from_plan(planning.Task, "SAMEBUILD_TASK")
    working.begin()
    if (builds := working.builds_of(task)).is_dir():
        return _run(working.run_arguments(task, "--from", str(builds)))
    if task.job.builder is not None:
        _warn("no builds have arrived from the job before, so this runner builds the entries itself")
    return _run(working.run_arguments(task))


@command.command("pack")
def pack() -> None:
    """Leave the results of `ci run` in `samebuild-ci/results`, and what later runs can use in `samebuild-ci/runs`."""
    done = working.hand_over_results(_from_plan(planning.Task, "SAMEBUILD_TASK"), keep_whole=under_github_actions())
    if done.left_out:
        _warn(f"files that were cut or left out to fit the upload: {len(done.left_out):,}, as {done.left_out[-1]} was")
    _tell_github("keep=true\n" * done.keeps_more)


@command.command("watch")
@click.option(
    "--patience",
    envvar="SAMEBUILD_PATIENCE",
    show_envvar=True,
    type=parse_duration,
    default="30m",
    show_default=True,
    metavar="TIME",
    help="How long a job may wait for a runner that shows no sign of life.",
)
def watch(patience: float) -> None:
    """On GitHub, cancel the jobs that no runner takes, once all others have ended, so that the report can start."""
    job_count = _from_plan(planning.CiPlan, "SAMEBUILD_PLAN").job_count
    watching.watch(github_api(), variable("GITHUB_RUN_ID"), job_count=job_count, patience_seconds=patience, warn=_warn)


@command.command("report")
@_matrix
@click.pass_obj
def report(line: str, matrix: str) -> int | None:
    """Merge the jobs' results, gather the pages in `samebuild-report`, and update a pull request's comment.

    The exit code is that of the whole, whether or not the comment could be written.
    """
    try:
        if not os.environ.get("SAMEBUILD_PLAN"):
            load_matrix(matrix)
            raise SamebuildError("the job that plans did not finish, so nothing ran")
        planned = _from_plan(planning.CiPlan, "SAMEBUILD_PLAN")
        stored = reporting.merge_results(planned, command=line, warn=_warn)
    except SamebuildError:
        _comment("**✕ The check of the newest commit could not be made.** The job's log says why.\n", matrix)
        raise
    reporting.gather_pages(stored, with_history=not planned.base, max_bytes=planned.upload_bytes)
    _tell_github("merged=true\n")
    print_run(stored, as_json=False)
    _comment(fitted_summary(stored, comments.ROOM_BYTES).decode(), matrix)
    return stored.run.exit_code


def _comment(text: str, matrix: str) -> None:
    if comments.in_pull_request(service := _service()):
        try:
            click.echo(comments.keep_comment(service, text, matrix=matrix))
        except SamebuildError as error:
            _warn(f"the comment was not written: {error}")
