"""The first job: it decides what the others do, once, so that they cannot disagree."""

import json
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import UsageError
from orchestrator.folders import key_of
from orchestrator.matrix.load import Matrix
from orchestrator.sources import git
from orchestrator.workflows.affected import affected_entries
from orchestrator.workflows.checkout import Checkout
from orchestrator.workflows.ci.jobs import CiJob, Service, github_output, gitlab_job, gitlab_yaml, split, unexpanded

_GITLAB_UPLOAD_BYTES = 90 << 20
"""GitLab refuses all of a job's artifacts if they pass 100 MB, unless its administrator allows more."""
_GITHUB_DOWNLOAD_BYTES = 3 << 30
"""For all jobs together. The report holds them three times over, on a hosted runner's 14 GB."""


@dataclass(frozen=True, kw_only=True)
class Task:
    """All that the runner of a job is told."""

    job: CiJob
    matrix: str
    base: str | None
    """The commit to compare with, in a pull request."""
    pipeline: str
    """New for each plan. It tells this pipeline's builds from older ones in a cache."""
    cache_key: str
    upload_bytes: int


@dataclass(frozen=True, kw_only=True)
class CiPlan:
    """All that the report is told."""

    matrix: str
    selectors: tuple[str, ...]
    base: str | None
    unaffected: tuple[int, ...]
    """Positions among the selected entries."""
    job_count: int
    upload_bytes: int


def make_plan(
    matrix: Matrix,
    selectors: Sequence[str],
    service: Service,
    *,
    matrix_path: str,
    target: str | None,
    shards: int,
    upload_bytes: int | None,
    announce: Callable[[str], object],
) -> tuple[CiPlan, list[Task]]:
    """With `target`, the commit that a pull request is to join, only the entries that it affects get a job."""
    entries = matrix.select(selectors)
    base = _merge_base(matrix.source, target) if target else None
    affected = affected_entries(Checkout(matrix, matrix.folder / "reports"), base) if base else None
    wanted = [entry for entry in entries if affected is None or entry.name in affected]
    jobs = split(matrix, wanted, service, shards=shards)
    if affected is not None:
        for entry in entries:
            announce(f"Since {base}, {entry.name}: {affected.get(entry.name, 'not affected')}")
    for job in jobs:
        built = "" if job.builder is None else f", built on [{', '.join(job.builder)}]"
        announce(f"Job {job.number} is {job.name}, on [{', '.join(job.runner)}]{built}")
    if upload_bytes is None:
        share = _GITHUB_DOWNLOAD_BYTES // max(len(jobs), 1)
        upload_bytes = share if service is Service.GITHUB else _GITLAB_UPLOAD_BYTES

    plan = CiPlan(
        matrix=matrix_path,
        selectors=tuple(selectors),
        base=base,
        unaffected=tuple(at for at, entry in enumerate(entries) if affected is not None and entry.name not in affected),
        job_count=len(jobs),
        upload_bytes=upload_bytes,
    )
    pipeline = uuid.uuid4().hex[:12]
    return plan, [
        Task(
            job=job,
            matrix=matrix_path,
            base=base,
            pipeline=pipeline,
            cache_key=key_of([matrix_path, job.entries])[:16],
            upload_bytes=upload_bytes,
        )
        for job in jobs
    ]


def _merge_base(folder: Path, target: str) -> str:
    revision = git.revision(folder, target)
    try:
        base = git.line(revision.top, "merge-base", revision.commit, "HEAD")
    except UsageError:
        raise UsageError(f"this checkout shares no commit with {target}; fetch its whole history") from None
    return git.line(revision.top, "rev-parse", "--short=12", base)  # the reports show it often


def github_outputs(plan: CiPlan, tasks: Sequence[Task]) -> str:
    """Lines for `$GITHUB_OUTPUT`."""
    return f"plan={github_output(plan)}\ntasks={github_output(tasks)}\n"


def gitlab_pipeline(plan: CiPlan, tasks: Sequence[Task]) -> str:
    """The jobs of the child pipeline. Each extends a template of `.gitlab/samebuild.yml`."""
    kind = "check" if plan.base else "nightly"
    # A push to the default branch would otherwise cancel the night's run too.
    pipeline: dict[str, object] = {"stages": ["build", "test", "report"], "default": {"interruptible": kind == "check"}}
    for task in tasks:
        job, name = task.job, f"samebuild-{task.job.number} {task.job.name}"
        variables = {"SAMEBUILD_TASK": unexpanded(json.dumps(task, default=vars)), "SAMEBUILD_KEY": task.cache_key}
        needs = []
        if job.builder is not None:
            pipeline[f"{name} build"] = gitlab_job(".samebuild-build", job.builder, variables)
            needs = [f"{name} build"]
        pipeline[f"{name} run"] = gitlab_job(".samebuild-run", job.runner, variables) | {"needs": needs}
    variables = {"SAMEBUILD_PLAN": unexpanded(json.dumps(plan, default=vars))}
    pipeline["samebuild-report"] = gitlab_job(f".samebuild-{kind}-report", (), variables)
    return gitlab_yaml(pipeline)
