"""Everything that goes into a phase: the keys of the caches, and what to say when one has changed."""

import hashlib
import re
from functools import cache
from pathlib import Path

import orchestrator
from orchestrator.folders import key_of
from orchestrator.run.job import Job
from orchestrator.sources.snapshot import ENTRY_VARIABLE, read_manifest

Inputs = dict[str, str]
"""A digest of each input, by the words that name it in a message."""

SOURCE = "the source"
_SEES_ENTRY_NAME = re.compile(
    rf"{ENTRY_VARIABLE}|\b(printenv|environ)\b|\b(env|export|set)\b( -\w+)?\s*([|>;)]|$)", re.M
)
_SHOWN_FILES = 3


@cache
def _own_stamp() -> str:
    """Of the code that decides what a build sees."""
    package = Path(orchestrator.__file__).parent
    folders = ("engines", "run", "toolchains")
    files = (path for name in folders for path in (package / name).rglob("*.*") if path.suffix != ".pyc")
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(files))).hexdigest()


def _named(job: Job, *scripts: str) -> Inputs:
    """Entries with other names share a state, unless something could put the name into it."""
    texts = [*scripts, *job.entry.env.values(), job.entry.activate, job.vendor.activate]
    snapshots = [job.source, *job.extra_sources.values()]
    sees = any(map(_SEES_ENTRY_NAME.search, texts)) or any(snapshot.reads_entry_name for snapshot in snapshots)
    return {"the entry's name": job.entry.name} if sees else {}


def of_environment(job: Job, image_id: str) -> Inputs:
    entry = job.entry
    keys = ("vendor", "arch", "platform", "user", "shell", "entrypoint", "cpus", "memory", "shm_size")
    return {
        "the host's toolchain" if image_id.startswith("host:") else "the image": image_id,
        "samebuild": _own_stamp(),
        "the pinned settings": key_of(job.options.pins),
        "`activate`": key_of([entry.activate, job.vendor.activate]),
        **{f"`{key}`": key_of(getattr(entry, key)) for key in keys},
        **{f"`env.{name}`": key_of(value) for name, value in entry.env.items()},
    }


def of_setup(job: Job, image_id: str, indexes: dict[str, str]) -> Inputs:
    """But for the content of the files that it reads, which is known only afterwards."""
    entry = job.entry
    return {
        **of_environment(job, image_id),
        **_named(job, entry.setup),
        "`setup`": key_of([entry.setup, "setup" in entry.network, entry.timeout_seconds("setup")]),
        "the package index": key_of(indexes),
        "the extra sources": key_of(sorted(job.extra_sources)),
    }


def of_build(job: Job, image_id: str, setup_id: str | None) -> Inputs:
    entry, vendor = job.entry, job.vendor
    scripts = {phase: script for phase, script in entry.scripts.items() if phase != "setup"}
    return {
        **of_environment(job, image_id),
        **_named(job, *scripts.values()),
        SOURCE: job.source.record.digest,
        **{f"the extra source {name}": snapshot.record.digest for name, snapshot in job.extra_sources.items()},
        **({"what `setup` made": setup_id} if setup_id else {}),
        **{f"`{phase}`": key_of([script, entry.timeout_seconds(phase)]) for phase, script in scripts.items()},
        **{f"`{key}`": key_of(getattr(entry, key)) for key in ("artifacts", "compilers", "reproducible", "ccache")},
        "the vendor's compilers": key_of(
            [vendor.compilers, vendor.arch_flag, vendor.language_flags, vendor.sdk_version]
        ),
    }


def of_own_tools(job: Job) -> list[str]:
    """The source's part in what a probe of the toolchain finds: all of it, if `activate` may read from it."""
    return [job.source.record.digest] if job.entry.activate and not job.entry.activate.startswith("/") else []


def outside_key(job: Job, *, phases: tuple[str, ...] = ()) -> str | None:
    """Why `phases` could read something that no key covers, if they could."""
    entry = job.entry
    if entry.secret_names:
        return "it has secrets"
    if entry.volumes:
        return "it has volumes"
    online = [phase for phase in phases if phase in entry.network and phase in entry.scripts]
    return f"`{online[0]}` has a network" if online else None


def what_changed(old: Inputs, new: Inputs) -> str | None:
    names = [name for name in {**new, **old} if old.get(name) != new.get(name)]
    if SOURCE in names and (before := read_manifest(old.get(SOURCE, ""))) and (after := read_manifest(new[SOURCE])):
        paths = sorted(name for name in before.keys() | after.keys() if before.get(name) != after.get(name))
        files = [path for path in paths if not path.startswith(".git/")]
        files += ["the commit or its tags"] * (files != paths)
        more = f" and {len(files) - _SHOWN_FILES} more" * (len(files) > _SHOWN_FILES)
        names[names.index(SOURCE)] = f"{SOURCE} ({', '.join(files[:_SHOWN_FILES])}{more})"
    if not names:
        return None
    *others, last = names
    return f"{', '.join(others)}{' and ' * bool(others)}{last} changed"
