"""The jobs that build and test: what they run, and what they take from the service and hand back to it.

A service moves files in and out of a job only below the checkout, where they would count as source. So they pass
through one folder there, which is elsewhere while samebuild runs.
"""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.errors import UsageError
from orchestrator.folders import link_or_copy
from orchestrator.results.cases import CASES_FILE
from orchestrator.results.runs import LATEST, RUN_FILE, StoredRun, load_run, run_ids, save_run
from orchestrator.scratch import delete_tree
from orchestrator.workflows.ci.packs import PACK_SUFFIX, write_pack
from orchestrator.workflows.ci.planning import Task

EXCHANGE = Path("samebuild-ci")
RESULTS, BUILDS, RUNS, WHOLE = "results", "builds", "runs", "whole"
_KEPT_MARK = "kept"


def work_folder() -> Path:
    checkout = Path.cwd()
    return checkout.with_name(f"{checkout.name}.samebuild-work")


def begin() -> None:
    """Move what the service brought out of the checkout, in place of whatever an earlier job left."""
    delete_tree(work_folder())
    EXCHANGE.mkdir(exist_ok=True)
    shutil.move(EXCHANGE, work_folder())


def builds_of(task: Task) -> Path:
    return work_folder() / BUILDS / task.pipeline


def run_arguments(task: Task, *options: str) -> list[str]:
    """For `samebuild run`."""
    against = ["--against", task.base] if task.base else []
    common = ["--matrix", task.matrix, "--reports", str(work_folder() / RUNS), "--strict", *against]
    return [*common, *options, "--", *task.job.entries.split("\n")]


def hand_over_builds(task: Task) -> None:
    if builds_of(task).exists():
        (EXCHANGE / BUILDS).mkdir(parents=True)
        shutil.move(builds_of(task), EXCHANGE / BUILDS)
    delete_tree(work_folder())


@dataclass(frozen=True)
class HandedOver:
    left_out: list[str]
    """The files that did not fit the upload."""
    keeps_more: bool
    """Whether `RUNS` holds something that the service's cache lacks."""


def hand_over_results(task: Task, *, keep_whole: bool) -> HandedOver:
    """Pack the run, however it ended, and keep in `RUNS` what the next one can use.

    With `keep_whole`, a run that does not fit gets a second pack, with no limit. Raises UsageError if there is no run.
    """
    reports = work_folder() / RUNS
    try:
        if not (reports / LATEST / RUN_FILE).exists():
            raise UsageError("the job ended before its run began, so the report will lack its entries")
        stored = load_run((reports / LATEST).resolve())
        if task.base:
            stored.run.entries = [replace(entry, affected=True) for entry in stored.run.entries]
        name = f"{task.job.number}{PACK_SUFFIX}"
        left_out = write_pack(stored, EXCHANGE / RESULTS / name, max_bytes=task.upload_bytes)
        if left_out and keep_whole:
            write_pack(stored, EXCHANGE / WHOLE / name)
        return HandedOver(left_out, _keep_baselines(stored) if task.base else _keep_durations(stored))
    finally:
        delete_tree(work_folder())


def _keep_baselines(stored: StoredRun) -> bool:
    """Whether any is new. A run that was cancelled compared nothing, and keeps whatever there is."""
    reports = stored.folder.parent
    used = {change.baseline_run for change in stored.run.changes} or set(run_ids(reports)) - {stored.run.id}
    new = False
    for run_id in used:
        (EXCHANGE / RUNS).mkdir(exist_ok=True)
        mark = Path(shutil.move(reports / run_id, EXCHANGE / RUNS), _KEPT_MARK)
        new |= not mark.exists()
        mark.touch()
    return new


def _keep_durations(stored: StoredRun) -> bool:
    """Whether there are any. The next night balances the shards of a suite by its tests' last durations."""
    split = [entry for entry in stored.run.entries if entry.tests.total and any(step.shard for step in entry.steps)]
    folder = EXCHANGE / RUNS / stored.run.id
    for name in (f"{entry.folder}/{CASES_FILE}" for entry in split):
        link_or_copy(stored.path(name), folder / name)
    if split:  # as a baseline, which is never taken for the previous run
        save_run(folder, replace(stored.run, purpose="baseline", entries=split, changes=[]))
    return bool(split)
