"""What went wrong in an entry beyond its failed tests, in a form that two runs can be compared by."""

import re

from orchestrator.results.record import EntryResult, Phase, Problem, Status, Suite

WHOLE_ENTRY = "entry"
_BEFORE_TESTS = ("image", "setup", "toolchain", "build", "install", "artifacts", "load")
_LINES_BEFORE_AN_ERROR = 2
_TEMPORARY_NAME = re.compile(r"(?<=/tmp/)[^/\s]+")
_NUMBER = re.compile(r"-?\b(?:0x[0-9a-fA-F]+|\d+(?:\.\d+)?(?:e[-+]?\d+)?)\b")


def problems(entry: EntryResult) -> list[Problem]:
    """Empty for an entry that did not fail, and for one whose failed tests tell the whole story."""
    if entry.status not in (Status.FAILED, Status.ERROR):
        return []
    reason = entry.reason or entry.status.value
    stopped = [phase for phase in entry.phases if not phase.ok and phase.name in _BEFORE_TESTS]
    found = [Problem(place=phase.name, reason=reason, error=_error_line(phase)) for phase in stopped[:1]]
    found += [
        Problem(place=f"check {check.name} of {check.artifact}", reason=f"the check {check.name} failed: {check.found}")
        for check in entry.checks
        if not check.passed
    ]
    found += [problem for suite in entry.suites if (problem := _suite_problem(entry, suite))]
    unexplained = not found and not (entry.tests.failed or entry.tests.errored)
    if unexplained or (entry.status is Status.ERROR and not stopped):
        found.append(Problem(place=WHOLE_ENTRY, reason=reason))
    return found


def _suite_problem(entry: EntryResult, suite: Suite) -> Problem | None:
    name = phase_of_suite(suite.name)
    failed = [phase for phase in entry.phases if phase.name == name and not phase.ok]
    has_broken_tests = suite.tests.failed or suite.tests.errored
    # Release 0.1 recorded no `problem`. A shell gives 126 and more for a program that could not start or was killed.
    crashed = any((phase.exit_code or 0) >= 126 for phase in failed)
    if suite.ok or (has_broken_tests and not suite.problem and not crashed):
        return None
    error = _error_line(failed[0]) if failed and not has_broken_tests else ""
    return Problem(place=name, reason=suite.problem or suite.reason or f"{name} failed", error=error)


def _error_line(phase: Phase) -> str:
    if not phase.first_error_line:
        return ""
    position = min(phase.first_error_line - 1, _LINES_BEFORE_AN_ERROR)
    return "".join(phase.first_errors[position : position + 1]).strip()


def phase_of_suite(suite: str) -> str:
    return f"test:{suite}" if suite else "test"


def reach(found: list[Problem]) -> int:
    """How far an entry with these problems got. The number is larger for a later phase."""
    stops = (_BEFORE_TESTS.index(problem.place) for problem in found if problem.place in _BEFORE_TESTS)
    return min(stops, default=len(_BEFORE_TESTS))


def gist(message: str) -> str:
    """Without what differs each time the same thing goes wrong: lines, addresses, measured values, temporary names."""
    return _NUMBER.sub("0", _TEMPORARY_NAME.sub("", message))


def cause_of(problem: Problem) -> tuple[str, str]:
    """Equal for two problems that are the same one."""
    return problem.place, gist(problem.error or problem.reason)
