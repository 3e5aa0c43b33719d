"""An entry's status, from what happened in it."""

from pathlib import Path

from orchestrator.execute.result import Failure
from orchestrator.matrix.entry import Entry
from orchestrator.results.record import EntryResult, Evidence, Status
from orchestrator.run.known_failures import describes

_SHOWN_REASONS = 3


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
    unknown = [failure for failure in failures if not (known and describes(known, failure, run_folder))]
    # Whoever leases a card wants tests on it, so another suite's passes make up for none that were skipped there.
    skipped = [
        suite for suite in result.suites if suite.ok and not suite.tests.passed and not entry.test[suite.name].may_skip
    ]
    wanted = [suite for suite in skipped if entry.devices_for_suite(suite.name) or not result.tests.passed]
    result.incomplete |= bool(wanted and not unknown)
    if unknown and all(failure.of_shards for failure in unknown):
        result.status, result.reason = Status.ERROR, _reasons(unknown) + f"; {untested}" * bool(untested)
    elif unknown:
        result.status, result.reason = Status.FAILED, _reasons(unknown)
    elif failures and known:
        result.status, result.reason = Status.KNOWN_FAILURE, f"{known.reason} ({_reasons(failures)})"
    elif not entry.test or untested:
        result.status, result.reason = Status.BUILT, untested or "it has no tests"
    elif not result.tests.passed:
        result.status, result.reason = Status.BUILT, f"all {result.tests.skipped} tests were skipped"
    elif wanted:
        result.status = Status.BUILT
        result.reason = (
            f"all {wanted[0].tests.skipped} tests of the suite {wanted[0].name} were skipped, although it had a device;"
            " if that is in order, give it `may_skip: true`"
        )
    else:
        result.status, result.reason = Status.PASSED, None
        on_device = any(suite.tests.passed and entry.devices_for_suite(suite.name) for suite in result.suites)
        result.evidence = Evidence.TESTED_ON_DEVICE if on_device else Evidence.TESTED_ON_CPU
        if entry.vendor != "cpu" and not any(map(entry.devices_for_suite, entry.test)):
            result.notes.append("tested without a device, since the entry has no `gpu`")
    if result.status is not Status.BUILT:
        result.notes += [f"no test of the suite {suite.name} passed" for suite in skipped]
    if known and not failures and (result.status is Status.PASSED or not entry.test):
        result.unexpected_pass = True
        result.notes.append(f"unexpected pass: remove `known_failure` ({known.reason}) if it is fixed")
