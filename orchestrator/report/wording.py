"""How every report words times, sizes and results."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from enum import Enum
from typing import NamedTuple
from urllib.parse import quote

from orchestrator.artifacts.verdicts import Verdict
from orchestrator.results.record import Counts, EntryResult, Evidence, Run, Status

_CONTROL = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

EVIDENCE = {
    Evidence.NONE: "none",
    Evidence.BUILT: "built",
    Evidence.INSTALLED: "installed",
    Evidence.LOADED: "built and loaded",
    Evidence.TESTED_ON_CPU: "tested on CPU",
    Evidence.TESTED_ON_DEVICE: "tested on device",
}
VERDICT_SYMBOLS = {Verdict.IDENTICAL: "=", Verdict.STAMPS_ONLY: "≈", Verdict.DIFFERENT: "≠"}


class ShownStatus(Enum):
    """An entry's status as a reader sees it, the most urgent first. Each has a symbol, so colour is never needed."""

    FAILED = "failed", "✕", "bad"
    ERROR = "error", "!", "bad"
    NO_RESULT = "no result", "?", "warn"
    CANCELLED = "cancelled", "⊘", "warn"
    KNOWN_FAILURE = "known failure", "△", "warn"
    BUILT = "built only", "◐", "info"
    PASSED = "passed", "✓", "good"
    SKIPPED = "skipped", "○", "idle"
    NOT_AFFECTED = "not affected", "–", "idle"

    def __init__(self, label: str, symbol: str, tone: str) -> None:
        self.label = label
        self.symbol = symbol
        self.tone = tone


class Tile(NamedTuple):
    """The answer to one of the questions that a reader opens a report with."""

    tone: str
    text: str
    detail: str = ""

    @property
    def line(self) -> str:
        return f"{self.text}, {self.detail}" if self.detail else self.text


def shown_status(run: Run, entry: EntryResult) -> ShownStatus:
    if entry.status is Status.SKIPPED and entry.affected is False:
        return ShownStatus.NOT_AFFECTED
    if entry.status is Status.CANCELLED and not run.finished and not run.interrupted:
        return ShownStatus.NO_RESULT
    return ShownStatus[entry.status.name]


def run_warning(run: Run) -> str | None:
    """What a reader must know before trusting the entries."""
    if run.interrupted:
        return "This run was interrupted."
    return None if run.finished else "This run has not finished: it is still going, or it was killed."


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f}s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 48:
        return f"{hours // 24}d {hours % 24}h"
    if hours:
        return f"{hours}h {minutes:02}m"
    return f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"


def size(size_bytes: int) -> str:
    for power, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size_bytes >> power:
            return f"{size_bytes / (1 << power):.1f} {unit}"
    return f"{size_bytes} B"


def moment(at: float, pattern: str = "%Y-%m-%d %H:%M UTC") -> str:
    return datetime.fromtimestamp(at, UTC).strftime(pattern)


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listed(names: Sequence[str], most: int = 4) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def url(text: str) -> str:
    """A path, or a value in an address."""
    return quote(text, errors="replace")


def percent(part: int, whole: int) -> str:
    """Rounded down: only all is 100%."""
    return f"{part * 100 // whole}%"


def counts_text(counts: Counts) -> str:
    """Such as "161 passed, 73 skipped"; empty without tests."""
    return ", ".join(f"{number:,} {outcome}" for outcome, number in vars(counts).items() if number)


def plain(text: str) -> str:
    """Without terminal colours, or the characters that XML and HTML forbid."""
    return _CONTROL.sub("", text)
