"""The data behind the test-by-entry grid, which the page's script draws a screenful at a time."""

import base64
import gzip
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import count, repeat
from typing import Any, TypeVar

from orchestrator.report.entry_view import EntryView
from orchestrator.report.groups import Group
from orchestrator.report.links import Links
from orchestrator.results.cases import CaseColumns

TEXT_BUDGET_CHARACTERS = 3_000_000
COMPRESS_FROM_CHARACTERS = 200_000
_PAST_THE_BUDGET = "(left out to keep this page small; see junit.xml)"
_ABSENT = "-"
_Value = TypeVar("_Value")


class _Texts:
    """Numbers each distinct message and output."""

    def __init__(self) -> None:
        self.numbers = {"": 0, _PAST_THE_BUDGET: 1}
        self._characters = 0

    def number(self, text: str) -> int:
        if text not in self.numbers:
            if self._characters + len(text) > TEXT_BUDGET_CHARACTERS:
                return self.numbers[_PAST_THE_BUDGET]
            self._characters += len(text)
            self.numbers[text] = len(self.numbers)
        return self.numbers[text]


def grid_data(
    views: Sequence[EntryView], cases: Mapping[str, CaseColumns], groups: Mapping[str, Group], links: Links
) -> dict[str, Any]:
    """A row for each test and a column for each entry with results. `groups` are those that links can select."""
    tested = [view for view in views if cases[view.name].names]
    row_numbers: defaultdict[str, int] = defaultdict(count().__next__)
    suite_numbers: defaultdict[str, int] = defaultdict(count().__next__)
    row_suites: dict[int, str] = {}
    rows_of: dict[str, list[int]] = {}
    previous = None
    for view in tested:
        columns = cases[view.name]
        if previous is None or not columns.same_tests(cases[previous]):  # most entries run the same tests
            rows = list(map(row_numbers.__getitem__, _distinct(columns.labels())))
            row_suites.update(zip(rows, columns.suites, strict=True))
        rows_of[view.name], previous = rows, view.name

    texts = _Texts()
    # Messages first, so that a few huge outputs cannot use up the budget before them.
    for view in tested:
        columns = cases[view.name]
        for position in columns.where("fe"):
            texts.number(columns.messages[position])
    every_row = list(range(len(row_numbers)))
    milliseconds = cache(lambda seconds: round(min(seconds, 1e9) * 1000))
    columns_data = []
    for view in tested:
        columns, rows = cases[view.name], rows_of[view.name]
        details = {
            rows[position]: (texts.number(columns.messages[position]), texts.number(columns.outputs[position]))
            for position in columns.where("sfe")
        }
        changes = view.test_changes
        changed = [*changes.broke, *changes.fixed, *changes.newly_skipped, *changes.fail_differently]
        columns_data.append(
            {
                "name": view.name,
                "suites": [suite_numbers[suite] for suite in sorted(set(columns.suites))],
                "outcomes": "".join(_by_row(columns.outcomes, rows, every_row, _ABSENT)),
                "milliseconds": list(map(milliseconds, _by_row(columns.seconds, rows, every_row, 0))),
                "details": details,
                "changed": _rows(changed, row_numbers),
                "links": {
                    suite_numbers[suite]: [links.suite_logs(view.entry, suite), links.kept_files(view.entry, suite)]
                    for suite in sorted({columns.suites[position] for position in columns.where("fe")})
                },
            }
        )
    return {
        "tests": list(row_numbers),
        "suites": [suite_numbers[row_suites[row]] for row in every_row],
        "suiteNames": list(suite_numbers),
        "entries": columns_data,
        "texts": list(texts.numbers),
        "groups": {key: [group.title, _rows(list(group.tests), row_numbers)] for key, group in groups.items()},
    }


def embed(data: dict[str, Any]) -> str:
    """Text that is safe inside a script element: JSON, or if that is large, its gzip in base64."""
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    if len(text) < COMPRESS_FROM_CHARACTERS:
        return text.replace("<", "\\u003c")
    return base64.b64encode(gzip.compress(text.encode(errors="replace"), compresslevel=2, mtime=0)).decode()


def _by_row(values: Sequence[_Value], rows: list[int], every_row: list[int], absent: _Value) -> Iterable[_Value]:
    return values if rows == every_row else map(dict(zip(rows, values, strict=True)).get, every_row, repeat(absent))


def _rows(labels: list[str], row_numbers: Mapping[str, int]) -> list[int]:
    return [row_numbers[label] for label in labels if label in row_numbers]


def _distinct(labels: list[str]) -> list[str]:
    """Outside pytest, tests that share a name are separate tests, and each needs its row."""
    taken = set(labels)
    if len(taken) == len(labels):
        return labels
    seen: Counter[str] = Counter()
    distinct = []
    for label in labels:
        seen[label] += 1
        numbered = label
        if seen[label] > 1:
            while (numbered := f"{label} ({seen[label]})") in taken:
                seen[label] += 1
        distinct.append(numbered)
    return distinct
