"""`samebuild doctor`: what this host has and lacks, for a matrix or in general. Nothing is pulled or built."""

import os
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from orchestrator.devices.driver import find_driver
from orchestrator.devices.lease import Request, ensure_possible
from orchestrator.devices.lock_folder import open_lock_folder
from orchestrator.engines.seam import HOST_IMAGE, ContainerSpec, Engine, Mount
from orchestrator.errors import SamebuildError, UnavailableError
from orchestrator.execute.capacity import host_cores, host_memory_bytes
from orchestrator.execute.executor import check_secrets
from orchestrator.execute.host import open_engine
from orchestrator.execute.rehearsal import rehearse
from orchestrator.folders import cache_folder
from orchestrator.matrix.entry import Entry
from orchestrator.matrix.load import Matrix

_LOW_DISK_BYTES = 1 << 30


@dataclass(frozen=True)
class Finding:
    subject: str
    ok: bool
    detail: str
    needed: bool
    """Whether lacking it makes a run of the selected entries incomplete."""


def _look(subject: str, check: Callable[[], str], *, needed: bool) -> Finding:
    try:
        return Finding(subject, True, check(), needed)
    except (SamebuildError, OSError) as error:
        return Finding(subject, False, str(error), needed)


def examine(matrix: Matrix | None, entries: Sequence[Entry]) -> Iterator[Finding]:
    with ExitStack() as stack:

        @cache
        def engine(*, embedded: bool) -> Engine:
            opened = stack.enter_context(closing(open_engine(embedded=embedded)))
            if embedded:  # only starting one shows that the kernel allows it
                opened.start(ContainerSpec(f"{HOST_IMAGE}:", "doctor", "doctor"), cancel=threading.Event()).remove()
            return opened

        yield Finding("host", True, f"{host_cores()} cores, {host_memory_bytes() / (1 << 30):.0f} GiB", True)
        yield _look("git", _git, needed=False)
        yield _look("cache", _cache, needed=True)
        yield _look("locks", _locks, needed=any(entry.device_count for entry in entries))
        yield _look("embedded engine", lambda: engine(embedded=True).traits.description, needed=False)
        yield _look("container engine", lambda: engine(embedded=False).traits.description, needed=False)
        for entry in entries:
            assert matrix
            check = partial(_entry, matrix, entry, partial(engine, embedded=entry.image == HOST_IMAGE))
            yield _look(f"entry {entry.name}", check, needed=not entry.optional)


def _git() -> str:
    if not (path := shutil.which("git")):
        raise UnavailableError("not installed; ignored files will be copied too, and commits cannot be named")
    return path


def _cache() -> str:
    cache_folder().mkdir(parents=True, exist_ok=True)
    free_bytes = shutil.disk_usage(cache_folder()).free
    detail = f"{cache_folder()}, {free_bytes / (1 << 30):.1f} GiB free"
    if free_bytes < _LOW_DISK_BYTES:
        raise UnavailableError(f"{detail}; free some, or move it with SAMEBUILD_CACHE_DIR")
    return detail


def _locks() -> str:
    with open_lock_folder() as folder:
        return str(folder.path)


def _entry(matrix: Matrix, entry: Entry, engine: Callable[[], Engine]) -> str:
    lacks = []
    checks: list[Callable[[], object]] = [engine, partial(check_secrets, tuple(entry.secret_names), os.environ)]
    vendor, request = matrix.vendors[entry.vendor], None
    if entry.device_count:
        request = Request(
            vendor, entry.device_count, entry.gpu.ids if entry.gpu else (), entry.arch, folder=matrix.folder
        )
        checks.append(partial(ensure_possible, request))
    for check in checks:
        try:
            check()
        except SamebuildError as error:
            lacks.append(str(error))
    if entry.image == HOST_IMAGE and not (entry.setup or entry.activate or "PATH" in entry.env):
        lacks += [f"{each.name} is not on PATH" for each in entry.compilers if not shutil.which(each.name)]
    sources = {volume: matrix.folder / Path(volume.source).expanduser() for volume in entry.volumes}
    lacks += [f"the volume {volume.source} does not exist" for volume, source in sources.items() if not source.exists()]
    if lacks:
        raise UnavailableError("; ".join(lacks))

    image = entry.image if isinstance(entry.image, str) and engine().has_image(entry.image) else None
    found = ["can run here" + (f" once {entry.image} is pulled" if isinstance(entry.image, str) and not image else "")]
    if request or entry.ulimits or entry.cap_add or entry.security_options or entry.ipc:
        volumes = [
            Mount(str(source.resolve()), each.target) for each, source in sources.items() if "test" in each.phases
        ]
        start_from = f"{HOST_IMAGE}:" if image == HOST_IMAGE else image
        found += rehearse(entry, vendor, request, volumes, engine(), start_from, threading.Event())
        if driver := find_driver(vendor):
            found.append(f"driver: {', '.join([*driver.mounts, *list(driver.libraries)[:1]])}")
        elif request and (wanted := [*vendor.nodes.mounts, *vendor.nodes.libraries]):
            found.append(f"none of the driver's files was found ({', '.join(wanted[:3])}), so the image must have them")
        if not image:
            found.append("limits and groups were not tried, for want of the image")
    return "; ".join(found)
