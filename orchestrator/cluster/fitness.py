"""What a step needs of a host, and what a worker says of itself."""

import os
import re
import shlex
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from orchestrator.devices.exposure import driver_digest
from orchestrator.devices.lease import Request, ensure_possible
from orchestrator.devices.survey import Survey
from orchestrator.devices.vendor import Vendor
from orchestrator.engines.seam import HOST_IMAGE
from orchestrator.errors import SamebuildError
from orchestrator.execute.host import Host
from orchestrator.folders import cache_folder, key_of, write_atomically
from orchestrator.plan.step import Step

_PLATFORMS = {"x86_64": "amd64", "aarch64": "arm64", "loongarch64": "loong64"}
_RELATIVE_PROGRAM = re.compile(r"\s*([\w.-]+(?:/[\w.+-]+)+)(?=\s|$)")
_MAX_SCRIPT_BYTES = 1 << 20


@dataclass(frozen=True)
class SentVendor:
    vendor: Vendor
    script: bytes | None = None
    """The file of the project that its `list` starts, for a host that lacks it."""

    @classmethod
    def of(cls, vendor: Vendor, folder: Path) -> Self:
        program = _RELATIVE_PROGRAM.match(vendor.list or "")
        if program and (path := folder / program[1]).is_file() and path.stat().st_size <= _MAX_SCRIPT_BYTES:
            return cls(vendor, path.read_bytes())
        return cls(vendor)

    def arrived(self, folder: Path) -> Vendor:
        """As it works on a host whose own paths start from `folder`."""
        command = self.vendor.list or ""
        program = _RELATIVE_PROGRAM.match(command)
        if self.script is None or not program or (folder / program[1]).exists():
            return self.vendor
        copy = cache_folder() / "worker/scripts" / key_of(self.script.hex())[:32] / Path(program[1]).name
        if not os.access(copy, os.X_OK) or copy.read_bytes() != self.script:
            write_atomically(copy, self.script)
            copy.chmod(0o755)
        return self.vendor.model_copy(update={"list": shlex.quote(str(copy)) + command[program.end() :]})


@dataclass(frozen=True, kw_only=True)
class Need:
    """What decides which hosts can serve a step. Many steps have the same."""

    image: str | None
    """None for a recipe."""
    platform: str | None
    compilers: tuple[str, ...]
    volumes: tuple[str, ...]
    vendor: str
    devices: int
    ids: tuple[str, ...]
    arch: str | None

    @classmethod
    def of(cls, step: Step) -> Self:
        description, settings = step.description, step.description.settings
        return cls(
            image=step.image if isinstance(step.image, str) else None,
            platform=settings.platform,
            compilers=tuple(compiler.name for compiler in settings.compilers),
            volumes=tuple(volume.source for volume in description.volumes),
            vendor=description.vendor.name,
            devices=description.devices,
            ids=step.gpu.ids if description.devices else (),
            arch=settings.arch if description.devices else None,
        )


@dataclass(frozen=True, kw_only=True)
class Fit:
    """How well a host meets a need."""

    obstacle: str | None = None
    """It lacks the engine or a volume."""
    no_device: str | None = None
    native: bool = True
    """Whether it has the platform's processor."""
    compilers: tuple[bool, bool] = (True, True)
    """For `image: host`: whether its PATH has all the entry's compilers, and any of the vendor's."""
    has_driver: bool = False
    has_image: bool = False


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """A worker's answer to a run."""

    fits: dict[Need, Fit]
    machine: str = ""
    has_cards: bool = False
    built: frozenset[str] = field(default_factory=frozenset)
    """The `build_mark`s of the entries that it has built before."""


@dataclass(frozen=True, kw_only=True)
class WorkerStatus:
    """A row of `samebuild cluster status`."""

    name: str
    cores: int
    memory_bytes: int
    seats: int
    """How many steps without devices it runs at once."""
    engines: list[str]
    survey: Survey


def fit_of(need: Need, vendor: Vendor, host: Host, folder: Path) -> Fit:
    try:
        engine = host.engine(need.image or "")
        has_image = need.image == HOST_IMAGE or bool(need.image and engine.has_image(need.image))
    except SamebuildError as error:
        return Fit(obstacle=str(error))
    for volume in need.volumes:
        if not (path := folder / Path(volume).expanduser()).exists():
            return Fit(obstacle=f"the volume {path} does not exist")
    no_device, machine = None, os.uname().machine
    if need.devices:
        try:
            ensure_possible(Request(vendor, need.devices, need.ids, need.arch, folder=folder))
            if not engine.traits.local:
                no_device = f"its engine is on another host: {engine.traits.description}"
        except SamebuildError as error:
            no_device = str(error)
    on_path = all(map(shutil.which, need.compilers)), any(map(shutil.which, vendor.compilers))
    return Fit(
        no_device=no_device,
        native=(need.platform or "").split("/")[1:2] in ([], [_PLATFORMS.get(machine, machine)]),
        compilers=on_path if need.image == HOST_IMAGE else (True, True),
        has_driver=bool(driver_digest(vendor)),
        has_image=has_image,
    )


def count_cards(vendor: Vendor, folder: Path) -> int:
    """Those that could be leased here, busy or not."""
    with suppress(SamebuildError):
        return len(ensure_possible(Request(vendor, folder=folder)))
    return 0


def build_mark(entry: str, image: object) -> str:
    """Names a file in `marks_folder`. It is the same wherever the project is checked out, as the caches are."""
    return key_of([entry, image if isinstance(image, str) else None])[:32]


def marks_folder() -> Path:
    return cache_folder() / "worker/builds"
