"""An entry's status, from what happened in it."""

import re
from fnmatch import fnmatchcase
from pathlib import Path

from orchestrator.execute.result import Failure
from orchestrator.matrix.entry import Entry, KnownFailure
from orchestrator.results import logs
from orchestrator.results.record import EntryResult, Evidence, Status

_SHOWN_REASONS = 3


def _is_known(failure: Failure, known: KnownFailure, run_folder: Path) -> bool:
    """Each failed test must be accounted for, so that a new one is not hidden by an old one in the same log."""
    if failure.cases and known.tests:
        names = [(case.name, case.label, re.split(r"::|\.", case.name)[-1]) for case in failure.cases]
        if not all(any(n == glob or fnmatchcase(n, glob) for n in each for glob in known.tests) for each in names):
            return False
        if not known.log:
            return True
    if not known.log:
        return False
    if len(failure.cases) > 1 and not known.tests:
        return all(re.search(known.log, f"{case.name}\n{case.message}\n{case.output}", re.M) for case in failure.cases)
    told = [failure.reason, *(f"{case.message}\n{case.output}" for case in failure.cases)]
    return bool(
        re.search(known.log, "\n".join(told), re.M)
        or (failure.log and logs.has_match(run_folder / failure.log, known.log))
    )


def _reasons(failures: list[Failure]) -> str:
    reasons = list(dict.fromkeys(failure.reason for failure in failures))
    return "; ".join(reasons[:_SHOWN_REASONS]) + f"; and {len(reasons) - _SHOWN_REASONS} more" * (
        len(reasons) > _SHOWN_REASONS
    )


def conclude(
    result: EntryResult, entry: Entry, failures: list[Failure], run_folder: Path, *, untested: str | None
) -> None:
    """`untested` is why the tests did not run, where the entry has some."""
    known = entry.known_failure
    if unknown := [failure for failure in failures if not (known and _is_known(failure, known, run_folder))]:
        result.status, result.reason = Status.FAILED, _reasons(unknown)
    elif failures and known:
        result.status, result.reason = Status.KNOWN_FAILURE, f"{known.reason} ({_reasons(failures)})"
    elif not entry.test or untested:
        result.status, result.reason = Status.BUILT, untested or "it has no tests"
    elif not result.tests.passed:
        result.status, result.incomplete = Status.BUILT, True
        result.reason = f"all {result.tests.skipped} tests were skipped" if result.tests.skipped else "no test ran"
    else:
        result.status, result.reason = Status.PASSED, None
        on_device = any(step.lease for step in result.steps if step.name.startswith("test"))
        result.evidence = Evidence.TESTED_ON_DEVICE if on_device else Evidence.TESTED_ON_CPU
        result.notes += [f"no test of the suite {each.name} passed" for each in result.suites if not each.tests.passed]
        if entry.vendor != "cpu" and not on_device:
            result.notes.append("tested without a device, since the entry has no `gpu`")
    if known and not failures and (result.status is Status.PASSED or not entry.test):
        result.unexpected_pass = True
        result.notes.append(f"unexpected pass: remove `known_failure` ({known.reason}) if it is fixed")
