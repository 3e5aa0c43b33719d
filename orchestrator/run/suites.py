"""Judging an entry's suites from their exit codes and JUnit files, over their shards and the rounds of `--repeat`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.errors import UnreadableReportError
from orchestrator.execute.phases import as_failed
from orchestrator.execute.result import Failure, SuiteRun
from orchestrator.matrix.entry import Entry
from orchestrator.results.cases import BROKEN, SEVERITY, Case, Outcome, count, save_cases
from orchestrator.results.masking import Masker
from orchestrator.results.record import EntryResult, Phase, Repetition, Suite

_WHOLE_SCRIPT = "(the script as a whole)"


@dataclass(frozen=True)
class _Judged:
    phase: Phase
    cases: list[Case]
    failures: list[Failure]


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
        cases = _worst([[case for shard in shards for case in shard.cases] for shards in by_round])
        failures = [failure for each in judged for failure in each.failures]
        reason = failures[0].reason if failures else None
        result.suites.append(Suite(name=name, ok=not failures, tests=count(cases), reason=reason))
        result.phases += [each.phase for each in judged]
        if rounds > 1:
            result.repetitions += _repetitions(name, by_round)
        all_failures += failures
        everything += cases
    result.phases.sort(key=lambda phase: phase.started_at if phase.name.startswith("test") else 0)
    result.tests = count(everything)
    if everything:
        save_cases(run_folder / result.folder, everything)
    return all_failures


def _by_exit_code(run: SuiteRun) -> _Judged:
    phase, failure = run.phase, run.failure
    outcome, message = (Outcome.FAILED, failure.reason) if failure else (Outcome.PASSED, "")
    name = (run.suite or "test") + f" (shard {run.shard})" * (run.shard is not None)
    case = Case("", name, outcome, phase.seconds, message, "\n".join(phase.first_errors))
    return _Judged(phase, [case], [replace(failure, cases=[case])] if failure else [])


def _judge(run: SuiteRun, run_folder: Path, masker: Masker) -> _Judged:
    """A pass needs exit 0 and clean reports. Where the two disagree, the failure says so."""
    phase, failure = run.phase, run.failure
    cases, problems = _read_reports(run, run_folder, masker)
    failures = [Failure(f"{phase.name}: {problem}", phase.log) for problem in (*run.problems, *problems)]
    if broken := [case for case in cases if case.outcome in BROKEN]:
        names = ", ".join(case.name for case in broken[:3]) + ", ..." * (len(broken) > 3)
        although = "" if failure else ", although the script exited 0"
        reason = f"{phase.name}: {len(broken)} of {len(cases)} failed ({names}){although}"
        failures.append(Failure(reason, phase.log, broken))
    if failure and not (broken and 0 < (phase.exit_code or 0) < 126):
        although = ", although its report shows no failure" * bool(cases and not broken)
        failures.insert(0, replace(failure, reason=failure.reason + although))
    if not failures and not run.reports:
        advice = "write some there, or set `junit: false`"
        failures.append(Failure(f"{phase.name} wrote no JUnit XML into $MATRIX_RESULTS; {advice}", phase.log))
    return _Judged(as_failed(phase, run_folder) if failures and not failure else phase, cases, failures)


def _read_reports(run: SuiteRun, run_folder: Path, masker: Masker) -> tuple[list[Case], list[str]]:
    """Its tests, and why a report could not be read."""
    from orchestrator.results.junit import read_junit

    cases, problems = [], []
    for path in (run_folder / report for report in run.reports):
        try:
            found = read_junit(path, suite=run.suite)
        except UnreadableReportError as error:
            problems.append(str(error).replace(f"{path.parent}/", ""))
            continue
        if masker:
            texts = ("name", "message", "output")
            masked = [case._replace(**{key: masker.text(getattr(case, key)) for key in texts}) for case in found]  # type: ignore[arg-type]
            if masked != found:  # the file spells a secret in a way that only an XML parser sees
                path.unlink()
            found = masked
        cases += found
    return cases, problems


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
