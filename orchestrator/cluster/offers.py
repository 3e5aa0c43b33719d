"""What a worker says of itself: what it has, how well it meets a need, and which entries it has built before."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.cluster.orders import Need
from orchestrator.devices.lease import Request, ensure_possible
from orchestrator.devices.survey import Survey, survey
from orchestrator.devices.vendor import Vendor
from orchestrator.engines.seam import HOST_IMAGE
from orchestrator.errors import SamebuildError
from orchestrator.execute.capacity import Capacity
from orchestrator.execute.host import Host, open_engine
from orchestrator.folders import cache_folder, key_of, read_cached, write_cached
from orchestrator.plan.resolved import ResolvedEntry

_PLATFORMS = {"x86_64": "amd64", "aarch64": "arm64", "loongarch64": "loong64"}


@dataclass(frozen=True, kw_only=True)
class Description:
    name: str
    cores: int
    memory_bytes: int
    seats: int
    """How many entries it runs at once."""
    engines: list[str]
    survey: Survey


def describe(name: str, capacity: Capacity, vendors: list[Vendor], folder: Path) -> Description:
    engines = []
    for embedded in (False, True):
        with suppress(SamebuildError):
            engine = open_engine(embedded=embedded)
            engines.append(engine.name)
            engine.close()
    return Description(
        name=name,
        cores=capacity.cores,
        memory_bytes=capacity.memory_bytes,
        seats=capacity.parallel,
        engines=engines,
        survey=survey(vendors, folder=folder),
    )


@dataclass(frozen=True, kw_only=True)
class Offer:
    obstacle: str | None = None
    """Why the host cannot build the entry."""
    no_device: str | None = None
    """Why it cannot test it."""
    idle_devices: int = 0
    native: bool = True
    """Whether it has the platform's processor and, for `image: host`, the compilers on its PATH."""
    has_image: bool = False


def make_offer(need: Need, host: Host, folder: Path) -> Offer:
    try:
        engine = host.engine(need.image or "")
        has_image = need.image == HOST_IMAGE or bool(need.image and engine.has_image(need.image))
    except SamebuildError as error:
        return Offer(obstacle=str(error))
    for volume in need.volumes:
        if not (path := folder / Path(volume).expanduser()).exists():
            return Offer(obstacle=f"the volume {path} does not exist")
    machine = os.uname().machine
    native = (need.platform or "").split("/")[1:2] in ([], [_PLATFORMS.get(machine, machine)]) and (
        need.image != HOST_IMAGE or all(map(shutil.which, need.compilers))
    )
    no_device, idle_devices = None, 0
    if need.vendor and need.gpu:
        vendor = need.vendor.arrived(folder)
        try:
            ensure_possible(Request(vendor, need.gpu.count, need.gpu.ids, need.arch, folder=folder))
            devices = survey([vendor], folder=folder).devices
            idle_devices = sum(not device.reason and vendor.suits(device.arch, need.arch) for device in devices)
            if not engine.traits.local:
                no_device = f"its engine is on another host: {engine.traits.description}"
        except SamebuildError as error:
            no_device = str(error)
    return Offer(no_device=no_device, idle_devices=idle_devices, native=native, has_image=has_image)


@dataclass(frozen=True)
class LastBuild:
    source: str
    seconds: float


def build_key(job: ResolvedEntry) -> str:
    """The same wherever the project is checked out, as the caches are."""
    return key_of([job.entry.name, job.entry.image_name])[:32]


def _file(key: str) -> Path:
    return cache_folder() / "worker/builds" / key


def last_build(key: str) -> LastBuild | None:
    record = read_cached(_file(key))
    return LastBuild(**record) if record else None


def remember_build(job: ResolvedEntry, seconds: float) -> None:
    with suppress(OSError):
        write_cached(_file(build_key(job)), LastBuild(job.source.record.digest, seconds))
