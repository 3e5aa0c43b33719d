"""Whether `known_failure` describes a failure. What it does not describe, it must not hide."""

import re
from fnmatch import fnmatchcase
from pathlib import Path

from orchestrator.execute.result import Failure
from orchestrator.matrix.entry import KnownFailure
from orchestrator.results import logs
from orchestrator.results.cases import Case


def describes(known: KnownFailure, failure: Failure, run_folder: Path) -> bool:
    def matches(*texts: str) -> bool:
        return bool(known.log and re.search(known.log, "\n".join(texts), re.M))

    def is_in_log() -> bool:
        return bool(known.log and failure.log and logs.has_match(run_folder / failure.log, known.log))

    if failure.hides_tests:
        return False
    if not failure.cases:  # a line in the log explains neither a crash nor a timeout that came after it
        return matches(failure.reason) or (not failure.cut_short and is_in_log())
    if known.tests and not all(_is_named(case, known.tests) for case in failure.cases):
        return False
    if not known.log or all(matches(case.name, case.message, case.output) for case in failure.cases):
        return True
    # The log is that of all the tests, so it speaks only for those that are named too.
    return bool(known.tests or failure.is_whole_script) and is_in_log()


def _is_named(case: Case, globs: tuple[str, ...]) -> bool:
    names = case.name, case.label, re.split(r"::|\.", case.name)[-1]
    return any(name == glob or fnmatchcase(name, glob) for name in names for glob in globs)
