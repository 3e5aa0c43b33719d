"""A run's `index.html`."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from markupsafe import Markup

from orchestrator.artifacts.verdicts import Verdict
from orchestrator.report.entry_view import EntryView, baseline_name, entry_views, news_counts
from orchestrator.report.grid import embed, grid_data
from orchestrator.report.groups import failure_groups, skip_groups
from orchestrator.report.headline import figures
from orchestrator.report.rendering import render
from orchestrator.report.timeline import timeline
from orchestrator.report.wording import ShownStatus, counted, run_warning
from orchestrator.results.cases import CaseColumns
from orchestrator.results.record import Run

SHOWN_GROUPS = 40
_NAMED_PLATFORMS = 4


class Tile(NamedTuple):
    """To one of the three questions that a reader opens the page with."""

    tone: str
    text: str
    detail: str = ""


def run_page(run: Run, cases: Mapping[str, CaseColumns]) -> str:
    """`cases` holds each entry's by its name."""
    rows = sorted(entry_views(run), key=lambda platform: list(ShownStatus).index(platform.status))
    failures, skips = failure_groups(cases), skip_groups(cases)
    shown_groups = {
        f"{kind}-{number}": group
        for kind, groups in (("failure", failures), ("skip", skips))
        for number, group in enumerate(groups[:SHOWN_GROUPS], 1)
    }
    return render(
        "run.html",
        script="run.js",
        run=run,
        warning=run_warning(run),
        figures=figures(run),
        baseline=baseline_name(run),
        platforms=rows,
        untested=[platform for platform in rows if not cases[platform.name].names],
        health=_health(run, rows),
        news=_news(rows),
        binaries=_binaries(rows),
        stopped=[platform for platform in rows if platform.broke_outside_tests],
        failures=failures,
        skips=skips,
        shown_groups=SHOWN_GROUPS,
        timeline=timeline(run),
        grid=Markup(embed(grid_data(rows, cases, shown_groups))),
    )


def _health(run: Run, rows: list[EntryView]) -> Tile:
    states = Counter(platform.status for platform in rows)
    wanted = len(rows) - states[ShownStatus.NOT_AFFECTED]
    if broken := [platform for platform in rows if platform.status.tone == "bad"]:
        return Tile("bad", f"{len(broken)} of {wanted} broken", _names(broken))
    rest = ", ".join(f"{number} {state.label}" for state, number in states.items() if state is not ShownStatus.PASSED)
    if run_warning(run):
        return Tile("warn", "Interrupted" if run.interrupted else "Unfinished", rest)
    if not wanted:
        return Tile("idle", "Nothing ran", rest)
    if run.outcome():
        return Tile("warn", f"Incomplete: {states[ShownStatus.PASSED]} of {wanted} passed", rest)
    if states[ShownStatus.PASSED] == wanted:
        return Tile("good", f"{wanted} of {wanted} passed", rest or _names(rows))
    if (
        states[ShownStatus.BUILT]
        and not any(platform.entry.tests.total for platform in rows)
        and not states[ShownStatus.PASSED]
    ):
        return Tile("info", f"{states[ShownStatus.BUILT]} of {wanted} built, none tested", rest)
    if not states[ShownStatus.KNOWN_FAILURE]:
        return Tile("info", "None broken", f"{states[ShownStatus.PASSED]} passed, {rest}")
    return Tile("info", f"{states[ShownStatus.PASSED]} of {wanted} passed", rest)


def _news(rows: list[EntryView]) -> Tile:
    if not any(platform.change and platform.change.baseline_status for platform in rows):
        return Tile("idle", "No earlier run", "The next run is compared with this one")
    changes = [platform.test_changes for platform in rows]
    counts = news_counts(changes)
    moved = [platform for platform in rows if platform.was]
    broken = [platform for platform in moved if platform.status.tone == "bad"]
    if broken:
        counts.insert(int(any(change.broke for change in changes)), f"{counted(len(broken), 'platform')} newly broken")
    elif moved:
        counts.append(f"{counted(len(moved), 'platform')} with another result")
    if added := sum(len(change.added) for change in changes):
        counts.append(f"{counted(added, 'test')} added")
    if not counts:
        return Tile("idle", "No result changed")
    worse = broken or any(change.broke for change in changes)
    return Tile("bad" if worse else "info", counts[0], ", ".join(counts[1:]))


def _binaries(rows: list[EntryView]) -> Tile:
    identical, stamps, different = ([row for row in rows if row.verdict is verdict] for verdict in Verdict)
    # A platform that broke before it had artifacts might have changed them.
    missed = [row for row in rows if not row.verdict and (row.entry.artifacts or row.status.tone in ("bad", "warn"))]
    tallies = [
        f"{len(group)} {words}" if group else ""
        for group, words in ((stamps, "stamps-only"), (identical, "identical"), (missed, "not compared"))
    ]
    for tone, words, group, others in (
        ("change", "Changed", different, tallies),
        ("info", "Only stamps differ", stamps, tallies[1:]),
    ):
        if group:
            where, names = (group[0].name, "") if len(group) == 1 else (f"{len(group)} platforms", _names(group))
            return Tile(tone, f"{words} on {where}", " · ".join(filter(None, [names, *others])))
    if identical:
        return Tile("idle" if missed else "good", f"Identical on {counted(len(identical), 'platform')}", tallies[2])
    reasons = [row.why_no_verdict for row in rows if row.why_no_verdict]
    return Tile("idle", "Not compared", reasons[0].capitalize() if reasons else "No artifacts")


def _names(rows: list[EntryView]) -> str:
    more = f" and {len(rows) - _NAMED_PLATFORMS} more" if len(rows) > _NAMED_PLATFORMS else ""
    return ", ".join(platform.name for platform in rows[:_NAMED_PLATFORMS]) + more
