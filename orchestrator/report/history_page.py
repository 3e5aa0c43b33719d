"""`reports/index.html`: entries by run, their trends, what was new, unstable tests and when each artifact changed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from html import escape
from itertools import groupby, pairwise
from typing import NamedTuple

from markupsafe import Markup

from orchestrator.report.history import PastEntry, PastRun
from orchestrator.report.rendering import render
from orchestrator.report.wording import ShownStatus, duration, moment, plain, url

FLIPS_OF_AN_UNSTABLE_TEST = 3
"""Two are a break and its fix."""
LISTED_ROWS = 200
_TREND_WIDTH, _TREND_HEIGHT = 72, 18
_NOT_RUN = (ShownStatus.NOT_AFFECTED.name, ShownStatus.SKIPPED.name)


class ArtifactChange(NamedTuple):
    run: PastRun
    entry: str
    path: str
    verdict: str | None
    """None if that run was not compared with the one in which the artifact was last seen."""
    causes: list[str]
    input_changes: list[str]


class UnstableTest(NamedTuple):
    test: str
    entry: str
    why: str
    run: PastRun


class PastNews(NamedTuple):
    run: PastRun
    entries: list[str]
    tone: str
    text: str


class Trend(NamedTuple):
    path: str
    """For an SVG path. It has a gap for each run without a value."""
    last: str


def history_page(runs: list[PastRun], damaged: list[str]) -> str:
    """`runs` is oldest first."""
    names = list(dict.fromkeys(name for run in reversed(runs) for name in run["entries"]))
    changes = list(artifact_changes(runs))
    changed = {(change.run["id"], change.entry) for change in changes}
    days = groupby(runs, key=lambda run: moment(run["started_at"], "%Y-%m-%d"))
    return render(
        "history",
        runs=runs,
        damaged=damaged,
        days=[(day, len(list(of_day))) for day, of_day in days],
        trends={name: trends([run["entries"][name] for run in runs if name in run["entries"]]) for name in names},
        cells={name: _cells(name, runs, changed) for name in names},
        news=[news for run in reversed(runs) for news in _news(run)],
        artifact_changes=changes[::-1],
        unstable=unstable_tests(runs),
        statuses={status.name: status for status in ShownStatus},
        listed_rows=LISTED_ROWS,
    )


def _cells(name: str, runs: list[PastRun], changed: set[tuple[str, str]]) -> Markup:
    """An entry's row. There can be 12,000 cells at the end of every run, which the template would take too long for."""
    cells, place = [], f"/index.html#entry={url(name)}"
    for run in runs:
        if not (entry := run["entries"].get(name)):
            cells.append("<td></td>")
            continue
        status, moved = ShownStatus[entry["status"]], (run["id"], name) in changed
        facts = (status.label, entry["tests"], entry["news"], "bytes changed" * moved)
        words = escape(plain("; ".join(filter(None, facts))))
        tone = status.tone + " worse" * (entry["news_tone"] == "bad")
        cells.append(
            f'<td><a class="cell {tone}" href="{url(run["id"])}{place}"'
            f' title="{words}" aria-label="{words}">{status.symbol}{"<sup>≠</sup>" * moved}</a></td>'
        )
    return Markup("".join(cells))


def _news(run: PastRun) -> list[PastNews]:
    names: dict[tuple[str, str], list[str]] = {}
    for name, entry in run["entries"].items():
        if entry["news"]:
            names.setdefault((entry["news_tone"], entry["news"]), []).append(name)
    return sorted((PastNews(run, entries, *news) for news, entries in names.items()), key=lambda n: n.tone != "bad")


def artifact_changes(runs: list[PastRun]) -> Iterator[ArtifactChange]:
    """Each artifact whose sha256 is not that of its entry's last finished build, oldest first."""
    last_built: dict[tuple[str, str], PastRun] = {}
    for run in runs:
        for name, entry in run["entries"].items():
            if not entry["artifacts"]:
                continue
            earlier = last_built.get((run["matrix"], name), run)
            last_built[run["matrix"], name] = run
            moved = earlier["entries"][name]["artifacts"].items() ^ entry["artifacts"].items()
            if moved and entry["verdicts"] and entry["baseline"] == earlier["id"]:
                for path, (verdict, *causes) in entry["verdicts"].items():
                    yield ArtifactChange(run, name, path, verdict, causes, entry["input_changes"])
            else:
                for path in sorted({path for path, _ in moved}):
                    yield ArtifactChange(run, name, path, None, [], [])


def unstable_tests(runs: list[PastRun]) -> list[UnstableTest]:
    """The most recently seen first."""
    flips: Counter[tuple[str, str]] = Counter()
    found: dict[tuple[str, str], UnstableTest] = {}
    for run in runs:
        for name, entry in run["entries"].items():
            reasons = {}
            for test in entry["flipped"]:
                flips[name, test] += 1
                if flips[name, test] >= FLIPS_OF_AN_UNSTABLE_TEST:
                    reasons[test] = f"flipped between pass and fail {flips[name, test]} times"
                elif entry["same_inputs"]:
                    reasons[test] = "flipped with the same source, image and toolchain"
            for test, why in (reasons | entry["unstable"]).items():
                found[name, test] = UnstableTest(test, name, why, run)
    return sorted(found.values(), key=lambda test: test.run["id"], reverse=True)


def trends(results: list[PastEntry]) -> tuple[Trend | None, Trend | None]:
    """Of the tests that passed and of the time taken, over the runs in which an entry was to run."""
    ran = [entry for entry in results if entry["status"] not in _NOT_RUN]
    passed, seconds = [entry["tests_passed"] for entry in ran], [entry["seconds"] or None for entry in ran]
    return (
        Trend(path, "no results" if passed[-1] is None else f"{passed[-1]:,}") if (path := _path(passed)) else None,
        Trend(path, "–" if seconds[-1] is None else duration(seconds[-1])) if (path := _path(seconds)) else None,
    )


def _path(values: Sequence[float | None]) -> str:
    known = [value for value in values if value is not None]
    low, high = min(known, default=0), max(known, default=0)
    # The least span keeps noise of a percent or two from looking like a cliff.
    span, middle = max(high - low, high / 10) or 1, (high + low) / 2
    step = _TREND_WIDTH / max(len(values) - 1, 1)
    moves = []
    for number, (before, value) in enumerate(pairwise([None, *values])):
        if value is not None:
            point = f"{number * step:.1f},{_TREND_HEIGHT * (0.5 - (value - middle) / span):.1f}"
            moves.append(f"M{point}h0" if before is None else f"L{point}")  # `h0` draws a lone value as a dot
    return "".join(moves)
