"""How long each entry took when this host last built it."""

from contextlib import suppress
from pathlib import Path

from orchestrator.folders import cache_folder, key_of, read_cached, write_cached
from orchestrator.plan.resolved import ResolvedEntry


def _file(resolved: ResolvedEntry) -> Path:
    return cache_folder() / "durations" / key_of(resolved.identity)[:32]


def expected_seconds(resolved: ResolvedEntry) -> float:
    """An entry that has never been built is taken to be the longest."""
    seconds: float | None = read_cached(_file(resolved))
    return float("inf") if seconds is None else seconds


def remember(resolved: ResolvedEntry, seconds: float) -> None:
    with suppress(OSError):
        write_cached(_file(resolved), seconds)
