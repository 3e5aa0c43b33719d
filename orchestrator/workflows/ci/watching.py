"""Keeping a dead runner from holding up the report on GitHub, where its job would stay queued for a day or two.

GitHub can cancel only a whole run. So that waits until nothing else is at work, and the report runs all the same.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any

from orchestrator.errors import ServiceError
from orchestrator.workflows.ci.rest import RestApi

_BUILD, _RUN = " / build", " / run"
"""GitHub names a job of a called workflow after its caller and itself. It lists one only once its needs are met."""
_POLL_SECONDS = 60
"""A repository's jobs may make 1,000 requests an hour between them."""


def watch(api: RestApi, run_id: str, *, job_count: int, patience_seconds: float, warn: Callable[[str], object]) -> None:
    """Return once every job has a runner, or after cancelling the run because the rest have waited too long.

    Raises ServiceError if the service refuses to cancel it.
    """
    waiting_since: dict[int, float] = {}
    while True:
        try:
            jobs = [job for job in _jobs(api, run_id) if job["name"].endswith((_BUILD, _RUN))]
            queued = [job for job in jobs if job["status"] not in ("in_progress", "completed")]
            if not queued and sum(job["name"].endswith(_RUN) for job in jobs) >= job_count:
                return
            now, busy = time.monotonic(), [job for job in jobs if job["status"] == "in_progress"]
            for job in queued:
                if job["id"] not in waiting_since or any(_could_take(other, job) for other in busy):
                    waiting_since[job["id"]] = now
            if queued and not busy and all(now - waiting_since[job["id"]] >= patience_seconds for job in queued):
                elsewhere = list(_busy_in_other_runs(api, run_id))
                if not any(_could_take(other, job) for other in elsewhere for job in queued):
                    break
                waiting_since.clear()
        except ServiceError as error:
            warn(str(error))
        time.sleep(min(_POLL_SECONDS, patience_seconds / 10))
    for job in queued:
        warn(f"no runner with the labels {', '.join(job['labels'])} took {job['name']}, so the report goes without it")
    api.call("POST", f"/actions/runs/{run_id}/cancel")


def _jobs(api: RestApi, run_id: object) -> Iterator[Any]:
    return api.items(f"/actions/runs/{run_id}/jobs", key="jobs")


def _could_take(busy: Any, queued: Any) -> bool:
    """Whether the runner of one job is known to fit another, so that it is alive and the other only has to wait."""
    return set(queued["labels"]) <= set(busy["labels"])


def _busy_in_other_runs(api: RestApi, run_id: str) -> Iterator[Any]:
    # A run counts as queued while any of its jobs is.
    for status in ("in_progress", "queued"):
        for run in api.items(f"/actions/runs?status={status}", key="workflow_runs"):
            if str(run["id"]) != run_id:
                yield from (job for job in _jobs(api, run["id"]) if job["status"] == "in_progress")
