"""The check that the shards of a suite ran every test exactly once."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from orchestrator.results.cases import SEVERITY, Case

_NAME_IT = "use $MATRIX_SHARD and $MATRIX_SHARDS in the suite's script"
_COLLECTION_FAILURE = "collection failure"


@dataclass(frozen=True, kw_only=True)
class Shard:
    """What one shard of a suite brought back from one round."""

    index: int
    reports: Mapping[str, Sequence[Case]]
    """The cases of each JUnit file, by its name in `$MATRIX_RESULTS`."""
    ledger: str | None
    """What `splitting.print_ledger` printed; None if the script splits itself."""


@dataclass
class _Ledger:
    collected: Counter[str] = field(default_factory=Counter)
    ran: Counter[str] = field(default_factory=Counter)
    fixtures: Counter[str] = field(default_factory=Counter)
    files: Counter[str] = field(default_factory=Counter)


def count_once(arrived: Sequence[Shard], count: int) -> tuple[list[Case], list[str]]:
    """The cases of all the shards with each test once, and the reasons why they cannot be trusted, if any."""
    shards = {shard.index: shard for shard in arrived}
    ledgers = {index: _read(shard.ledger or "") for index, shard in shards.items()}
    fixtures = {name for ledger in ledgers.values() for name in ledger.fixtures}
    cases, repeated = _merged(shards, fixtures)
    problems = []
    if lost := [str(index) for index in range(count) if index not in shards]:
        problems.append(f"there is no result from shard {', '.join(lost)} of {count}")
    else:
        problems += _against_ledgers(ledgers)
        problems += _against_rotation(shards, _runners(ledgers))
    was_ours = all(shard.ledger is not None for shard in shards.values())
    if was_ours and not lost and not any(shard.reports for shard in shards.values()):
        runners = _runners(ledgers)
        if not runners:
            problems.append(f"no pytest, GoogleTest or CTest run was split, so every shard did the same; {_NAME_IT}")
        elif "gtest" in runners:
            problems.append("the tests of a split GoogleTest run cannot be counted without its reports")
    if repeated:
        advice = (
            f"call pytest, ctest or a GoogleTest program directly, or {_NAME_IT}"
            if was_ours
            else "a suite that names MATRIX_SHARD must choose the shard's tests itself"
        )
        problems.append(f"{_some(repeated)} ran in more than one shard; {advice}")
    return cases, problems


def _read(text: str) -> _Ledger:
    ledger = _Ledger()
    kinds = {"c": ledger.collected, "r": ledger.ran, "f": ledger.fixtures, "=": ledger.files}
    for line in text.split("\n"):
        with suppress(KeyError, ValueError):  # a line that a crash cut off
            kinds[line[:1]][json.loads(line[2:])] += 1
    return ledger


def _merged(shards: Mapping[int, Shard], fixtures: Collection[str]) -> tuple[list[Case], list[str]]:
    """Two programs may each have a test of one name. Their reports tell them apart, if all shards name those alike."""
    by_report = len({frozenset(shard.reports) for shard in shards.values()}) == 1
    cases: list[Case] = []
    first_seen: dict[tuple[str, str, int], int] = {}
    repeated = []
    for _, shard in sorted(shards.items()):
        seen: Counter[tuple[str, str]] = Counter()
        for report, case in ((report, case) for report, found in shard.reports.items() for case in found):
            test = report * by_report, case.name
            seen[test] += 1
            position = first_seen.setdefault((*test, seen[test]), len(cases))
            if position == len(cases):
                cases.append(case)
                continue
            cases[position] = max(cases[position], case, key=lambda each: SEVERITY[each.outcome])
            if case.name not in fixtures and case.message != _COLLECTION_FAILURE:
                repeated.append(case.name)
    return cases, list(dict.fromkeys(repeated))


def _against_ledgers(ledgers: Mapping[int, _Ledger]) -> Iterator[str]:
    first = ledgers[0].collected
    for index, ledger in ledgers.items():
        if uneven := (first - ledger.collected) + (ledger.collected - first):
            yield f"shards 0 and {index} collected different tests: only one has {_some(uneven)}"
            return
    ran = sum((ledger.ran for ledger in ledgers.values()), Counter[str]())
    if missing := first - ran:
        yield f"no shard ran {_some(missing)}, of {first.total()} collected"
    if surplus := ran - first:
        yield f"{_some(surplus)} ran more often than collected"


def _against_rotation(shards: Mapping[int, Shard], runners: set[str]) -> Iterator[str]:
    """GoogleTest keeps no ledger, but every shard runs every program, which deals its tests out in turn."""
    if "gtest" not in runners or "ctest" in runners:  # whose tests may each write a report
        return
    for report in sorted({report for shard in shards.values() for report in shard.reports}):
        if lacking := [index for index, shard in shards.items() if report not in shard.reports]:
            yield f"shard {min(lacking)} wrote no {report}, which another shard has"
        elif runners == {"gtest"}:
            tallies = [
                Counter(case.name.partition(".")[0] for case in shard.reports[report] if case.message != "disabled")
                for _, shard in sorted(shards.items())
            ]
            totals = [tally.total() for tally in tallies]
            rows = [totals, *([tally[test_suite] for tally in tallies] for test_suite in set().union(*tallies))]
            if totals != sorted(totals, reverse=True) or any(max(row) - min(row) > 1 for row in rows):
                yield f"the shards ran different GoogleTest programs or filters for {report}; {_NAME_IT}"


def _runners(ledgers: Mapping[int, _Ledger]) -> set[str]:
    """Each starts the names of its files in the ledger with its own."""
    return {name.partition("-")[0] for ledger in ledgers.values() for name in ledger.files}


def _some(names: Collection[str]) -> str:
    shown = ", ".join(sorted(names)[:3]) + ", ..." * (len(names) > 3)
    return f"{len(names)} test{'s' * (len(names) > 1)} ({shown})"
