"""`samebuild run`: choose entries, run them, and set the run beside an earlier one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from orchestrator.artifacts.verdicts import Likeness, Verdict
from orchestrator.errors import CancelledError, ExitCode, UsageError
from orchestrator.folders import EXPORT_FOLDER, write_atomically
from orchestrator.matrix.entry import Entry
from orchestrator.matrix.load import Matrix
from orchestrator.plan.options import Options
from orchestrator.results.changes import changes_between, changes_since_previous
from orchestrator.results.record import EntryChange, Status
from orchestrator.results.runs import LATEST, StoredRun, find_run
from orchestrator.run.schedule import ThisHost
from orchestrator.sources import git
from orchestrator.workflows.affected import affected_entries
from orchestrator.workflows.checkout import Checkout, open_checkout
from orchestrator.workflows.judging import short_of
from orchestrator.workflows.recording import Session, execute, recording


def run_matrix(
    matrix: Matrix,
    selectors: Sequence[str] = (),
    *,
    reports: Path | None = None,
    options: Options | None = None,
    session: Session | None = None,
    failed: bool = False,
    changed_since: str | None = None,
    ref: str | None = None,
    against: str | None = None,
    require: Likeness | Verdict | None = None,
    announce: Callable[[str], object] = lambda _: None,
) -> StoredRun:
    """Run the selected entries and store the run. The keywords are the flags of `samebuild run`.

    `announce` is told why an entry is affected, and which side is being built where `against` makes two.
    A failed build or an interrupt is in the result; see `run.exit_code`. Raises UsageError before anything starts.
    """
    reports = (reports or matrix.folder / "reports").absolute()
    options, session = options or Options(), session or Session()
    if require and not against:
        raise UsageError("--require needs --against, which names what to compare with")
    entries = _failed_last_time(matrix, selectors, reports) if failed else matrix.select(selectors)
    entries = _with_suites(list(entries), options.suites)
    if options.devices and not any(entry.device_count for entry in entries):
        raise UsageError("--device picks a card, and no selected entry has `gpu`")
    with open_checkout(matrix, reports, ref) as checkout:
        affected = affected_entries(checkout, changed_since) if changed_since else None
        wanted = [entry for entry in entries if affected is None or entry.name in affected]
        for entry in wanted if affected else ():
            announce(f"{entry.name} is affected: {(affected or {})[entry.name]}")
        _check_travel(wanted, options, session)
        _ = checkout.source  # frozen now, not after the baseline has been built
        with (
            _comparer(checkout, against, wanted, options, session, announce) as compare,
            recording(checkout, session) as stored,
        ):
            run = stored.run
            run.against = against
            execute(stored, checkout, entries, options, session, affected=affected)
            if not session.cancel.is_set():
                with suppress(CancelledError):  # in a baseline's second run, which `recording` notes
                    run.changes = compare(stored)
                for unmet, why in short_of(stored, require) if require else []:
                    unmet.notes.append(f"fails --require {require}" + f": {why}" * (require == Likeness.SAME_KERNELS))
                    run.exit_code = int(ExitCode.FAILED)
    return stored


def _failed_last_time(matrix: Matrix, selectors: Sequence[str], reports: Path) -> list[Entry]:
    last = find_run(reports, LATEST).run
    bad = (Status.FAILED, Status.ERROR, Status.CANCELLED)
    names = {entry.name for entry in last.entries if entry.status in bad or entry.incomplete}
    if entries := [entry for entry in matrix.select(selectors or ["all"]) if entry.name in names]:
        return entries
    raise UsageError(f"--failed selects nothing: none of these entries failed in the last run, {last.id}")


def _with_suites(entries: list[Entry], suites: Sequence[str]) -> list[Entry]:
    """Those that have one of the suites, if any are named."""
    known = list(dict.fromkeys(name for entry in entries for name in entry.test if name))
    if unknown := [name for name in suites if name not in known]:
        there_are = f"they have {', '.join(known)}" if known else "they have no named suites"
        raise UsageError(f"--suite: no selected entry has a suite {unknown[0]!r}; {there_are}")
    return [entry for entry in entries if not suites or entry.test.keys() & set(suites)]


def _check_travel(wanted: Sequence[Entry], options: Options, session: Session) -> None:
    if options.export_to and options.builds_from:
        raise UsageError("--from builds nothing, so there is nothing for --export to write")
    if (options.export_to or options.builds_from) and not isinstance(session.placement, ThisHost):
        raise UsageError("--export and --from are for one host; a cluster moves its builds by itself")
    if wanted and options.builds_from and not (options.builds_from / EXPORT_FOLDER).is_dir():
        raise UsageError(
            f"--from: {options.builds_from} holds no {EXPORT_FOLDER}; name the folder that --export was given"
        )
    if options.export_to:
        try:  # now, and not after a long build
            write_atomically(options.export_to / EXPORT_FOLDER / ".gitignore", "*\n")
        except OSError as error:
            raise UsageError(f"--export: cannot write to {options.export_to}: {error.strerror}") from None


@contextmanager
def _comparer(
    checkout: Checkout,
    against: str | None,
    entries: Sequence[Entry],
    options: Options,
    session: Session,
    announce: Callable[[str], object],
) -> Iterator[Callable[[StoredRun], list[EntryChange]]]:
    """What sets a new run beside the previous one, beside a stored one, or beside a commit that is run first."""
    source = checkout.matrix.source
    if not against:
        yield partial(changes_since_previous, checkout.reports)
    elif against != LATEST and git.top_of(source) and git.find_commit(source, against):
        from orchestrator.workflows.baselines import Baseline

        with open_checkout(checkout.matrix, checkout.reports, against) as old:
            announce(f"first the baseline, {against}")
            baseline = Baseline(old, entries, options, session, announce)
            baseline.make()
            announce(f"then {checkout.revision.ref if checkout.revision else 'the work tree'}")
            yield baseline.changes
    else:
        try:
            stored = find_run(checkout.reports, against)
        except UsageError as error:
            raise UsageError(f"--against: {against!r} is not a commit, and {error}") from None
        yield partial(changes_between, stored)
