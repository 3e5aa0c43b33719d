"""How long each test took last time, from the stored runs."""

from collections.abc import Iterable
from contextlib import suppress

from orchestrator.errors import UsageError
from orchestrator.results.runs import StoredRun


def last_durations(runs: Iterable[StoredRun], entry: str, suite: str) -> dict[str, float]:
    """In seconds by a test's name, from the first of `runs` in which the whole suite ran; empty if none did."""
    for stored in runs:
        result = stored.entry(entry)
        if result and not result.overrides and any(each.name == suite and not each.problem for each in result.suites):
            with suppress(UsageError):
                cases = stored.cases(result)
                rows = zip(cases.suites, cases.names, cases.seconds, strict=True)
                return {name: seconds for its_suite, name, seconds in rows if its_suite == suite}
    return {}
