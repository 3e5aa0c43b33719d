"""Test cases, and the `cases.json` that keeps an entry's."""

import json
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from enum import StrEnum
from itertools import compress
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.errors import UsageError
from orchestrator.folders import write_atomically
from orchestrator.results.record import Counts

CASES_FILE = "cases.json"


class Outcome(StrEnum):
    PASSED = "passed"
    SKIPPED = "skipped"
    FAILED = "failed"
    ERRORED = "errored"


SEVERITY = {outcome: rank for rank, outcome in enumerate(Outcome)}
BROKEN = frozenset({Outcome.FAILED, Outcome.ERRORED})
LETTERS = {outcome: outcome[0] for outcome in Outcome}
_BY_LETTER = {letter: outcome for outcome, letter in LETTERS.items()}


class Case(NamedTuple):
    suite: str
    """The matrix's name for the suite; empty for a lone script."""
    name: str
    """With its class."""
    outcome: Outcome
    seconds: float = 0.0
    message: str = ""
    output: str = ""
    """Kept for cases that failed or errored."""

    @property
    def label(self) -> str:
        return label_of(self.suite, self.name)


class CaseColumns(NamedTuple):
    """An entry's cases as they are stored: a list per field, which is far cheaper to load than an object per case."""

    suites: list[str]
    names: list[str]
    outcomes: str
    """The first letter of each."""
    seconds: list[float]
    messages: list[str]
    outputs: list[str]

    def label(self, position: int) -> str:
        return label_of(self.suites[position], self.names[position])

    def labels(self) -> list[str]:
        return list(map(label_of, self.suites, self.names))

    def same_tests(self, other: "CaseColumns") -> bool:
        return self.suites == other.suites and self.names == other.names

    def of(self, suites: Collection[str]) -> "CaseColumns":
        """Those of some suites. A suite without JUnit is one case that bears its name."""
        chosen = [s in suites or (not s and name in suites) for s, name in zip(self.suites, self.names, strict=True)]
        columns: list[Any] = [list(compress(column, chosen)) for column in self]
        return CaseColumns(*columns)._replace(outcomes="".join(compress(self.outcomes, chosen)))

    def where(self, letters: str) -> list[int]:
        """The positions of the cases whose outcome is one of these."""
        return [match.start() for match in re.finditer(f"[{letters}]", self.outcomes)]

    def worst_by_label(self, labels: Iterable[str] | None = None) -> dict[str, Outcome]:
        """Cases that share a label count as one, with the worst outcome. Of passes, only `labels` if it is given."""
        worst = dict.fromkeys(self.labels() if labels is None else labels, Outcome.PASSED)
        for outcome in (Outcome.SKIPPED, Outcome.FAILED, Outcome.ERRORED):
            worst.update((self.label(position), outcome) for position in self.where(LETTERS[outcome]))
        return worst


NO_CASES = CaseColumns([], [], "", [], [], [])


def label_of(suite: str, name: str) -> str:
    return f"{suite}: {name}" if suite else name


def count(cases: Iterable[Case]) -> Counts:
    return Counts(**{outcome.value: n for outcome, n in Counter(map(attrgetter("outcome"), cases)).items()})


def save_cases(entry_folder: Path, cases: Sequence[Case]) -> None:
    suites, names, outcomes, *rest = zip(*cases, strict=True) if cases else NO_CASES
    columns = suites, names, "".join([outcome[0] for outcome in outcomes]), *rest
    text = json.dumps(dict(zip(CaseColumns._fields, columns, strict=True)), ensure_ascii=False, separators=(",", ":"))
    write_atomically(entry_folder / CASES_FILE, text)


def load_columns(entry_folder: Path) -> CaseColumns:
    """Empty if the entry stored none. Raises UsageError if the file is damaged."""
    path = entry_folder / CASES_FILE
    try:
        stored = json.loads(path.read_bytes())
        columns = CaseColumns(*(stored[name] for name in CaseColumns._fields))
        if len(set(map(len, columns))) != 1 or columns.outcomes.strip("".join(_BY_LETTER)):
            raise ValueError("its columns do not fit together")
        texts = (columns.suites, columns.names, columns.messages, columns.outputs)
        for column in texts:
            "".join(column)  # the quickest way to learn that each is text
        math.fsum(columns.seconds)
    except FileNotFoundError:
        return NO_CASES
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise UsageError(f"{path} is damaged ({error}); delete it to open the run without these tests") from None
    return columns


def load_cases(entry_folder: Path) -> list[Case]:
    """Empty if the entry stored none. Raises UsageError if the file is damaged."""
    columns = load_columns(entry_folder)
    outcomes = map(_BY_LETTER.__getitem__, columns.outcomes)
    return list(map(Case, columns.suites, columns.names, outcomes, columns.seconds, columns.messages, columns.outputs))
