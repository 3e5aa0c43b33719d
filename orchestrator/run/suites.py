"""Judging an entry's suites from their exit codes and JUnit files, over their shards and the rounds of `--repeat`."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.errors import UnreadableReportError
from orchestrator.execute.phases import as_failed
from orchestrator.execute.result import Failure, SuiteRun
from orchestrator.execute.testing import PYTEST_FOUND_NONE, may_be_report
from orchestrator.matrix.entry import Entry
from orchestrator.results.cases import BROKEN, SEVERITY, Case, Outcome, count, save_cases
from orchestrator.results.logs import last_text
from orchestrator.results.masking import Masker
from orchestrator.results.record import EntryResult, Phase, Repetition, Suite
from orchestrator.shards.counting import Shard, count_once

if TYPE_CHECKING:
    from orchestrator.results.junit import JUnitReport

_WHOLE_SCRIPT = "(the script as a whole)"
_STOPPED_EARLY = (
    "the script may have stopped before its end, so `known_failure` does not apply; make the command that fails the"
    " script's last, or give it a suite of its own"
)
_DEPTH_OF_RESULTS = len(("entries", "ENTRY", "junit", "SUITE"))
_FIRST_SHELL_CODE = 126
"""From here on an exit code is the shell's, and no runner's way to say that tests failed."""
_PYTEST_ABORTED = (3, 4)
_CTEST_PROGRESS = re.compile(r"^ *(\d+)/(\d+) Test +#", re.M)
_PYTEST_STOPPING = re.compile(r"^!+ (stopping after|[\w.]*Interrupt|_pytest\.outcomes\.Exit)", re.M)


@dataclass(frozen=True)
class _Judged:
    phase: Phase
    cases: list[Case]
    failures: list[Failure]
    kept: Sequence[str]
    """Its files that are no reports."""
    shard: Shard


def judge(
    result: EntryResult, entry: Entry, runs: Sequence[SuiteRun], run_folder: Path, masker: Masker, *, rounds: int
) -> list[Failure]:
    """Adds the suites, their phases and their tests to `result`."""
    everything: list[Case] = []
    all_failures: list[Failure] = []
    for name in dict.fromkeys(run.suite for run in runs):
        with_junit = entry.wants_junit(name)
        judged = [
            _judge(run, run_folder, masker) if with_junit else _by_exit_code(run) for run in runs if run.suite == name
        ]
        by_round = [
            [each for each in judged if each.phase.round == number]
            for number in sorted({each.phase.round for each in judged})
        ]
        failures = [failure for each in judged for failure in each.failures]
        rounds_cases = [_joined(shards, entry.test[name].shards, failures) for shards in by_round]
        cases = _worst(rounds_cases)
        phases = [each.phase for each in judged]
        if not any(failure.hides_tests for failure in failures) and (lack := _too_few(entry, name, rounds_cases)):
            failures.append(Failure(f"{phases[0].name}: {lack}", phases[0].log, hides_tests=True))
            phases = [as_failed(phase, run_folder) for phase in phases]
        suite = Suite(
            name=name,
            ok=not failures,
            tests=count(cases),
            reason=failures[0].reason if failures else None,
            problem=next((failure.reason for failure in failures if failure.hides_tests), None),
            files=[file for each in judged for file in each.kept],
        )
        result.suites.append(suite)
        result.phases += phases
        if rounds > 1:
            result.repetitions += _repetitions(name, by_round)
        all_failures += failures
        everything += cases
    result.phases.sort(key=lambda phase: phase.started_at if phase.name.startswith("test") else 0)
    result.notes += dict.fromkeys(f"{run.phase.name}: {note}" for run in runs for note in run.notes)
    result.tests = count(everything)
    if everything:
        save_cases(run_folder / result.folder, everything)
    return all_failures


def _joined(shards: list[_Judged], wanted: int, failures: list[Failure]) -> list[Case]:
    """The tests of one round, each once. Where its shards do not add up, that is added to `failures`."""
    if wanted == 1:
        return shards[0].cases
    cases, problems = count_once([each.shard for each in shards], wanted)
    failures += [Failure(f"{shards[0].phase.name}: {text}", hides_tests=True, of_shards=True) for text in problems]
    return cases or [case for each in shards for case in each.cases]  # without reports, each script is a case


def _too_few(entry: Entry, name: str, by_round: list[list[Case]]) -> str | None:
    """Of the suite as a whole: one shard may well be empty."""
    for cases in by_round:
        tests, wanted = count(cases), entry.test[name].min_passed
        if not tests.total:
            return "no test ran: its report is empty"
        if tests.passed < wanted:
            return f"{tests.passed:,} passed, and `min_passed` is {wanted:,}"
    return None


def _by_exit_code(run: SuiteRun) -> _Judged:
    phase, failure = run.phase, run.failure
    outcome, message = (Outcome.FAILED, failure.reason) if failure else (Outcome.PASSED, "")
    name = (run.suite or "test") + f" (shard {run.shard})" * (run.shard is not None)
    case = Case("", name, outcome, phase.seconds, message, "\n".join(phase.first_errors))
    failures = [replace(failure, cases=[case], is_whole_script=True, hides_tests=failure.cut_short)] if failure else []
    if failure and not failure.cut_short and not run.reached_end:
        failures.append(Failure(f"{phase.name}: {_STOPPED_EARLY}", phase.log, hides_tests=True))
    return _Judged(phase, [case], failures, run.files, Shard(index=run.shard or 0, reports={}, ledger=run.ledger))


def _judge(run: SuiteRun, run_folder: Path, masker: Masker) -> _Judged:
    """A pass needs exit 0 and clean reports. Where the two disagree, the failure says so."""
    phase, failure = run.phase, run.failure
    by_name, problems, kept = _read_reports(run, run_folder, masker)
    reports = by_name.values()
    shard = Shard(index=run.shard or 0, reports={name: each.cases for name, each in by_name.items()}, ledger=run.ledger)
    cases = [case for report in reports for case in report.cases]
    broken = [case for case in cases if case.outcome in BROKEN]
    from_pytest = any(report.from_pytest for report in reports)
    is_empty_shard = from_pytest and run.shard is not None and run.ledger is None and not cases
    if is_empty_shard and phase.exit_code == PYTEST_FOUND_NONE and run.reached_end:
        phase, failure = replace(phase, ok=True, first_errors=[], first_error_line=None), None

    failures = []
    if failure and (failure.cut_short or not broken or (phase.exit_code or 0) >= _FIRST_SHELL_CODE):
        although = ", although its report shows no failure" * bool(cases and not broken and not failure.cut_short)
        failures.append(replace(failure, reason=failure.reason + although, hides_tests=True))
    elif any(report.interrupted for report in reports) or (broken and _gave_up(phase, run_folder, from_pytest)):
        problems.append("the runner stopped before it had run all its tests")
    elif not run.reached_end:
        problems.append(_STOPPED_EARLY)
    if broken:
        names = ", ".join(case.name for case in broken[:3]) + ", ..." * (len(broken) > 3)
        although = "" if failure else ", although the script exited 0"
        failures.append(
            Failure(f"{phase.name}: {len(broken)} of {len(cases)} failed ({names}){although}", phase.log, broken)
        )
    failures += [Failure(f"{phase.name}: {text}", phase.log, hides_tests=True) for text in (*run.problems, *problems)]
    if not failures and not reports:
        reason = f"{phase.name} wrote no JUnit XML into $MATRIX_RESULTS; write some there, or set `junit: false`"
        failures.append(Failure(reason, phase.log, hides_tests=True))
    return _Judged(as_failed(phase, run_folder) if failures and not failure else phase, cases, failures, kept, shard)


def _gave_up(phase: Phase, run_folder: Path, from_pytest: bool) -> bool:
    """After `pytest -x` or `ctest --stop-on-failure`, only the log tells that some tests never ran."""
    text = last_text(run_folder / (phase.log or ""))
    if from_pytest:
        return phase.exit_code in _PYTEST_ABORTED or bool(_PYTEST_STOPPING.search(text))
    return any(done != total for done, total in _CTEST_PROGRESS.findall(text)[-1:])


def _read_reports(
    run: SuiteRun, run_folder: Path, masker: Masker
) -> tuple[dict[str, "JUnitReport"], list[str], list[str]]:
    """Its reports by their paths in `$MATRIX_RESULTS`, what is wrong with any, and its other files."""
    from orchestrator.results.junit import read_report

    reports, problems, kept = {}, [], []
    for file in run.files:
        path = run_folder / file
        try:
            report = read_report(path, suite=run.suite) if may_be_report(file) else None
        except UnreadableReportError as error:
            problems.append(str(error).replace(f"{path.parent}/", ""))
            continue
        if not report:
            kept.append(file)
            continue
        if report.contradiction:
            problems.append(f"{path.name} contradicts itself: {report.contradiction}")
        if masker:
            masked = [
                case._replace(
                    name=masker.text(case.name), message=masker.text(case.message), output=masker.text(case.output)
                )
                for case in report.cases
            ]
            if masked != report.cases:  # the file spells a secret in a way that only an XML parser sees
                path.unlink()
            report.cases = masked
        reports[file.split("/", _DEPTH_OF_RESULTS)[-1]] = report
    return reports, problems, kept


def _worst(rounds: list[list[Case]]) -> list[Case]:
    """Each test once, as in its worst round. Tests that share a name pair up by their order."""
    if len(rounds) == 1:
        return rounds[0]
    worst: dict[tuple[str, int], Case] = {}
    for cases in rounds:
        seen: Counter[str] = Counter()
        for case in cases:
            seen[case.name] += 1
            key = case.name, seen[case.name]
            if key not in worst or SEVERITY[case.outcome] > SEVERITY[worst[key].outcome]:
                worst[key] = case
    return list(worst.values())


def _repetitions(suite: str, by_round: list[list[_Judged]]) -> list[Repetition]:
    whole = Case(suite, _WHOLE_SCRIPT, Outcome.FAILED)
    failed = [
        {case.label for shard in shards for failure in shard.failures for case in failure.cases or [whole]}
        for shards in by_round
    ]
    tally = Counter(label for labels in failed for label in sorted(labels))
    return [Repetition(test=label, failures=times, rounds=len(by_round)) for label, times in tally.items()]
