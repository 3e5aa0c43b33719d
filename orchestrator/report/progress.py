"""How a run is going, on standard error: a live display on a terminal, and plain lines anywhere else."""

import sys
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from orchestrator.execute.observer import Observer
from orchestrator.report.comparison_text import printable
from orchestrator.report.terminal import styled
from orchestrator.report.wording import ShownStatus, counts_text, duration
from orchestrator.results.logs import plain
from orchestrator.results.record import EntryResult

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

_LONGEST_LINE_BYTES = 65_536
_DOWNLOAD_LINE_SECONDS = 10


def progress_display(*, verbose: bool = False) -> Observer:
    return LiveDisplay() if sys.stderr.isatty() and not verbose else PlainLines(verbose=verbose)


def _ending(result: EntryResult) -> str:
    detail = counts_text(result.tests) if result.reason is None else result.reason.partition("\n")[0]
    return f"{styled(ShownStatus[result.status.name])} in {duration(result.seconds)}: {printable(detail)}"


class PlainLines(Observer):
    def __init__(self, *, verbose: bool) -> None:
        self._verbose = verbose
        self._lock = threading.Lock()
        self._unfinished_lines: dict[str, bytes] = {}
        self._download_told_at: dict[str, float] = {}

    def _print(self, name: str, *lines: str) -> None:
        with self._lock, suppress(OSError):  # a closed terminal must not stop the run from cleaning up
            click.echo("".join(f"[{printable(name)}] {line}\n" for line in lines), err=True, nl=False)

    def doing(self, name: str, activity: str) -> None:
        self._flush(name)
        if activity.startswith("pulling "):
            if time.monotonic() < self._download_told_at.get(name, -1e9) + _DOWNLOAD_LINE_SECONDS:
                return
            self._download_told_at[name] = time.monotonic()
        self._print(name, printable(activity))

    def said(self, name: str, output: bytes) -> None:
        if self._verbose:
            *lines, rest = (self._unfinished_lines.get(name, b"") + output).split(b"\n")
            self._unfinished_lines[name] = rest[-_LONGEST_LINE_BYTES:]
            self._print(name, *(f"| {plain(line, whole=True)}" for line in lines))

    def _flush(self, name: str) -> None:
        if self._unfinished_lines.get(name):
            self.said(name, b"\n")

    def finished(self, result: EntryResult) -> None:
        self._flush(result.name)
        self._print(result.name, _ending(result))


class LiveDisplay(Observer):
    """A line for each entry at work, with the last thing that it printed. Finished ones scroll up."""

    def __init__(self) -> None:
        self._live: Live | None = None
        self._working: dict[str, tuple[str, float]] = {}
        self._tails: dict[str, bytes] = {}
        self._total = self._done = 0

    def started(self, names: list[str]) -> None:
        from rich.console import Console
        from rich.live import Live

        self._total, self._done = len(names), 0
        self._live = Live(
            console=Console(stderr=True), get_renderable=self._render, transient=True, refresh_per_second=8
        )
        self._live.start()

    def doing(self, name: str, activity: str) -> None:
        self._working[name] = activity, self._working.get(name, ("", time.monotonic()))[1]
        self._tails.pop(name, None)

    def said(self, name: str, output: bytes) -> None:
        self._tails[name] = (self._tails.get(name, b"") + output[-1000:])[-1000:]

    def finished(self, result: EntryResult) -> None:
        from rich.text import Text

        self._working.pop(result.name, None)
        self._done += 1
        if self._live:
            with suppress(OSError):
                line = Text.from_ansi(f"{printable(result.name)} {_ending(result)}")
                self._live.console.print(line, no_wrap=True, overflow="ellipsis")

    def ended(self) -> None:
        self._working.clear()
        if self._live:
            with suppress(OSError):
                self._live.stop()

    def _render(self) -> "RenderableType":
        from rich.console import Group
        from rich.text import Text

        now = time.monotonic()
        spinner = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"[int(now * 8) % 10]
        lines = [
            Text.assemble(
                (f"{spinner} ", "cyan"),
                (printable(name), "bold"),
                f" {printable(activity)} {duration(now - since)}  ",
                (plain(self._tails.get(name, b"").rstrip().rpartition(b"\n")[2]).expandtabs(), "dim"),
                no_wrap=True,
                overflow="ellipsis",
            )
            for name, (activity, since) in list(self._working.items())
        ]
        return Group(*lines, Text(f"{self._done} of {self._total} done", "dim"))
