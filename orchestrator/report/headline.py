"""The one line that sums up a run."""

from collections import Counter

from orchestrator.errors import ExitCode
from orchestrator.report.steps import leases
from orchestrator.report.wording import ShownStatus, duration, percent, shown_status
from orchestrator.results.record import Run, Status


def headline(run: Run) -> str:
    """Pass rate, wall time, total time, longest entry, cache hits and GPU time."""
    statuses = Counter(shown_status(run, entry) for entry in run.entries)
    others = [
        f"{statuses[status]} {status.label}"
        for status in ShownStatus
        if statuses[status] and status is not ShownStatus.PASSED
    ]
    passed, wanted = _passed_of_wanted(run)
    rate = f"{passed} of {wanted} passed ({percent(passed, wanted)})" if wanted else "nothing ran"
    if statuses[ShownStatus.BUILT] and not passed and run.outcome() is ExitCode.OK:
        rate = "nothing tested"
    stopped = ["interrupted"] if run.interrupted else [] if run.finished else ["unfinished"]
    rest = [f"{name} {value}" for name, value in figures(run).items() if name != "pass rate"]
    return " · ".join([*stopped, ", ".join([rate, *others]), *rest])


def figures(run: Run) -> dict[str, str]:
    """The line's figures by name. One that does not apply is left out."""
    passed, wanted = _passed_of_wanted(run)
    started = [entry for entry in run.entries if entry.status is not Status.SKIPPED and (entry.phases or entry.seconds)]
    last_activity = max((entry.started_at + entry.seconds for entry in started), default=0)
    found = {"pass rate": f"{percent(passed, wanted)} ({passed} of {wanted})"} if wanted else {}
    found["wall"] = duration(run.seconds or max(last_activity - run.started_at, 0))
    if started:
        longest = max(started, key=lambda entry: entry.seconds)
        found["total"] = duration(sum(entry.seconds for entry in started))
        found["longest"] = f"{longest.name} ({duration(longest.seconds)})"
        found["cache hits"] = f"{sum(entry.build_reused for entry in started)} of {len(started)}"
    if held := [lease for entry in run.entries for lease in leases(entry).values()]:
        found["GPU time"] = duration(sum(lease.held_seconds * len(lease.devices) for lease in held))
    return found


def _passed_of_wanted(run: Run) -> tuple[int, int]:
    statuses = [shown_status(run, entry) for entry in run.entries]
    return statuses.count(ShownStatus.PASSED), len(statuses) - statuses.count(ShownStatus.NOT_AFFECTED)
