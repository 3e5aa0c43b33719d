"""What is new since the baseline. The page, the history, `summary.md` and the terminal all take it from here."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from typing import NamedTuple

from orchestrator.report.wording import EVIDENCE, ShownStatus, Tile, counted
from orchestrator.results.problems import cause_of, problems, reach
from orchestrator.results.record import EntryChange, EntryResult, Evidence, Problem, Status

_BROKEN = (Status.FAILED, Status.ERROR)


class NewsKind(Enum):
    """The worst first. Each has a heading, a symbol, a tone, and words for one and for several of its kind."""

    BROKE = "New failures", "✕", "bad", "new failure", "new failures"
    NEWLY_BROKEN = "Newly broken", "✕", "bad", "entry newly broken", "entries newly broken"
    OTHER_CAUSE = "Broken for another reason", "✕", "bad", "entry broken otherwise", "entries broken otherwise"
    LESS_FAR = "Got less far", "▽", "warn", "entry got less far", "entries got less far"
    FAIL_DIFFERENTLY = "Fail differently", "≠", "warn", "test fails differently", "tests fail differently"
    NEWLY_SKIPPED = "Newly skipped", "○", "warn", "test newly skipped", "tests newly skipped"
    VANISHED = "Vanished", "−", "warn", "test vanished", "tests vanished"
    MENDED = "No longer broken", "✓", "good", "entry no longer broken", "entries no longer broken"
    FIXED = "Fixed", "✓", "good", "test fixed", "tests fixed"
    FURTHER = "Got further", "△", "info", "entry got further", "entries got further"
    OTHER_RESULT = "Another result", "→", "info", "entry with another result", "entries with another result"
    ADDED = "Added", "+", "idle", "test added", "tests added"

    def __init__(self, heading: str, symbol: str, tone: str, one: str, several: str) -> None:
        self.heading, self.symbol, self.tone, self._one, self._several = heading, symbol, tone, one, several

    @property
    def rank(self) -> int:
        return list(NewsKind).index(self)

    def count(self, number: int) -> str:
        return counted(number, self._one, self._several)


class NewsItem(NamedTuple):
    """One thing that is new in an entry: either about the entry, in `text`, or about some of its `tests`."""

    kind: NewsKind
    text: str = ""
    tests: tuple[str, ...] = ()

    @property
    def brief(self) -> str:
        return self.kind.count(len(self.tests)) if self.tests else self.kind.heading.lower()

    @property
    def phrase(self) -> str:
        return f"{self.brief}: {self.text}" if self.text else self.brief


def news_of(entry: EntryResult, status: ShownStatus, change: EntryChange | None) -> list[NewsItem]:
    """The worst first."""
    if change is None or change.baseline_status is None or status is ShownStatus.NOT_AFFECTED:
        return []
    # The kinds that are about tests are named as the record's lists are.
    found = [
        NewsItem(NewsKind[kind.upper()], tests=tuple(tests)) for kind, tests in vars(change.tests).items() if tests
    ]
    was = ShownStatus[change.baseline_status.name]
    if entry.status not in _BROKEN:
        found += _of_a_working_entry(entry, status, was, change.baseline_evidence)
    elif was is ShownStatus.BUILT and change.suite_baselines and not (change.tests.broke or problems(entry)):
        found.append(NewsItem(NewsKind.OTHER_RESULT, f"{was.label} → {status.label}, as when it was last tested"))
    elif change.baseline_status not in _BROKEN:
        found.append(NewsItem(NewsKind.NEWLY_BROKEN, _told(problems(entry)) or f"{was.label} → {status.label}"))
    elif change.baseline_problems is not None:
        found += _of_an_entry_broken_twice(problems(entry), change.baseline_problems)
    elif was is not status:
        found.append(NewsItem(NewsKind.OTHER_CAUSE, _told(problems(entry)) or f"{was.label} → {status.label}"))
    return sorted(found, key=lambda news: news.kind.rank)


def _of_a_working_entry(
    entry: EntryResult, status: ShownStatus, was: ShownStatus, evidence: Evidence | None
) -> Iterator[NewsItem]:
    if was is not status:
        mended = status is ShownStatus.PASSED and was.tone in ("bad", "warn")
        kind = NewsKind.MENDED if mended else NewsKind.LESS_FAR if was is ShownStatus.PASSED else NewsKind.OTHER_RESULT
        yield NewsItem(kind, f"{was.label} → {status.label}")
    elif evidence and evidence is not entry.evidence:
        further = list(Evidence).index(entry.evidence) > list(Evidence).index(evidence)
        yield NewsItem(
            NewsKind.FURTHER if further else NewsKind.LESS_FAR, f"{EVIDENCE[evidence]} → {EVIDENCE[entry.evidence]}"
        )


def _of_an_entry_broken_twice(now: list[Problem], before: list[Problem]) -> Iterator[NewsItem]:
    old_places, old_causes = {problem.place for problem in before}, set(map(cause_of, before))
    fresh = [problem for problem in now if cause_of(problem) not in old_causes]
    # What lies beyond the baseline's end was not tried there, and may have been broken all along.
    further = reach(now) > reach(before)
    if not further and (elsewhere := [problem for problem in fresh if problem.place not in old_places]):
        yield NewsItem(NewsKind.NEWLY_BROKEN, _told(elsewhere))
    if otherwise := [problem for problem in fresh if problem.place in old_places]:
        yield NewsItem(NewsKind.OTHER_CAUSE, _told(otherwise))
    passed = sorted(old_places - {problem.place for problem in now})
    if passed and (further or (reach(now) == reach(before) and not fresh)):
        yield NewsItem(NewsKind.FURTHER, f"past {', '.join(passed)}, but {_told(now) or 'tests fail'}")


def _told(found: Sequence[Problem]) -> str:
    first_lines = dict.fromkeys(problem.reason.partition("\n")[0] for problem in found)
    return "; ".join(first_lines)


def run_news(by_entry: Iterable[list[NewsItem]], *, has_baseline: bool) -> Tile:
    """What is new in a whole run."""
    if not has_baseline:
        return Tile("idle", "No earlier run", "The next run is compared with this one")
    counts: Counter[NewsKind] = Counter()
    for news in (news for each in by_entry for news in each):
        counts[news.kind] += len(news.tests) or 1
    if not counts:
        return Tile("idle", "No result changed")
    first, *rest = (kind for kind in NewsKind if counts[kind])
    tone = first.tone if first.tone in ("bad", "warn") else "info"
    return Tile(tone, first.count(counts[first]), ", ".join(kind.count(counts[kind]) for kind in rest))
