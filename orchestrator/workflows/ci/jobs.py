"""Dividing entries among the jobs of a CI service, and `samebuild plan --format`, which prints such jobs."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

import yaml

from orchestrator.errors import UsageError
from orchestrator.matrix import select
from orchestrator.matrix.entry import Entry
from orchestrator.matrix.load import Matrix

GITHUB_JOB_LIMIT = 256
_GITHUB_OUTPUT_CHARACTERS = 500_000
"""A job's outputs may take 1 MB, counted as UTF-16."""
_VARIABLE_BYTES = 120_000
"""Linux starts no program that has a variable of 128 KiB."""
_NAME_CHARACTERS = 80
"""GitHub shortens long names of jobs, and `ci watch` knows a job by the end of its name."""

Labels = tuple[str, ...]


class Service(StrEnum):
    GITHUB = "github"
    GITLAB = "gitlab"

    def default_runner(self, vendor: str) -> Labels:
        if self is Service.GITHUB:
            return ("ubuntu-latest",) if vendor == "cpu" else ("self-hosted", vendor)
        return () if vendor == "cpu" else (vendor,)


@dataclass(frozen=True, kw_only=True)
class CiJob:
    """The entries that one job runs."""

    number: int
    name: str
    runner: Labels
    builder: Labels | None
    """The runner that builds beforehand, if that is another one."""
    entries: str
    """A selector on each line, which no name can hold. Jobs take it from a variable, so no shell ever parses it."""


def split(matrix: Matrix, entries: Sequence[Entry], service: Service, *, shards: int | None) -> list[CiJob]:
    """A job for each entry, or at most `shards` for each kind of runner. Raises UsageError past the service's limits.

    Neighbours stay together, since they tend to share an image and its setup.
    """
    runners, builders = _by_entry(matrix, matrix.runners), _by_entry(matrix, matrix.builders)
    groups: dict[tuple[Labels, Labels | None], list[Entry]] = {}
    for entry in entries:
        runner = runners.get(entry.name, service.default_runner(entry.vendor))
        groups.setdefault(_place(entry, runner, builders.get(entry.name)), []).append(entry)

    selectors = select.own_selectors(matrix.entries)
    jobs: list[CiJob] = []
    for (runner, builder), group in groups.items():
        count = min(shards or len(group), len(group))
        for index in range(count):
            members = group[index * len(group) // count : (index + 1) * len(group) // count]
            lines = "\n".join(selectors[entry.name] for entry in members)
            if len(json.dumps(lines)) > _VARIABLE_BYTES:
                raise UsageError(f"the names of {len(members):,} entries are too long for one job; give more --shards")
            name = members[0].name[:_NAME_CHARACTERS] + f" +{len(members) - 1}" * (len(members) > 1)
            jobs.append(CiJob(number=len(jobs) + 1, name=name, runner=runner, builder=builder, entries=lines))
    if service is Service.GITHUB:
        _check_for_github(matrix, jobs, kinds=len(groups))
    return jobs


def _by_entry(matrix: Matrix, by_selector: Mapping[str, Labels]) -> dict[str, Labels]:
    return {
        entry.name: labels
        for selector, labels in reversed(list(by_selector.items()))
        for entry in select.matching(matrix.entries, selector)
    }


def _place(entry: Entry, runner: Labels, builder: Labels | None) -> tuple[Labels, Labels | None]:
    """Where it runs, and where it is built first. A build that needs a card stays with the cards."""
    if builder in (None, runner) or any(map(entry.devices_for, entry.scripts)):
        return runner, None
    return (runner, builder) if entry.test else (builder or (), None)


def _check_for_github(matrix: Matrix, jobs: Sequence[CiJob], *, kinds: int) -> None:
    if len(jobs) > GITHUB_JOB_LIMIT:
        fitting = GITHUB_JOB_LIMIT // kinds
        advice = f"give --shards {fitting} or fewer" if fitting else "name fewer kinds of runner in `runners`"
        raise UsageError(f"this makes {len(jobs):,} jobs, and GitHub starts at most {GITHUB_JOB_LIMIT}; {advice}")
    if unplaced := [job for job in jobs if () in (job.runner, job.builder)]:
        raise UsageError(f"{matrix.file.name} gives the runner of {unplaced[0].name} no label, and GitHub needs one")


def github_output(value: object) -> str:
    """One line of JSON. Raises UsageError if it is more than a job may pass on."""
    text = json.dumps(value, default=vars, separators=(",", ":"))
    if len(text) > _GITHUB_OUTPUT_CHARACTERS:
        raise UsageError("the entries' names take more than the 1 MB that a GitHub job may pass on; select fewer")
    return text


class _Quoting(yaml.CSafeDumper):
    """Quotes all text: GitLab's parser takes more plain words for numbers and symbols than this one does."""


_Quoting.add_representer(str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, style='"'))


def gitlab_yaml(value: object) -> str:
    return yaml.dump(value, Dumper=_Quoting, sort_keys=False, allow_unicode=True, width=-1)


def gitlab_job(template: str, tags: Labels, variables: Mapping[str, object]) -> dict[str, object]:
    return {"extends": template, **({"tags": list(tags)} if tags else {}), "variables": dict(variables)}


def unexpanded(text: str) -> dict[str, object]:
    """A GitLab variable in which `$` is only a character."""
    return {"value": text, "expand": False}


def github_matrix(matrix: Matrix, entries: Sequence[Entry], *, shards: int | None = None) -> str:
    """One line of JSON for `strategy.matrix`."""
    jobs = split(matrix, entries, Service.GITHUB, shards=shards)
    rows = [{"shard": job.number, "name": job.name, "runner": job.runner, "entries": job.entries} for job in jobs]
    return github_output({"include": rows})


def gitlab_jobs(matrix: Matrix, entries: Sequence[Entry], *, shards: int | None = None) -> str:
    """The jobs of a child pipeline as YAML. Each extends `.samebuild-shard`, which says what it runs."""
    jobs = {
        f"samebuild-{job.number} {job.name}": gitlab_job(
            ".samebuild-shard",
            job.runner,
            {"SAMEBUILD_SHARD": str(job.number), "SAMEBUILD_ENTRIES": unexpanded(job.entries)},
        )
        for job in split(matrix, entries, Service.GITLAB, shards=shards)
    }
    return gitlab_yaml(jobs)
