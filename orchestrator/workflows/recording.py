"""Making one stored run: its folder, a `run.json` that is readable at every moment, and its reports."""

import os
import queue
import shlex
import tempfile
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator import __version__
from orchestrator.errors import CancelledError, UnavailableError
from orchestrator.execute.network import network_settings
from orchestrator.execute.observer import Observer
from orchestrator.execute.result import Setback
from orchestrator.folders import in_use, write_atomically
from orchestrator.matrix.entry import Entry
from orchestrator.matrix.select import own_selectors
from orchestrator.plan.options import Options
from orchestrator.plan.planning import credential_texts
from orchestrator.plan.resolved import ResolvedEntry, blank_result
from orchestrator.results.masking import Masker
from orchestrator.results.record import EntryResult, Run, Status
from orchestrator.results.runs import HISTORY_PURPOSES, StoredRun, new_run_folder, point_latest, save_run
from orchestrator.run.schedule import Placement, ThisHost
from orchestrator.workflows.checkout import Checkout
from orchestrator.workflows.interrupts import on_interrupt, raise_interrupt
from orchestrator.workflows.left_out import left_out_notes

_RESERVE_BYTES = 4 << 20


@dataclass(frozen=True, kw_only=True)
class Session:
    """How the runs of one command are carried out."""

    placement: Placement = field(default_factory=ThisHost)
    observer: Observer = field(default_factory=Observer)
    cancel: threading.Event = field(default_factory=threading.Event)
    command: str = ""


@contextmanager
def recording(checkout: Checkout, session: Session, *, purpose: str = "run") -> Iterator[StoredRun]:
    """A new run for `execute` to fill. On leaving, it is marked finished and its reports are written."""
    start, started_at = time.monotonic(), time.time()
    source = checkout.source.record
    folder, masker = new_run_folder(checkout.reports), _masker(checkout, session)
    run = Run(
        id=folder.name,
        version=__version__,
        purpose=purpose,
        command=masker.text(session.command),
        matrix=str(checkout.matrix.file),
        host=os.uname().nodename,
        started_at=started_at,
        source=source,
    )
    with in_use(folder.parent), in_use(folder), on_interrupt(session.cancel.set):
        with _reserving_room(folder):
            yield StoredRun(folder, run)
        run.seconds = round(time.monotonic() - start, 3)
        run.changes = masker.record(run.changes) if masker else run.changes
        run.interrupted = session.cancel.is_set()
        publish(StoredRun(folder, run))


def _masker(checkout: Checkout, session: Session) -> Masker:
    """For what a run holds beside its entries' results. A comparison quotes files, and those of an earlier run too."""
    entries = checkout.matrix.entries
    secrets = {os.environ[name] for entry in entries for name in entry.secret_names if name in os.environ}
    urls = {text for entry in entries for text in credential_texts(entry)}
    return Masker(secrets, urls=[*urls, *network_settings().env.values(), session.command])


@contextmanager
def _reserving_room(folder: Path) -> Iterator[None]:
    """If a log or an artifact fills the disk meanwhile, the record and the reports still fit afterwards."""
    with tempfile.TemporaryFile(dir=folder) as reserve:
        with suppress(OSError):
            os.posix_fallocate(reserve.fileno(), 0, _RESERVE_BYTES)
        yield


def publish(stored: StoredRun) -> None:
    """Mark a run finished, and write its record and reports."""
    from orchestrator.report.write import write_history, write_reports

    run = stored.run
    run.finished = True
    run.exit_code = run.exit_code or int(run.outcome())
    save_run(stored.folder, run)
    write_reports(stored)
    if run.purpose in HISTORY_PURPOSES:
        point_latest(stored.folder)
        write_history(stored.folder.parent, newest=run)


def record_run(
    checkout: Checkout,
    entries: Sequence[Entry],
    options: Options,
    session: Session,
    *,
    purpose: str,
    avoid_hosts: Mapping[str, tuple[str, ...]] | None = None,
) -> StoredRun:
    """A run on the way to another answer. Raises CancelledError if it was interrupted."""
    with recording(checkout, session, purpose=purpose) as stored:
        execute(stored, checkout, entries, options, session, avoid_hosts=avoid_hosts)
    if stored.run.interrupted:
        raise CancelledError(f"interrupted; the partial run is {stored.folder}")
    return stored


def execute(
    stored: StoredRun,
    checkout: Checkout,
    entries: Sequence[Entry],
    options: Options,
    session: Session,
    *,
    affected: Collection[str] | None = None,
    avoid_hosts: Mapping[str, tuple[str, ...]] | None = None,
) -> None:
    """Run the entries into `stored`. With `affected`, the others are skipped. `avoid_hosts` is by entry name."""
    run, commands = stored.run, _repeat_commands(checkout, options)
    run.entries = [blank_result(entry) for entry in entries]
    positions = {entry.name: position for position, entry in enumerate(entries)}
    arrivals: queue.SimpleQueue[EntryResult | None] = queue.SimpleQueue()
    to_run = []
    for entry, result in zip(entries, run.entries, strict=True):
        result.reason = "the run ended before this entry did"
        if affected is not None and entry.name not in affected:
            result.status, result.reason = Status.SKIPPED, "not affected"
            arrivals.put(result)
            continue
        if session.cancel.is_set():
            continue
        try:
            with on_interrupt(raise_interrupt):  # fetching an extra source may take long
                resolved = checkout.resolve(entry, options)
            to_run.append(replace(resolved, avoid_hosts=(avoid_hosts or {}).get(entry.name, ())))
        except KeyboardInterrupt:
            session.cancel.set()
        except UnavailableError as error:
            setback = Setback.of(error, skippable=entry.optional and not options.strict)
            result.status, result.reason = setback.status, setback.reason
            arrivals.put(result)
    _keep_manifests(stored.folder, to_run)
    save_run(stored.folder, run)
    if run.purpose in HISTORY_PURPOSES:
        point_latest(stored.folder)

    def accept(result: EntryResult) -> None:
        result.affected = None if affected is None else result.name in affected
        result.overrides = options.overrides
        result.repeat_command = commands[result.name]
        if checkout.revision and not checkout.as_it_was(entries[positions[result.name]]):
            result.notes.append("the commit's matrix lacks this entry, so it was built as the present one says")
        if not checkout.revision:
            result.notes += left_out_notes(
                result,
                folder=checkout.matrix.source,
                copied=checkout.source.files,
                source_path=options.pins.source_path,
            )
        run.entries[positions[result.name]] = result
        session.observer.finished(result)

    session.observer.started(list(positions))
    with ThreadPoolExecutor(1) as background:
        work = background.submit(
            session.placement.run,
            to_run,
            stored.folder,
            deliver=arrivals.put,
            observer=session.observer,
            cancel=session.cancel,
        )
        work.add_done_callback(lambda _: arrivals.put(None))
        try:
            for batch in _batches(arrivals):
                for result in batch:
                    accept(result)
                with suppress(OSError):  # the entries that still run may free the disk, and the last save tells
                    save_run(stored.folder, run)
        except BaseException:
            session.cancel.set()
            raise
        finally:
            session.observer.ended()
    work.result()


def _batches(arrivals: "queue.SimpleQueue[EntryResult | None]") -> Iterator[list[EntryResult]]:
    """Results up to a None. The more entries the record has the slower it is saved, so several are saved at once."""
    ended, rest_until = False, 0.0
    while not ended:
        batch: list[EntryResult] = []
        while not ended and (not batch or time.monotonic() < rest_until):
            with suppress(queue.Empty):  # a signal that another thread took is handled only once this wakes
                if (result := arrivals.get(timeout=0.05)) is None:
                    ended = True
                else:
                    batch.append(result)
        start = time.monotonic()
        if batch:
            yield batch
        rest_until = time.monotonic() + 20 * (time.monotonic() - start)


def _keep_manifests(folder: Path, entries: Sequence[ResolvedEntry]) -> None:
    snapshots = (each for resolved in entries for each in (resolved.source, *resolved.extra_sources.values()))
    for digest, snapshot in {each.record.digest: each for each in snapshots}.items():
        write_atomically(folder / "sources" / f"{digest}.json", snapshot.manifest)


def _repeat_commands(checkout: Checkout, options: Options) -> dict[str, str]:
    file = os.path.relpath(checkout.matrix.file)
    flags = [
        *(["--matrix", file] if file != "matrix.yaml" else []),
        *(["--ref", checkout.revision.commit[:12]] if checkout.revision else []),
        *(["--build-only"] if options.build_only else []),
        *(["--repeat", str(options.repeat)] if options.repeat > 1 else []),
        *options.overrides,
        *(f"--device={name}" for name in options.devices),
    ]
    selectors = own_selectors(checkout.matrix.entries)
    return {name: shlex.join(["samebuild", "run", selector, *flags]) for name, selector in selectors.items()}
