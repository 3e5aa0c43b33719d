"""How an entry's tests changed between two runs."""

import re

from orchestrator.results.cases import BROKEN, CaseColumns, Outcome
from orchestrator.results.problems import gist
from orchestrator.results.record import TestChanges

_PLACE = re.compile(r"\A(?:\S+:\d+|unknown file)(?:\n|\Z)")  # gtest starts each message with one


def case_changes(
    old: CaseColumns, new: CaseColumns, *, old_is_whole: bool = False, new_is_whole: bool = False
) -> TestChanges:
    """A test is absent from a side only if its suite reported there, or the side is whole without the suite."""
    if old.same_tests(new):
        if (old.outcomes, old.messages) == (new.outcomes, new.messages):
            return TestChanges()
        # What passed on both sides cannot be news, and is nearly everything.
        labels = [side.label(at) for side in (new, old) for at in side.where("sfe")]
        before, after = (side.worst_by_label(labels) for side in (old, new))
        added, vanished = {}, {}
    else:
        before, after = (side.worst_by_label() for side in (old, new))
        added = _only_in(new, before, None if old_is_whole else set(old.suites))
        vanished = _only_in(old, after, None if new_is_whole else set(new.suites))
    moved = [
        (label, before.get(label), now)
        for label, now in after.items()
        if label in added or before.get(label, now) is not now
    ]
    old_causes = _causes(old)
    return TestChanges(
        broke=[label for label, was, now in moved if now in BROKEN and was not in BROKEN],
        fixed=[label for label, was, now in moved if now is Outcome.PASSED and was in BROKEN],
        newly_skipped=[label for label, was, now in moved if now is Outcome.SKIPPED and was is not None],
        vanished=list(vanished),
        added=list(added),
        fail_differently=[label for label, cause in _causes(new).items() if old_causes.get(label, cause) != cause],
    )


def joined(one: TestChanges, other: TestChanges) -> TestChanges:
    return TestChanges(**{kind: [*labels, *getattr(other, kind)] for kind, labels in vars(one).items()})


def without_place(message: str) -> str:
    return _PLACE.sub("", message)


def _only_in(cases: CaseColumns, other: dict[str, Outcome], suites: set[str] | None) -> dict[str, None]:
    return {
        label: None
        for suite, label in zip(cases.suites, cases.labels(), strict=True)
        if label not in other and (suites is None or suite in suites)
    }


def _causes(cases: CaseColumns) -> dict[str, str]:
    """The gist of the first line of each broken test's message."""
    return {cases.label(at): gist(without_place(cases.messages[at]).partition("\n")[0]) for at in cases.where("fe")}
