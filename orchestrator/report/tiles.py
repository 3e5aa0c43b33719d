"""The answers at the top of a run's page: whether it is healthy, and whether its binaries changed."""

from collections import Counter

from orchestrator.artifacts.verdicts import Verdict
from orchestrator.report.entry_view import EntryView
from orchestrator.report.wording import ShownStatus, Tile, counted, listed, run_warning
from orchestrator.results.record import Run


def health_tile(run: Run, views: list[EntryView]) -> Tile:
    statuses = Counter(view.status for view in views)
    wanted = len(views) - statuses[ShownStatus.NOT_AFFECTED]
    passed, built = statuses[ShownStatus.PASSED], statuses[ShownStatus.BUILT]
    if broken := [view for view in views if view.status.tone == "bad"]:
        return Tile("bad", f"{len(broken)} of {wanted} broken", _names(broken))
    rest = ", ".join(f"{n} {status.label}" for status, n in statuses.items() if status is not ShownStatus.PASSED)
    if run_warning(run):
        return Tile("warn", "Interrupted" if run.interrupted else "Unfinished", rest)
    if not wanted:
        return Tile("idle", "Nothing ran", rest)
    if run.outcome():
        return Tile("warn", f"Incomplete: {passed} of {wanted} passed", rest)
    if passed == wanted:
        return Tile("good", f"{wanted} of {wanted} passed", rest or _names(views))
    if built and not passed and not any(view.entry.tests.total for view in views):
        return Tile("info", f"{built} of {wanted} built, none tested", rest)
    if not statuses[ShownStatus.KNOWN_FAILURE]:
        return Tile("info", "None broken", f"{passed} passed, {rest}")
    return Tile("info", f"{passed} of {wanted} passed", rest)


def binaries_tile(views: list[EntryView], kernel_tally: str) -> Tile:
    """`kernel_tally` is empty where no kernel changed."""
    identical, stamps, different = ([view for view in views if view.verdict is verdict] for verdict in Verdict)
    # An entry that broke before it had artifacts might have changed them.
    missed = [v for v in views if not v.verdict and (v.entry.artifacts or v.status.tone in ("bad", "warn"))]
    tallies = [
        f"{len(group)} {words}" if group else ""
        for group, words in ((stamps, "stamps-only"), (identical, "identical"), (missed, "not compared"))
    ]
    for tone, words, group, others in (
        ("change", "Changed", different, tallies),
        ("info", "Only stamps differ", stamps, tallies[1:]),
    ):
        if group:
            where, names = (group[0].name, "") if len(group) == 1 else (f"{len(group)} entries", _names(group))
            return Tile(tone, f"{words} on {where}", " · ".join(filter(None, [kernel_tally or names, *others])))
    if identical:
        unopened = next((view.unopened for view in identical if view.unopened), "")
        detail = " · ".join(filter(None, [tallies[2], unopened]))
        return Tile("idle" if missed else "good", f"Identical on {counted(len(identical), 'entry', 'entries')}", detail)
    reasons = [view.why_no_verdict for view in views if view.why_no_verdict]
    return Tile("idle", "Not compared", reasons[0].capitalize() if reasons else "No artifacts")


def _names(views: list[EntryView]) -> str:
    return listed([view.name for view in views])
