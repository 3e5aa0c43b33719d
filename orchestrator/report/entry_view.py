"""An entry beside its change since the baseline: one row of the page's table and of `summary.md`."""

from typing import NamedTuple

from orchestrator.artifacts.verdicts import ArtifactComparison, Verdict
from orchestrator.report.comparison_text import with_repeats
from orchestrator.report.wording import EVIDENCE, ShownStatus, counted, shown_status, uses_host_toolchain
from orchestrator.results.record import Difference, EntryChange, EntryResult, Phase, Run, TestChanges
from orchestrator.results.toolchain import describe


class EntryView(NamedTuple):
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
        return uses_host_toolchain(self.entry)

    @property
    def failed_phases(self) -> list[Phase]:
        return [phase for phase in self.entry.phases if not phase.ok]

    @property
    def phase_ending(self) -> str:
        """The word for a phase of this entry that did not end well."""
        return "cancelled" if self.status in (ShownStatus.CANCELLED, ShownStatus.NO_RESULT) else "failed"

    @property
    def broke_outside_tests(self) -> bool:
        return self.status.tone == "bad" and not (self.entry.tests.failed or self.entry.tests.errored)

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
    def why_no_verdict(self) -> str:
        """Empty where there is a verdict, or nobody expects one."""
        if self.verdict or not self.entry.artifacts:
            return ""
        return (self.change and self.change.reason) or "no earlier run"

    @property
    def test_changes(self) -> TestChanges:
        return self.change.tests if self.change else TestChanges()

    @property
    def was(self) -> ShownStatus | None:
        """The baseline's state, if this entry ran and ended otherwise."""
        before = self.change.baseline_status if self.change else None
        if before is None or before is self.entry.status or self.status is ShownStatus.NOT_AFFECTED:
            return None
        return ShownStatus[before.name]

    @property
    def has_news(self) -> bool:
        return bool(self.was or self.changed_artifacts or any(vars(self.test_changes).values()))

    @property
    def remarks(self) -> list[str]:
        """What the status alone does not tell."""
        unstable = sum(repetition.unstable for repetition in self.entry.repetitions)
        return [counted(unstable, "unstable test"), *self.entry.notes] if unstable else self.entry.notes


def entry_views(run: Run) -> list[EntryView]:
    """In the matrix's order."""
    changes = {change.entry: change for change in run.changes}
    return [EntryView(entry, shown_status(run, entry), changes.get(entry.name)) for entry in run.entries]


def news_counts(changes: list[TestChanges]) -> list[str]:
    """Such as ["2 new failures", "1 test fixed"]."""
    broke = sum(len(change.broke) for change in changes)
    others = {
        "fixed": sum(len(change.fixed) for change in changes),
        "newly skipped": sum(len(change.newly_skipped) for change in changes),
        "vanished": sum(len(change.vanished) for change in changes),
    }
    return [counted(broke, "new failure")] * bool(broke) + [
        f"{counted(n, 'test')} {what}" for what, n in others.items() if n
    ]


def baseline_name(run: Run) -> str | None:
    baselines = {change.baseline_run for change in run.changes}
    if not baselines or run.against:
        return run.against
    return f"run {baselines.pop()}" if len(baselines) == 1 else "each platform's previous run"
