"""Reads a JUnit file into cases, holding no more than one test's output at a time.

lxml streams the file in the encoding that it declares, and junitparser interprets each case that has a result.
"""

import math
import re
import stat
import threading
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from lxml import etree
from lxml.etree import _Element as Element

from orchestrator.errors import UnreadableReportError
from orchestrator.results.cases import BROKEN, SEVERITY, Case, Outcome

MAX_FILE_BYTES = 1 << 30
KEPT_OUTPUT_CHARACTERS = 16_000
KEPT_MESSAGE_CHARACTERS = 1_000

_RESULTS = frozenset({"error", "failure", "skipped"})
_SUITES = frozenset({"testsuite", "testsuites"})
_PYTEST = frozenset({"pytest", "pytest tests"})
_MISHAPS = frozenset({"error", "failure", "flakyerror", "flakyfailure", "rerunerror", "rerunfailure"})
"""What runners count in a header's `errors` and `failures`."""
_ONE_READER = threading.Lock()
"""Reading holds the GIL but gives it up for every chunk, so threads that read at once only slow each other."""
_ERRORS = etree.ErrorTypes
_CUT_OFF = {
    _ERRORS.ERR_TAG_NOT_FINISHED,
    _ERRORS.ERR_GT_REQUIRED,
    _ERRORS.ERR_CDATA_NOT_FINISHED,
    _ERRORS.ERR_ATTRIBUTE_NOT_FINISHED,
}
# The escape character as pytest and ctest write it in XML, then the rest of a terminal sequence.
_COLOUR = re.compile(r"(?:#x1B|\[NON-XML-CHAR-0x1B\])\[[0-9;?]*[A-Za-z]")


@dataclass
class JUnitReport:
    cases: list[Case] = field(default_factory=list)
    contradiction: str | None = None
    """How a header claims failures that no case shows."""
    from_pytest: bool = False
    interrupted: bool = False
    """Whether it shows that its runner was stopped in the middle of a test."""


def read_report(path: Path, *, suite: str) -> JUnitReport | None:
    """The file's cases in order, without terminal colours; or None for XML of another kind, such as a coverage report.

    Raises UnreadableReportError for a file that is missing, empty, cut off, not XML or past a limit.
    """
    reader = _Reader(suite)
    try:
        _check_file(path)
        with _ONE_READER, path.open("rb") as file:
            elements = etree.iterparse(
                file, huge_tree=True, resolve_entities=False, remove_comments=True, remove_pis=True
            )
            _, first = next(elements)
            if not _is_junit(first.getroottree()):
                return None
            reader.add(first)
            for _, element in elements:
                reader.add(element)
    except etree.XMLSyntaxError as error:
        raise UnreadableReportError(f"{path.name}:{error.lineno}: {_explain(error)}") from None
    except ValueError as error:
        raise UnreadableReportError(f"{path.name}: {error}") from None
    except OSError as error:
        raise UnreadableReportError(f"{path.name}: {error.strerror}") from None
    return reader.report


def _check_file(path: Path) -> None:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("not a regular file")
    if not status.st_size:
        raise ValueError("empty; did the test runner crash?")
    if status.st_size > MAX_FILE_BYTES:
        raise ValueError(f"larger than the limit of {MAX_FILE_BYTES >> 20} MiB; have the tests print less")


def _is_junit(document: "etree._ElementTree[Element]") -> bool:
    if _kind(document.getroot()) not in _SUITES:
        return False
    if (declarations := document.docinfo.internalDTD) and declarations.entities():
        raise ValueError("declares XML entities, which no JUnit report needs")
    return True


def _explain(error: etree.XMLSyntaxError) -> str:
    if error.code in (_ERRORS.ERR_DOCUMENT_END, _ERRORS.ERR_RESERVED_XML_NAME):
        return (
            "not valid XML: it has two roots, or other text around its one; have each report written to its own file"
            " (for cmocka, put %g into CMOCKA_XML_FILE)"
        )
    if error.code in _CUT_OFF:
        return f"cut off; did the test runner crash? ({error.msg})"
    return f"not valid XML: {error.msg}"


def _kind(element: Element) -> str:
    return str(element.tag).rpartition("}")[2].lower()


class _Reader:
    """Is given each element once it has ended."""

    def __init__(self, suite: str) -> None:
        self.report = JUnitReport()
        self._suite = suite
        self._mishaps: Counter[Element | None] = Counter()
        self._parent: Element | None = None
        self._pytest_positions: dict[str, int] | None = None

    def add(self, element: Element) -> None:
        kind = "testcase" if element.tag == "testcase" else _kind(element)
        if kind == "testcase":
            self._add_case(element)
        elif kind in _SUITES:
            self._end_suite(element)
        else:
            return
        element.clear()

    def _add_case(self, element: Element) -> None:
        if (parent := element.getparent()) is not self._parent:
            # `junit_suite_name` renames pytest's suite, but not the root above it.
            names = {suite.get("name") for suite in element.iterancestors()}
            self._parent, self._pytest_positions = parent, {} if names & _PYTEST else None
        name, class_name = element.get("name"), element.get("classname")
        outcome, message, output = _PASSED
        has_verdict = element.get("status") or element.get("result")
        if len(element) == 1 and not has_verdict and (skip := element[0]).tag == "skipped":
            outcome, message = Outcome.SKIPPED, _message(skip.get("message") or skip.text)  # often most of a suite
        elif len(element) or has_verdict:
            outcome, message, output = _judge(element)
            self._mishaps[parent] += max(sum(child.tag in _MISHAPS for child in element), outcome in BROKEN)
        if not name and outcome is Outcome.PASSED:  # an interrupted pytest leaves one
            self.report.interrupted = True
            return
        full_name = name or "(unnamed)"
        if class_name and class_name != name:
            full_name = f"{class_name}.{full_name}"
        case = Case(self._suite, full_name, outcome, _seconds(element.get("time", "0")), message, output)
        cases = self.report.cases
        if self._pytest_positions is not None:
            position = self._pytest_positions.setdefault(full_name, len(cases))
            if position < len(cases):
                cases[position] = _one_test(cases[position], case)
                return
        cases.append(case)

    def _end_suite(self, suite: Element) -> None:
        shown = self._mishaps.pop(suite, 0)
        self.report.from_pytest |= suite.get("name") in _PYTEST
        for child in suite.iterchildren("{*}error", "{*}failure"):
            name = f"{suite.get('name', '')} (outside any test)".strip()
            message, text = child.get("message"), child.text
            output = _clip(_COLOUR.sub("", text or message or "").strip())
            self.report.cases.append(Case(self._suite, name, Outcome.ERRORED, 0, _message(message or text), output))
            shown += 1
        claims = {key: int(n) for key in ("errors", "failures") if (n := suite.get(key, "").strip()).isdecimal()}
        if sum(claims.values()) > shown and not self.report.contradiction:
            header = " ".join(f'{key}="{number}"' for key, number in claims.items() if number)
            self.report.contradiction = f"a header says {header}, but its cases show {shown or 'none'}"
        self._mishaps[suite.getparent()] += shown


def _one_test(earlier: Case, later: Case) -> Case:
    """pytest writes a rerun, or a teardown that fails after the test did, as one more element."""
    worst = max(later, earlier, key=lambda case: SEVERITY[case.outcome])
    output = _clip(f"{earlier.output}\n\n{later.output}".strip("\n"))
    return worst._replace(seconds=earlier.seconds + later.seconds, output=output)


def _judge(element: Element) -> tuple[Outcome, str, str]:
    """The outcome, message and output of a case."""
    for child in element:
        child.tag = _kind(child)
    if not any(child.tag in _RESULTS for child in element):
        return _judge_attributes(element)
    from junitparser import Error, Failure, Skipped, TestCase

    case = TestCase.fromelem(element)  # type: ignore[no-untyped-call]
    results = case.result
    errors, failures, skips = ([r for r in results if isinstance(r, kind)] for kind in (Error, Failure, Skipped))
    if errors:
        outcome, deciding = Outcome.ERRORED, errors[0]
    elif failures and not any("!mayfail" in f"{skip.message} {skip.text}" for skip in skips):
        outcome, deciding = Outcome.FAILED, failures[0]
    elif element.get("status", "").lower() == "notrun" and not (skips[0].message or "").startswith("SKIP_"):
        outcome, deciding = Outcome.ERRORED, skips[0]  # ctest could not start it, and lists it as failed
    elif (skips[0].message or "").startswith("SKIP_") and (said := (case.system_out or "").strip()):
        return Outcome.SKIPPED, _message(said.rpartition("\n")[2]), ""  # ctest names only how it was told to skip
    else:
        return Outcome.SKIPPED, _message(skips[0].message or skips[0].text), ""
    texts = [result.text or result.message for result in results] + [case.system_out, case.system_err]
    output = "\n\n".join(text.strip("\n").rstrip() for text in texts if text and not text.isspace())
    return outcome, _message(deciding.message or deciding.text), _clip(_COLOUR.sub("", output))


_PASSED = (Outcome.PASSED, "", "")
_SAID = {
    word: outcome
    for outcome, words in {
        Outcome.SKIPPED: "skip skipped disabled notrun suppressed ignored pending untested inconclusive",
        Outcome.FAILED: "fail failed failure",
        Outcome.ERRORED: "error errored broken aborted crashed timeout timedout undefined",
    }.items()
    for word in words.split()
}


def _judge_attributes(element: Element) -> tuple[Outcome, str, str]:
    status, result = element.get("status", "").lower(), element.get("result", "").lower()
    if outcomes := {_SAID[word] for word in (status, result) if word in _SAID}:
        is_disabled = status in ("disabled", "notrun") and result != "skipped"
        return max(outcomes, key=SEVERITY.__getitem__), "disabled" if is_disabled else "", ""
    # After a skip in a global environment gtest calls every test completed, though it started none:
    # https://github.com/google/googletest/issues/4653
    if result == "completed" and element.get("timestamp", "").startswith(("1970-01-01", "1969-12-31")):
        return Outcome.SKIPPED, "never started", ""
    return _PASSED


def _message(text: str | None) -> str:
    return _COLOUR.sub("", text or "").strip()[:KEPT_MESSAGE_CHARACTERS]


def _clip(text: str) -> str:
    if len(text) <= KEPT_OUTPUT_CHARACTERS:
        return text
    half = KEPT_OUTPUT_CHARACTERS // 2 - 40
    return f"{text[:half]}\n[... the rest is in the JUnit file ...]\n{text[-half:]}"


@lru_cache(4096)
def _seconds(text: str) -> float:
    """Java runners follow the locale: `2,503.1`, `2.503,1` or `0,5`. The last mark is the decimal one."""
    if "," in text:
        whole, _, fraction = text.replace(",", ".").rpartition(".")
        text = f"{whole.replace('.', '')}.{fraction}"
    try:
        seconds = float(text)
    except ValueError:
        return 0.0
    return seconds if 0 <= seconds < math.inf else 0.0
