"""An entry beside its change since the baseline: one row of the page's table, of `summary.md` and of the terminal's."""

import shlex
from dataclasses import dataclass
from functools import cached_property

from orchestrator.artifacts.verdicts import ArtifactComparison, Verdict
from orchestrator.report.comparison_text import with_repeats
from orchestrator.report.news import NewsItem, news_of, run_news
from orchestrator.report.wording import EVIDENCE, ShownStatus, Tile, counted, listed, shown_status
from orchestrator.results.problems import problems
from orchestrator.results.record import Difference, EntryChange, EntryResult, Phase, Problem, Run, TestChanges
from orchestrator.results.toolchain import describe


@dataclass(frozen=True)
class EntryView:
    run: Run
    entry: EntryResult
    status: ShownStatus
    change: EntryChange | None

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def evidence(self) -> str:
        return EVIDENCE[self.entry.evidence]

    @property
    def toolchain(self) -> str:
        return describe(self.entry.toolchain)

    @property
    def on_host(self) -> bool:
        return self.entry.inputs is not None and self.entry.inputs.engine == "embedded"

    @property
    def failed_phases(self) -> list[Phase]:
        return [phase for phase in self.entry.phases if not phase.ok]

    @property
    def phase_ending(self) -> str:
        """The word for a phase of this entry that did not end well."""
        return "cancelled" if self.status in (ShownStatus.CANCELLED, ShownStatus.NO_RESULT) else "failed"

    @cached_property
    def problems(self) -> list[Problem]:
        return problems(self.entry)

    @cached_property
    def news(self) -> list[NewsItem]:
        return news_of(self.entry, self.status, self.change)

    @property
    def toolchain_changes(self) -> list[Difference]:
        """Each once: a compiler that was both found and used is listed twice in the record."""
        distinct: dict[tuple[str | None, str | None], Difference] = {}
        for difference in self.change.differences if self.change else []:
            if difference.kind == "toolchain":
                distinct.setdefault((difference.old, difference.new), difference)
        return list(distinct.values())

    @property
    def verdict(self) -> Verdict | None:
        return self.change.comparison.verdict if self.change and self.change.comparison else None

    @property
    def changed_artifacts(self) -> list[ArtifactComparison]:
        artifacts = self.change.comparison.artifacts if self.change and self.change.comparison else []
        return [artifact for artifact in artifacts if artifact.verdict is not Verdict.IDENTICAL]

    @property
    def changed_with_repeats(self) -> list[tuple[ArtifactComparison, str | None]]:
        return list(with_repeats(self.changed_artifacts))

    @property
    def causes(self) -> list[str]:
        return list(dict.fromkeys(cause.cause for artifact in self.changed_artifacts for cause in artifact.causes))

    @property
    def bytes_text(self) -> str:
        """Such as "different: device-code"; empty without a verdict."""
        return f"{self.verdict}: {', '.join(self.causes)}" if self.causes else self.verdict or ""

    @property
    def unopened(self) -> str:
        """Belongs beside the verdict of `--against`, which says nothing about a change that the build did not read."""
        files = self.change.unopened if self.change and self.verdict and self.run.against else []
        return f"the build never opened {listed(files)}" if files else ""

    @property
    def why_no_verdict(self) -> str:
        """Empty where there is a verdict, or nobody expects one."""
        if self.verdict or not self.entry.artifacts:
            return ""
        return (self.change and self.change.reason) or "no earlier run"

    @property
    def test_changes(self) -> TestChanges:
        return self.change.tests if self.change else TestChanges()

    @property
    def remarks(self) -> list[str]:
        """What the status alone does not tell."""
        unstable = sum(repetition.unstable for repetition in self.entry.repetitions)
        return [counted(unstable, "unstable test"), *self.entry.notes] if unstable else self.entry.notes

    @property
    def repeat_command(self) -> str:
        """For a reader who comes later, or has another checkout: it names the commit, where there is one."""
        command, source = self.entry.repeat_command, self.run.source
        if command and source and source.commit and " --ref " not in command:
            return f"{command} --ref {shlex.quote(source.commit[:12])}"
        return command

    @property
    def repeat_caveat(self) -> str:
        """What that command cannot bring back."""
        source = self.run.source
        if not (source and source.commit):
            return "This run has no one commit, so the command builds the files as they are when it is run."
        return "This run also had uncommitted changes, which the command leaves out." if source.dirty else ""


def entry_views(run: Run) -> list[EntryView]:
    """In the matrix's order."""
    changes = {change.entry: change for change in run.changes}
    return [EntryView(run, entry, shown_status(run, entry), changes.get(entry.name)) for entry in run.entries]


def worst_first(views: list[EntryView]) -> list[EntryView]:
    return sorted(views, key=lambda view: list(ShownStatus).index(view.status))


def changed_by_entry(views: list[EntryView]) -> dict[str, list[ArtifactComparison]]:
    return {view.name: view.changed_artifacts for view in views if view.changed_artifacts}


def news_tile(views: list[EntryView]) -> Tile:
    has_baseline = any(view.change and view.change.baseline_status for view in views)
    return run_news((view.news for view in views), has_baseline=has_baseline)


def news_line(views: list[EntryView]) -> str:
    """Such as "Since main: 2 new failures, 1 test fixed"; empty without a baseline."""
    if not any(view.change and view.change.baseline_status for view in views):
        return ""
    line = news_tile(views).line
    differing = sum(view.verdict is Verdict.DIFFERENT for view in views)
    binaries = f"; bytes differ on {counted(differing, 'entry', 'entries')}" * bool(differing)
    return f"Since {views[0].run.against or 'the previous run'}: {line[0].lower()}{line[1:]}{binaries}"


def baseline_name(run: Run) -> str | None:
    baselines = {change.baseline_run for change in run.changes}
    if not baselines or run.against:
        return run.against
    return f"run {baselines.pop()}" if len(baselines) == 1 else "each entry's previous run"
