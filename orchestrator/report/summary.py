"""`summary.md`, for a pull request: the table, what is new, what broke, the binaries and the steps.

No line starts with users' text, which could begin a list, a heading or one of GitLab's commands.
"""

from collections.abc import Mapping

from orchestrator.report.comparison_text import shipping_notes
from orchestrator.report.entry_view import EntryView, baseline_name, changed_by_entry, entry_views, news_line
from orchestrator.report.groups import failure_groups, problem_groups
from orchestrator.report.headline import headline
from orchestrator.report.kernel_table import KernelRow, kernel_rows, kernel_tally, table_markdown
from orchestrator.report.markdown import as_code, as_text, markdown_table
from orchestrator.report.steps import hosts, step_story
from orchestrator.report.wording import ShownStatus, counted, counts_text, listed, run_warning
from orchestrator.results.cases import CaseColumns
from orchestrator.results.record import Evidence, Run
from orchestrator.results.runs import StoredRun

LISTED_LINES = 20


def summary_markdown(stored: StoredRun, cases: Mapping[str, CaseColumns] | None = None) -> str:
    """`cases` spares reading them, for a caller that has each entry's by its name."""
    run = stored.run
    views = entry_views(run)
    warning, kernels = run_warning(run), kernel_rows(changed_by_entry(views))
    blocks = [
        [f"**{as_text(headline(run))}**"],
        [f"> {warning}"] if warning else [],
        news_lines(views, kernels),
        entry_table(views),
        [_origin(run)],
        new_failure_lines(views),
        failure_lines(stored, cases),
        binary_lines(views, kernels),
        step_lines(views),
    ]
    return "\n\n".join("\n".join(lines) for lines in blocks if lines) + "\n"


def entry_table(views: list[EntryView]) -> list[str]:
    return markdown_table(("Platform", "Result", "Affected", "Build", "Tests", "Bytes", "Notes"), map(_cells, views))


def news_lines(views: list[EntryView], kernels: list[KernelRow]) -> list[str]:
    tally = f"; {kernel_tally(kernels)}" if kernels else ""
    return [as_text(line + tally)] if (line := news_line(views)) else []


def new_failure_lines(views: list[EntryView]) -> list[str]:
    places: dict[str, list[str]] = {}
    for view in views:
        for test in view.test_changes.broke:
            places.setdefault(test, []).append(view.name)
    return _list("New failures:", [f"{as_code(test)} on {as_text(listed(names))}" for test, names in places.items()])


def failure_lines(stored: StoredRun, cases: Mapping[str, CaseColumns] | None = None) -> list[str]:
    """Problems with their first errors, then failed tests by message."""
    views = [view for view in entry_views(stored.run) if view.status.tone == "bad"]
    items = []
    for group in problem_groups(views):
        problem, names = group[0][1], listed([view.name for view, _ in group])
        error = f": {as_code(problem.error)}" if problem.error else ""
        items.append(f"{as_text(names)}: {as_text(problem.reason)}{error}")
    tested = [view.entry for view in views if view.entry.tests.failed or view.entry.tests.errored]
    columns = {entry.name: cases[entry.name] if cases else stored.cases(entry) for entry in tested}
    for failure in failure_groups(columns):
        first = next(iter(failure.tests))
        tests = as_code(first) + f" and {counted(len(failure.tests) - 1, 'other')}" * (len(failure.tests) > 1)
        items.append(f"{as_text(listed(list(failure.entries)))}: {tests}: {as_code(failure.title)}")
    return _list("What broke:", items)


def step_lines(views: list[EntryView]) -> list[str]:
    names: dict[str, list[str]] = {}
    for view in views:
        if story := step_story(view.entry):
            names.setdefault(story, []).append(view.name)
    return _list("Steps:", [as_text(f"{listed(each)}: {story}") for story, each in names.items()], mark="↻")


def binary_lines(views: list[EntryView], kernels: list[KernelRow]) -> list[str]:
    notes = _list("Before shipping:", list(map(as_text, shipping_notes(changed_by_entry(views)))), mark="△")
    table = table_markdown(kernels, as_text, limit=LISTED_LINES)
    return [*notes, "", *table] if notes and table else notes or table


def _list(heading: str, items: list[str], *, mark: str = "✕") -> list[str]:
    more = [f"- and {len(items) - LISTED_LINES:,} more"] * (len(items) > LISTED_LINES)
    return [heading, "", *(f"- {mark} {item}" for item in items[:LISTED_LINES]), *more] if items else []


def _origin(run: Run) -> str:
    origin = f"Run {run.id}"
    if run.source and run.source.commit:
        origin += f" of {run.source.commit[:12]}" + " with uncommitted changes" * run.source.dirty
    if baseline := baseline_name(run):
        origin += f", compared with {baseline}"
    return f"{as_text(origin)}."


def _cells(view: EntryView) -> list[str]:
    entry, status = view.entry, view.status
    result = f"{status.symbol} {status.label}"
    news = [each.phrase for each in view.news]
    untold = [part for part in (entry.reason or "").split("; ") if not any(part in phrase for phrase in news)]
    notes = [*news, *untold, *view.remarks, hosts(entry)]
    if view.toolchain or view.on_host:
        notes.append(f"{view.toolchain} (host toolchain)" if view.on_host else view.toolchain)
    return [
        as_text(entry.name),
        f"**{result}**" if status.tone == "bad" else result,
        "–" if entry.affected is None else "yes" if entry.affected else "no",
        _build(view),
        _tests(view),
        as_text("; ".join(filter(None, [view.bytes_text, view.unopened])))
        or ("not compared" if entry.artifacts else "–"),
        as_text("; ".join(filter(None, notes))),
    ]


def _build(view: EntryView) -> str:
    entry = view.entry
    if stopped := [phase for phase in view.failed_phases if phase.name.partition(":")[0] != "test"]:
        return f"{as_text(stopped[0].name)} {view.phase_ending}"
    if any(not check.passed for check in entry.checks):
        return "check failed"
    if entry.evidence is Evidence.NONE:
        return "–"
    reached = view.evidence if entry.evidence in (Evidence.INSTALLED, Evidence.LOADED) else "built"
    return reached + " (reused)" * entry.build_reused


def _tests(view: EntryView) -> str:
    entry = view.entry
    if entry.tests.total:
        return counts_text(entry.tests) + " (on device)" * (entry.evidence is Evidence.TESTED_ON_DEVICE)
    if view.status is ShownStatus.PASSED:
        return "exit code 0"
    return "no results" if entry.suites else "not run"
