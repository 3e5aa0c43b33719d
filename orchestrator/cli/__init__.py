"""The command line. Each command is the `command` of one module here, imported only when it is used."""

import atexit
import errno
import gc
import importlib
import os
import shlex
import sys
from collections.abc import Sequence

import click

from orchestrator import __version__
from orchestrator.errors import ExitCode, SamebuildError
from orchestrator.workflows.interrupts import on_interrupt, raise_interrupt

COMMANDS = {
    "init": "Write a matrix.yaml and a noxfile.py for this project.",
    "plan": "Show what would run.",
    "run": "Build, install, test and hash the selected entries.",
    "shell": "Open a shell in an entry's environment.",
    "compare": "Say whether two files, folders, runs or entries are the same, and if not, why.",
    "verify": "Build twice without caches and compare.",
    "bisect": "Find the first commit or image at which an artifact or a test changed.",
    "inspect": "List an artifact's libraries, exports, archs and kernels.",
    "report": "Render a run's reports again.",
    "merge": "Join the runs of several hosts into one.",
    "ci": "Do the work of the jobs that `init --ci` writes.",
    "clean": "Prune old runs, artifacts, caches and images.",
    "devices": "Show this host's devices and who holds them.",
    "doctor": "Say what this host lacks.",
    "schema": "Print the JSON Schema of matrix.yaml.",
    "cluster": "Run a matrix across several hosts.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group("samebuild", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def group() -> None:
    """Build one library for many platforms, test it on leased GPUs, and learn whether the bytes changed."""


def under_github_actions() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def main(args: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit code. A command gives its own by returning it."""
    if not under_github_actions():
        return _run(args)
    from orchestrator.report.github_commands import guarded_output

    with guarded_output():
        return _run(args)


def _drop_output_after_hang_up() -> None:
    """Python would put 120 in place of our exit code if its last flush failed."""
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
        try:
            stream.flush()
        except OSError as error:
            if error.errno == errno.EIO:
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        except ValueError:  # it has been closed, and holds nothing
            continue


def _run(args: Sequence[str] | None) -> int:
    # Start-up makes many objects and no garbage; looking for some would take a tenth of a short run, and again at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    atexit.register(_drop_output_after_hang_up)
    line = shlex.join(["samebuild", *(sys.argv[1:] if args is None else args)])
    try:
        with on_interrupt(raise_interrupt):
            return int(group.main(args, prog_name="samebuild", standalone_mode=False, obj=line) or ExitCode.OK)
    except click.ClickException as error:
        error.show()
        return ExitCode.USAGE
    except click.Abort:
        return ExitCode.INTERRUPTED
    except SamebuildError as error:
        click.echo(f"error: {error}".replace("\n", "\n       "), err=True)
        return error.exit_code
    except OSError as error:
        where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        print(f"error: {where}{error.strerror or error}", file=sys.stderr)
        return ExitCode.INCOMPLETE
