"""Lays a run's phases, waits and leases out along one time axis."""

from itertools import count
from typing import NamedTuple

from orchestrator.report.steps import leases
from orchestrator.report.wording import duration
from orchestrator.results.record import EntryResult, Run

_KINDS = {"image": "prepare", "setup": "prepare", "toolchain": "prepare", "load": "test", "test": "test"}
_TICK_SECONDS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600)
_MOST_TICKS = 7
_SLACK_SECONDS = 0.01
"""Times are rounded, so a phase may seem to start just before the last one ended."""


class Bar(NamedTuple):
    kind: str
    label: str
    started_at: float
    seconds: float
    ok: bool = True


class Timeline(NamedTuple):
    started_at: float
    seconds: float
    lanes: dict[str, list[list[Bar]]]
    """By entry: a row of bars, or several where its shards ran at once."""

    def share(self, seconds: float) -> str:
        return f"{100 * seconds / self.seconds:.2f}%"

    def ticks(self) -> list[tuple[str, str]]:
        """The place and text of each."""
        step = next((step for step in _TICK_SECONDS if self.seconds / step < _MOST_TICKS), self.seconds / _MOST_TICKS)
        times = [number * step for number in range(_MOST_TICKS) if number * step < 0.95 * self.seconds]
        return [(self.share(time), duration(time).removesuffix(" 00s").replace(".0s", "s")) for time in times]


def timeline(run: Run) -> Timeline | None:
    """None if nothing took any time."""
    lanes = {entry.name: _rows(bars) for entry in run.entries if (bars := _bars(entry))}
    bars = [bar for lane in lanes.values() for row in lane for bar in row]
    if not bars:
        return None
    start = min(bar.started_at for bar in bars)
    return Timeline(start, max(bar.started_at - start + bar.seconds for bar in bars), lanes)


def _rows(bars: list[Bar]) -> list[list[Bar]]:
    """Each bar goes into the first row that has room. A lease is drawn below the other bars, in a strip of its own."""
    rows: list[list[Bar]] = []
    ends: dict[tuple[int, bool], float] = {}
    for bar in sorted(bars, key=lambda bar: bar.started_at):
        strip = bar.kind == "lease"
        row = next(row for row in count() if ends.get((row, strip), 0) <= bar.started_at + _SLACK_SECONDS)
        ends[row, strip] = bar.started_at + bar.seconds
        rows += [[]] * (row == len(rows))
        rows[row].append(bar)
    return rows


def _bars(entry: EntryResult) -> list[Bar]:
    bars = [
        Bar(_KINDS.get(phase.name.partition(":")[0], "build"), phase.name, phase.started_at, phase.seconds, phase.ok)
        for phase in entry.phases
    ]
    for lease in (lease for lease in leases(entry).values() if lease.acquired_at):
        bars.append(Bar("wait", "wait", lease.acquired_at - lease.waited_seconds, lease.waited_seconds))
        bars.append(Bar("lease", f"lease of {', '.join(lease.devices)}", lease.acquired_at, lease.held_seconds))
    return [bar for bar in bars if bar.seconds > 0]
