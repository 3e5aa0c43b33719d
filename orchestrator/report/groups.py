"""What several entries have in common is shown once: failures by message, skips by reason, problems and news."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import TypeVar

from orchestrator.artifacts.verdicts import ArtifactComparison, Cause
from orchestrator.report.comparison_text import listed_causes
from orchestrator.report.entry_view import EntryView
from orchestrator.results.case_changes import without_place
from orchestrator.results.cases import CaseColumns
from orchestrator.results.problems import cause_of, gist
from orchestrator.results.record import Problem

_TITLE_CHARACTERS = 240
_PYTEST_EXPLAINS = "\n +  "
"""After an assertion, pytest goes on to say where each value came from."""
_Item = TypeVar("_Item")


@dataclass
class Group:
    title: str
    output: str
    suite: str
    name: str
    """With `output` and `suite`: of its first case."""
    entries: Counter[str] = field(default_factory=Counter)
    tests: dict[str, None] = field(default_factory=dict)
    """Labels, in order."""

    @property
    def size(self) -> int:
        return self.entries.total()


def problem_groups(views: list[EntryView]) -> list[list[tuple[EntryView, Problem]]]:
    return _alike(((view, problem) for view in views for problem in view.problems), lambda pair: cause_of(pair[1]))


def news_groups(views: list[EntryView]) -> list[list[EntryView]]:
    """Entries whose news is the same. Those with the worst news come first."""
    with_news = sorted((view for view in views if view.news), key=lambda view: view.news[0].kind.rank)
    return _alike(with_news, lambda view: tuple(view.news))


def binary_groups(views: list[EntryView]) -> list[list[EntryView]]:
    """Entries of whose changed artifacts the page says the same. Their kernels are in a table of their own."""

    def story(artifact: ArtifactComparison) -> Hashable:
        causes = [
            (each.cause, each.where, each.detail, *(c.name for c in each.changes)) for each in listed_causes(artifact)
        ]
        same = artifact.same_host_code, artifact.same_device_code, not artifact.kernels
        return artifact.path, artifact.verdict, same, *causes

    changed = (view for view in views if view.changed_artifacts)
    return _alike(changed, lambda view: tuple(map(story, view.changed_artifacts)))


def cause_groups(artifact: ArtifactComparison) -> list[list[Cause]]:
    """Causes that say the same of different places, as of each library in a wheel."""
    return _alike(listed_causes(artifact), lambda it: (it.cause, it.detail, *(change.name for change in it.changes)))


def input_groups(views: list[EntryView]) -> list[list[EntryView]]:
    """Entries whose inputs changed in the same way."""
    return _alike(views, lambda view: tuple(view.change.differences if view.change else ()))


def _alike(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    groups: dict[Hashable, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def failure_groups(cases: Mapping[str, CaseColumns]) -> list[Group]:
    """The largest first. Messages that differ only in numbers, such as addresses and measured values, are one."""
    return _groups(cases, letters="fe", untitled="(no message)", ignore_numbers=True)


def skip_groups(cases: Mapping[str, CaseColumns]) -> list[Group]:
    return _groups(cases, letters="s", untitled="(no reason given)", ignore_numbers=False)


def _groups(cases: Mapping[str, CaseColumns], *, letters: str, untitled: str, ignore_numbers: bool) -> list[Group]:
    groups: dict[str, Group] = {}

    @cache
    def title_of(message: str, output: str) -> tuple[str, str]:
        title = " ".join(without_place(message).partition(_PYTEST_EXPLAINS)[0].split())
        if title in ("", "Failed"):  # all that ctest says
            title = output.rstrip().rpartition("\n")[2].strip() or title or untitled
        title = title[:_TITLE_CHARACTERS]
        return title, gist(title) if ignore_numbers else title

    for entry, columns in cases.items():
        for position in columns.where(letters):
            title, key = title_of(columns.messages[position], columns.outputs[position])
            if not (group := groups.get(key)):
                first = columns.outputs[position], columns.suites[position], columns.names[position]
                group = groups[key] = Group(title, *first)
            group.entries[entry] += 1
            group.tests[columns.label(position)] = None
    return sorted(groups.values(), key=lambda group: -group.size)
