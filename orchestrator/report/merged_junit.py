"""`junit.xml`: every entry as a suite, with a case of its own for whatever its tests do not show.

It is written as text, which spares building a tree of a million elements.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache
from html import escape

from orchestrator.report.entry_view import EntryView, entry_views
from orchestrator.report.wording import ShownStatus, moment, plain, run_warning
from orchestrator.results.cases import LETTERS, Case, CaseColumns, Outcome
from orchestrator.results.record import Run

_NOT_PLAIN = re.compile(r"""[^ -~]|[&<>"']""")
_TAGS = {"s": "skipped", "f": "failure", "e": "error"}
_STATUS_OUTCOMES = {
    ShownStatus.PASSED: Outcome.PASSED,
    ShownStatus.FAILED: Outcome.FAILED,
    ShownStatus.ERROR: Outcome.ERRORED,
    ShownStatus.CANCELLED: Outcome.ERRORED,
    ShownStatus.NO_RESULT: Outcome.ERRORED,
}


def merged_junit(run: Run, cases: Mapping[str, CaseColumns]) -> str:
    """`cases` holds each entry's by its name."""
    quote = cache(_attribute)  # entries share their test names
    parts: list[str] = []
    totals: Counter[str] = Counter()
    for view in entry_views(run):
        entry = view.entry
        columns = _excusing_known_failure(view, cases[entry.name])
        if not _tests_tell_all(view, columns):
            columns = _with_case(columns, _own_case(view))
        counts = Counter({letter: columns.outcomes.count(letter) for letter in LETTERS.values()})
        totals += counts
        started = moment(entry.started_at or run.started_at, "%Y-%m-%dT%H:%M:%S")
        parts.append(
            f'<testsuite name="{quote(entry.name)}" {_totals(counts)} time="{entry.seconds:.3f}"'
            f' timestamp="{started}" hostname="{quote(entry.host or run.host)}">\n'
        )
        parts.append("".join(_elements(entry.name, columns, quote)))
        parts.append("</testsuite>\n")
    if (warning := run_warning(run)) and not totals["e"]:
        totals["e"] += 1
        parts.append(
            f'<testsuite name="samebuild" {_totals(Counter("e"))}>'
            f'<testcase classname="samebuild" name="run"><error message="{warning}"/></testcase></testsuite>\n'
        )
    head = f'<testsuites name="samebuild {quote(run.id)}" {_totals(totals)} time="{run.seconds:.3f}">\n'
    return "".join(['<?xml version="1.0" encoding="utf-8"?>\n', head, *parts, "</testsuites>\n"])


def _tests_tell_all(view: EntryView, columns: CaseColumns) -> bool:
    """Whether the entry passed with tests, or failed in no way but by tests that say so."""
    if view.status is ShownStatus.PASSED:
        return bool(columns.names)
    return view.status is ShownStatus.FAILED and bool(columns.where("fe")) and not view.problems


def _own_case(view: EntryView) -> Case:
    entry, status = view.entry, view.status
    output = [line for phase in view.failed_phases for line in phase.first_errors]
    output += [f"{check.name} of {check.artifact}: {check.found}" for check in entry.checks if not check.passed]
    name = view.failed_phases[0].name if view.failed_phases else "entry"
    message = f"{status.label}: {entry.reason}" if entry.reason else status.label
    return Case("", name, _STATUS_OUTCOMES.get(status, Outcome.SKIPPED), 0.0, message, "\n".join(output))


def _excusing_known_failure(view: EntryView, columns: CaseColumns) -> CaseColumns:
    """As pytest writes an expected failure, so that a CI service agrees with the exit code."""
    if view.status is not ShownStatus.KNOWN_FAILURE:
        return columns
    messages = list(columns.messages)
    for position in columns.where("fe"):
        messages[position] = f"known failure: {messages[position]}"
    return columns._replace(outcomes=columns.outcomes.replace("f", "s").replace("e", "s"), messages=messages)


def _with_case(columns: CaseColumns, case: Case) -> CaseColumns:
    return CaseColumns(
        [*columns.suites, case.suite],
        [*columns.names, case.name],
        columns.outcomes + LETTERS[case.outcome],
        [*columns.seconds, case.seconds],
        [*columns.messages, case.message],
        [*columns.outputs, case.output],
    )


def _elements(entry: str, columns: CaseColumns, quote: Callable[[str], str]) -> list[str]:
    classes = {suite: quote(f"{entry}.{suite}" if suite else entry) for suite in set(columns.suites)}
    endings = ["/>"] * len(columns.names)
    for position in columns.where("sfe"):
        tag, output = _TAGS[columns.outcomes[position]], columns.outputs[position]
        text = output and escape(plain(output), quote=False)
        endings[position] = f'><{tag} message="{quote(columns.messages[position])}">{text}</{tag}></testcase>'
    times = map(cache("{:.3f}".format), columns.seconds)
    return [
        f'<testcase classname="{classes[suite]}" name="{name}" time="{time}"{ending}\n'
        for suite, name, time, ending in zip(columns.suites, map(quote, columns.names), times, endings, strict=True)
    ]


def _totals(counts: Counter[str]) -> str:
    return f'tests="{counts.total()}" failures="{counts["f"]}" errors="{counts["e"]}" skipped="{counts["s"]}"'


def _attribute(text: str) -> str:
    if not _NOT_PLAIN.search(text):
        return text
    return escape(plain(text)).replace("\n", "&#10;").replace("\r", "&#13;").replace("\t", "&#9;")
