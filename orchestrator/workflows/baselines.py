"""The old side of `--against COMMIT`, whose tests are not run again where a stored baseline has the same inputs.

The commit is still built, from the cache where that can be trusted. A stored result counts only if that build gives the
same bytes in the same image, so that a comparison never rests on a build that would come out otherwise today.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from orchestrator import __version__
from orchestrator.engines.host_stamp import stamp_files, walk
from orchestrator.engines.seam import HOST_IMAGE
from orchestrator.errors import UnavailableError, UsageError
from orchestrator.matrix.entry import Entry
from orchestrator.plan.keys import digest
from orchestrator.plan.options import Options
from orchestrator.plan.planning import plan_entry
from orchestrator.plan.resolved import ResolvedEntry
from orchestrator.results.changes import changes_between
from orchestrator.results.record import EntryChange, EntryResult, Status
from orchestrator.results.runs import StoredRun, iter_runs, save_run
from orchestrator.results.toolchain import toolchain_differences
from orchestrator.scratch import delete_tree
from orchestrator.store.blobs import sha256_of
from orchestrator.travel.origins import origin_of
from orchestrator.workflows.checkout import Checkout
from orchestrator.workflows.recording import Session, record_run

_PURPOSE = "baseline"
_LOOK_BACK_RUNS = 200
_UNKEYED_OPTIONS = ("export_to", "builds_from", "read_cache", "write_cache")


class Baseline:
    """Each method that runs something raises CancelledError if that was interrupted."""

    def __init__(
        self,
        old: Checkout,
        entries: Sequence[Entry],
        options: Options,
        session: Session,
        announce: Callable[[str], object],
    ) -> None:
        self._entries = {entry.name: entry for entry in entries}
        self._old, self._session, self._announce = old, session, announce
        self._options = replace(options, is_baseline=True)
        self._resolved: dict[str, ResolvedEntry] = {}
        self._keys: dict[str, str] = {}
        self._reused: dict[str, tuple[StoredRun, EntryResult]] = {}
        self._made: list[StoredRun] = []

    def make(self) -> None:
        for entry in self._entries.values():
            with suppress(UnavailableError, OSError):  # the run will say so
                self._resolved[entry.name] = resolved = self._old.resolve(entry, self._options)
                if key := _inputs_key(resolved):
                    self._keys[entry.name] = key
        if self._options.read_cache and (found := dict(self._stored())):
            self._reused = self._confirmed(found)
        for name, (stored, _) in self._reused.items():
            self._announce(f"{name}: {_reuse_note(stored)}")
        rest = [entry for name, entry in self._entries.items() if name not in self._reused]
        if rest or not self._reused:
            self._test(rest)

    def changes(self, new: StoredRun) -> list[EntryChange]:
        """Only now is it known on which kind of card the new side ran. A stored result from another is replaced."""
        results = {result.name: result for result in new.run.entries}
        unlike = [name for name, (_, old) in self._reused.items() if _cards(results[name]) - _cards(old)]
        if unlike:
            self._announce(f"the baseline again, as the stored one ran on another card or driver: {', '.join(unlike)}")
            self._reused = {name: found for name, found in self._reused.items() if name not in unlike}
            self._test([self._entries[name] for name in unlike])
        runs = {result.name: stored for stored in self._made for result in stored.run.entries}
        for name, (stored, _) in self._reused.items():
            runs[name] = stored
            results[name].notes.append(_reuse_note(stored))
        first = next(iter([*self._made, *runs.values()]))
        return [
            change
            for name, result in results.items()
            for change in changes_between(runs.get(name, first), replace(new, run=replace(new.run, entries=[result])))
        ]

    def _test(self, entries: Sequence[Entry]) -> None:
        stored = record_run(self._old, entries, self._options, self._session, purpose=_PURPOSE)
        for result in stored.run.entries:
            if result.name in self._keys and _is_reusable(result, self._resolved[result.name], stored.run.host):
                result.inputs_key = self._keys[result.name]
        save_run(stored.folder, stored.run)
        self._made.append(stored)

    def _stored(self) -> Iterator[tuple[str, tuple[StoredRun, EntryResult]]]:
        """The newest of each entry that has the same inputs, is young enough, and is still whole."""
        wanted = dict(self._keys)
        runs = islice(iter_runs(self._old.reports), _LOOK_BACK_RUNS)
        while wanted and (stored := next(runs, None)):
            for result in stored.run.entries:
                if result.inputs_key and wanted.get(result.name) == result.inputs_key:
                    del wanted[result.name]
                    if _is_young(result, self._resolved[result.name].entry) and _is_whole(stored, result):
                        yield result.name, (stored, result)

    def _confirmed(self, found: dict[str, tuple[StoredRun, EntryResult]]) -> dict[str, tuple[StoredRun, EntryResult]]:
        entries, options = [self._entries[name] for name in found], replace(self._options, build_only=True)
        built = record_run(self._old, entries, options, self._session, purpose=_PURPOSE)
        delete_tree(built.folder)  # it has told all that it was made for
        confirmed = {}
        for now in built.run.entries:
            if why := _why_unlike(found[now.name][1], now):
                self._announce(f"{now.name}: the stored baseline is not reused, as {why}")
            else:
                confirmed[now.name] = found[now.name]
        return confirmed


def _reuse_note(stored: StoredRun) -> str:
    return f"the baseline was not tested again: run {stored.run.id} had the same inputs and built the same bytes"


def _inputs_key(resolved: ResolvedEntry) -> str | None:
    """None if there are no tests to spare, or if they see something that no key can hold."""
    options, steps = resolved.options, [shards[0] for shards in plan_entry(resolved).testing]
    if not steps or options.suites or options.test_env or any(step.description.network for step in steps):
        return None
    volumes = {
        volume.source: _stamp(str(step.volume_path(volume)))
        for step in plan_entry(resolved).steps
        for volume in step.description.volumes
    }
    chosen = {name: value for name, value in vars(options).items() if name not in _UNKEYED_OPTIONS}
    return digest([__version__, origin_of(resolved), resolved.vendor, chosen, volumes])


def _stamp(path: str) -> str:
    return stamp_files([path, *walk(path)])


def _is_reusable(result: EntryResult, resolved: ResolvedEntry, this_host: str) -> bool:
    """Every suite must have run to its end. The stamps of volumes and of a toolchain tell only of this host."""
    tested = [step for step in result.steps if step.name.startswith("test")]
    sees_the_host = resolved.image == HOST_IMAGE or resolved.entry.volumes
    return (
        result.status in (Status.PASSED, Status.FAILED, Status.KNOWN_FAILURE)
        and not result.incomplete
        and {suite.name for suite in result.suites if suite.tests.total and not suite.problem}
        == resolved.entry.test.keys()
        and not (sees_the_host and any(step.host != this_host for step in tested))
    )


def _is_young(result: EntryResult, entry: Entry) -> bool:
    """What its `setup` fetched is trusted for as long as the cache would trust it, and its tests no longer."""
    setups = [step.made_at for step in result.steps if step.name == "setup" and step.made_at]
    return 0 <= time.time() - min([result.started_at, *setups]) < entry.setup_max_age


def _is_whole(stored: StoredRun, result: EntryResult) -> bool:
    with suppress(UsageError):
        has_cases = len(stored.cases(result).names) == result.tests.total
        return has_cases and all(sha256_of(stored.path(each.file)) == each.sha256 for each in result.artifacts)
    return False


def _why_unlike(then: EntryResult, now: EntryResult) -> str | None:
    if now.status is not Status.BUILT or not now.inputs or not then.inputs:
        return "the commit does not build now"
    if then.inputs.image_id != now.inputs.image_id or any(toolchain_differences(then.toolchain, now.toolchain)):
        return "the image or its toolchain has changed"
    if {(each.path, each.sha256) for each in then.artifacts} != {(each.path, each.sha256) for each in now.artifacts}:
        return "the commit now builds other bytes"
    return None


def _cards(result: EntryResult) -> set[tuple[str, str | None]]:
    leases = [step.lease for step in result.steps if step.lease]
    return {(model, lease.driver) for lease in leases for model in lease.models or [""]}
