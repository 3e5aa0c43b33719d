"""`samebuild verify`: build each entry twice without caches; and under `--vary`, find the setting at fault.

The variations are put in a row, and build number `k` has the first `k` of them. Where two builds differ, the one
halfway between them is made, until the two are neighbours. One culprit among seven takes three builds at most.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from threading import Event

from orchestrator.artifacts.gate import shortfall
from orchestrator.artifacts.verdicts import Likeness, Verdict
from orchestrator.errors import UsageError
from orchestrator.execute.observer import Observer
from orchestrator.matrix.entry import Entry
from orchestrator.matrix.load import Matrix
from orchestrator.plan.options import Options, Pins
from orchestrator.plan.resolved import ResolvedEntry
from orchestrator.results.answers import INCOMPLETE, Answer, EntryAnswer, Fault, Variation, answer_of
from orchestrator.results.record import EntryResult, Status
from orchestrator.run.schedule import Placement
from orchestrator.workflows import variations
from orchestrator.workflows.builds import Build, await_next_tick, builds_of, compare_builds
from orchestrator.workflows.checkout import Checkout
from orchestrator.workflows.recording import Session, record_run

_SIDES = ("first", "second")


def verify(
    matrix: Matrix,
    selectors: Sequence[str] = (),
    *,
    reports: Path,
    session: Session | None = None,
    vary: Collection[str] = (),
    allowed: Likeness | Verdict = Likeness.IDENTICAL,
    strict: bool = False,
    announce: Callable[[str], object] = lambda _: None,
) -> Answer:
    """`vary` holds keys of `variations.FIXES`. No culprit is sought for a verdict that is `allowed`.

    Raises UsageError if no selected entry has artifacts, and CancelledError if it is interrupted.
    """
    session = session or Session()
    entries = matrix.select(selectors)
    row = [name for name in variations.FIXES if name in vary]
    inquiries = {entry.name: _Inquiry(entry, row, allowed) for entry in entries if entry.artifacts}
    if not inquiries:
        raise UsageError(f"there is nothing to verify: give {entries[0].name} `artifacts`, the files to compare")
    checkout = Checkout(matrix, reports)
    options = Options(strict=strict, build_only=True, read_cache=False, write_cache=False)
    number = 0
    while wanted := {name: count for name, each in inquiries.items() if (count := each.next_count()) is not None}:
        number += 1
        if number == 2:
            await_next_tick(session.cancel)
        for name, count in wanted.items():
            announce(f"build {number} of {name}" + f", varying {', '.join(row[:count]) or 'nothing'}" * bool(row))
        pins = {name: inquiries[name].pins(count) for name, count in wanted.items()}
        stored = record_run(
            checkout,
            [_for_verifying(inquiries[name].entry) for name in wanted],
            options,
            replace(session, placement=_Pinning(session.placement, pins)),
            purpose="verify",
            avoid_hosts={name: inquiries[name].used_hosts for name in wanted},
        )
        for name, build in builds_of(stored).items():
            inquiries[name].builds.append((wanted[name], build))
    return answer_of(
        [
            inquiries[entry.name].answer()
            if entry.artifacts
            else EntryAnswer(entry=entry.name, verdict=None, reason="it has no artifacts")
            for entry in entries
        ]
    )


def _for_verifying(entry: Entry) -> Entry:
    """Artifacts are collected before `load`, so nothing from there on can change them."""
    network = tuple(phase for phase in entry.network if phase != "load")
    return entry.model_copy(update={"load": variations.PROBE, "network": network, "checks": (), "known_failure": None})


@dataclass(frozen=True)
class _Pinning:
    """Gives each entry its own pins, so that all can take their next step in one run."""

    inner: Placement
    pins: Mapping[str, Pins]

    def run(
        self,
        entries: Sequence[ResolvedEntry],
        run_folder: Path,
        *,
        deliver: Callable[[EntryResult], None],
        observer: Observer,
        cancel: Event,
    ) -> None:
        pinned = [replace(each, options=replace(each.options, pins=self.pins[each.entry.name])) for each in entries]
        self.inner.run(pinned, run_folder, deliver=deliver, observer=observer, cancel=cancel)


def _settings(build: Build) -> dict[str, str]:
    logs = [build.stored.path(phase.log) for phase in build.entry.phases if phase.name == "load" and phase.log]
    return variations.read_probe(logs[0].read_text(errors="replace")) if logs else {}


@dataclass
class _Inquiry:
    """One entry's builds: the first; one with every variation; one with none again; then those in between."""

    entry: Entry
    row: list[str]
    allowed: Likeness | Verdict
    builds: list[tuple[int, Build]] = field(default_factory=list)
    """Each with the number of variations that it had."""
    _compared: EntryAnswer | None = None

    @property
    def used_hosts(self) -> tuple[str, ...]:
        return tuple(build.entry.host for _, build in self.builds[:1])

    def pins(self, count: int) -> Pins:
        # An entry's share of the cores depends on what runs beside it, so later builds are held to the first one's.
        jobs = _settings(self.builds[0][1]).get("jobs", "") if self.builds else ""
        return variations.varied_pins(self.row[:count], jobs=int(jobs) if jobs.isdecimal() else None)

    def next_count(self) -> int | None:
        """How many variations the next build is to have, or None if no other is needed."""
        if not self.builds:
            return 0
        if self.builds[0][1].obstacle or self._setback():
            return None
        if len(self.builds) == 1:
            return len(self.row)
        if len(self.builds) == 2:
            return 0 if self.row and (self._suspects() or self.builds[1][1].obstacle) else None
        return next(((low + high) // 2 for low, high, _, _ in self._differing() if high - low > 1), None)

    def _setback(self) -> str | None:
        """A build that the engine or the host spoilt says nothing about a variation."""
        last = self.builds[-1][1]
        return last.obstacle if last.entry.status is not Status.FAILED else None

    def _comparison(self) -> EntryAnswer:
        self._compared = self._compared or compare_builds(
            self.builds[0][1], self.builds[1][1], sides=_SIDES, allowed=self.allowed
        )
        return self._compared

    def _suspects(self) -> set[str]:
        artifacts = self._comparison().artifacts
        if self.allowed == Likeness.SAME_KERNELS:
            return {each.path for each in artifacts if each.kernels or each.has_unread_code}
        return {each.path for each in artifacts if shortfall([each], self.allowed)}

    def _unstable(self) -> set[str]:
        return _changed(self.builds[0][1], self.builds[2][1])

    def _differing(self) -> list[tuple[int, int, Build, Build]]:
        """The neighbours so far between which a steady artifact changed, or the build began to fail."""
        if self.builds[2][1].obstacle:
            return []
        steady = self._suspects() - self._unstable()
        chain = sorted([*self.builds[:2], *self.builds[3:]], key=lambda pair: pair[0])
        return [
            (low, high, old.only(steady.__contains__), new.only(steady.__contains__))
            for (low, old), (high, new) in pairwise(chain)
            if not old.obstacle and (new.obstacle or _changed(old, new) & steady)
        ]

    def _faults(self) -> list[Fault]:
        if len(self.builds) < 3 or self._setback():
            return []
        first, control = self.builds[0][1], self.builds[2][1]
        faults = [_fault(self.row[low], old, new) for low, _, old, new in self._differing()]
        if control.obstacle or (self._unstable() & self._suspects()):
            unstable = self._unstable().__contains__
            faults.insert(0, _fault(None, first.only(unstable), control.only(unstable)))
        return faults

    def answer(self) -> EntryAnswer:
        first = self.builds[0][1]
        if first.obstacle:
            verdict = None if first.entry.status is Status.SKIPPED else INCOMPLETE
            return EntryAnswer(entry=self.entry.name, verdict=verdict, reason=first.obstacle, old=first.side, builds=1)
        before, after = _settings(first), _settings(self.builds[1][1])
        answer = self._comparison()
        if len(self.builds) > 2 and (setback := self._setback()):
            answer = replace(answer, reason=f"the search for the setting at fault was cut short by {setback}")
        return replace(
            answer,
            varied=[
                Variation(name=name, old=before[name], new=after[name])
                for name in self.row
                if name in before and name in after
            ],
            faults=self._faults(),
            builds=len(self.builds),
        )


def _changed(old: Build, new: Build) -> set[str]:
    return {path for path, _ in old.hashes.items() ^ new.hashes.items()}


def _fault(variation: str | None, old: Build, new: Build) -> Fault:
    fault = Fault(variation=variation, runs=[old.stored.run.id, new.stored.run.id])
    if new.obstacle:
        return replace(fault, failure=new.obstacle)
    causes = (cause.cause for artifact in compare_builds(old, new).artifacts for cause in artifact.causes)
    return replace(
        fault,
        artifacts=sorted(_changed(old, new)),
        causes=list(dict.fromkeys(causes)),
        fix=variations.FIXES[variation] if variation else variations.UNSTABLE_FIX,
    )
