"""The last job: it joins what the others handed over, and gathers the pages to upload."""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from orchestrator.errors import UsageError
from orchestrator.folders import link_or_copy
from orchestrator.matrix.load import load_matrix
from orchestrator.plan.resolved import blank_result
from orchestrator.report.own_files import PAGE_FILE
from orchestrator.results.record import Run, Source, Status
from orchestrator.results.runs import StoredRun, run_ids
from orchestrator.scratch import delete_tree
from orchestrator.sources import git
from orchestrator.workflows.ci import working
from orchestrator.workflows.ci.packs import PACK_SUFFIX, files_of, read_pack
from orchestrator.workflows.ci.planning import CiPlan
from orchestrator.workflows.cleaning import clean
from orchestrator.workflows.cleaning_rules import Retention
from orchestrator.workflows.merging import merge_runs

HISTORY = Path("samebuild-reports")
PAGES = Path("samebuild-report")
_HISTORY_LIMITS = Retention(max_age_seconds=60 * 86400, max_bytes=2 << 30, keep_runs=1)
_REFUSED_IN_UPLOADS = re.compile(r'["\\:<>|*?\r\n]')


def merge_results(plan: CiPlan, *, command: str, warn: Callable[[str], object]) -> StoredRun:
    """One run of every selected entry. One whose job handed over nothing that can be trusted is an `error`.

    If the jobs built different sources there is still a report, in which every entry that ran is incomplete.
    """
    working.begin()
    try:
        matrix = load_matrix(plan.matrix)
        entries, commit = matrix.select(plan.selectors), git.find_commit(matrix.source, "HEAD")
        parts = list(_arrived(commit, warn)) or [_empty_part(commit, plan.base)]
        parts[0].run.entries += [
            replace(blank_result(entries[at]), status=Status.SKIPPED, reason="not affected", affected=False)
            for at in plan.unaffected
        ]
        clean(HISTORY.absolute(), _HISTORY_LIMITS, parts=["runs"], dry_run=False)
        merge = partial(
            merge_runs, reports=HISTORY.absolute(), planned=entries, matrix_name=matrix.file.name, command=command
        )
        try:
            return merge(parts)
        except UsageError as error:
            warn(str(error))
        for entry in (entry for part in parts for entry in part.run.entries):
            entry.incomplete |= entry.status is not Status.SKIPPED
        return merge(parts, mixed_sources=True)
    finally:
        delete_tree(working.work_folder())


def _arrived(commit: str | None, warn: Callable[[str], object]) -> Iterator[StoredRun]:
    for pack in sorted((working.work_folder() / working.RESULTS).glob(f"*{PACK_SUFFIX}")):
        try:
            part = read_pack(pack, pack.with_suffix(".run"))
        except UsageError as error:
            warn(str(error))
            continue
        pack.unlink()
        if part.run.source and part.run.source.commit == commit:
            yield part
        else:
            warn(f"{pack.name} holds the results of another commit")


def _empty_part(commit: str | None, base: str | None) -> StoredRun:
    """So that the report names its commits even if no job ran."""
    run = Run(id="", started_at=time.time(), finished=True, source=Source(digest="", commit=commit), against=base)
    return StoredRun(working.work_folder(), run)


def gather_pages(stored: StoredRun, *, with_history: bool, max_bytes: int) -> None:
    """Fill `PAGES` with the run's reports and logs, and then with the pages of earlier runs, as far as they fit."""
    binaries = {artifact.file for entry in stored.run.entries for artifact in entry.artifacts}
    names = sorted((name for name in files_of(stored) if name not in binaries), key=lambda name: "/" in name)
    top = HISTORY if with_history else HISTORY / stored.run.id
    paths = [HISTORY / stored.run.id / name for name in names]
    if with_history:
        earlier = [HISTORY / run_id / PAGE_FILE for run_id in run_ids(HISTORY) if run_id != stored.run.id]
        paths = [HISTORY / PAGE_FILE, *paths, *filter(Path.exists, earlier)]
    for path in paths:
        if (size_bytes := path.stat().st_size) <= max_bytes and not _REFUSED_IN_UPLOADS.search(str(path)):
            link_or_copy(path, PAGES / path.relative_to(top))
            max_bytes -= size_bytes
