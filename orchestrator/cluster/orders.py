"""What a client tells a worker, as versioned JSON: what an entry needs of a host, and the whole job."""

import json
import os
import re
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, ValidationError

from orchestrator.cluster.recipes import pack_recipe
from orchestrator.devices.vendor import Vendor
from orchestrator.engines.seam import Recipe
from orchestrator.errors import ClusterError
from orchestrator.folders import cache_folder, key_of, write_atomically
from orchestrator.matrix.entry import Entry, Gpu
from orchestrator.plan.options import Options
from orchestrator.plan.resolved import ResolvedEntry
from orchestrator.results.record import Source
from orchestrator.sources.snapshot import Snapshot, content_of
from orchestrator.values import Settings

_RELATIVE_PROGRAM = re.compile(r"\s*([\w.-]+(?:/[\w.+-]+)+)(?=\s|$)")
_MAX_SCRIPT_BYTES = 1 << 20


class Message(Settings):
    format: Literal[1] = 1

    def to_json(self) -> str:
        # Unlike pydantic's, this encoder survives names that are not UTF-8.
        return json.dumps({"format": self.format, **self.model_dump(exclude_unset=True, warnings=False)})

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Raises ClusterError, which quotes no value, as one may be a secret."""
        try:
            return cls.model_validate(json.loads(text))
        except ValidationError as error:
            where = ".".join(map(str, error.errors()[0]["loc"]))
            raise ClusterError(f"cannot read {where} in a message; install the same samebuild everywhere") from None


class SentVendor(Message):
    vendor: Vendor
    script: str | None = None
    """In hex: the file of the project that its `list` starts, for a host that lacks it."""

    @classmethod
    def of(cls, vendor: Vendor, folder: Path) -> Self:
        program = _RELATIVE_PROGRAM.match(vendor.list or "")
        if program and (path := folder / program[1]).is_file() and path.stat().st_size <= _MAX_SCRIPT_BYTES:
            return cls(vendor=vendor, script=path.read_bytes().hex())
        return cls(vendor=vendor)

    def arrived(self, folder: Path) -> Vendor:
        """As it works on a host whose own paths start from `folder`."""
        command = self.vendor.list or ""
        program = _RELATIVE_PROGRAM.match(command)
        if self.script is None or not program or (folder / program[1]).exists():
            return self.vendor
        copy = cache_folder() / "worker/scripts" / key_of(self.script)[:32] / Path(program[1]).name
        if not os.access(copy, os.X_OK) or copy.read_bytes().hex() != self.script:
            write_atomically(copy, bytes.fromhex(self.script))
            copy.chmod(0o755)
        return self.vendor.model_copy(update={"list": shlex.quote(str(copy)) + command[program.end() :]})


class Need(Message):
    """What decides which hosts can serve an entry. Many entries have the same."""

    image: str | None
    """None for a recipe."""
    platform: str | None
    compilers: tuple[str, ...]
    volumes: tuple[str, ...]
    vendor: SentVendor | None
    """Set if devices are wanted."""
    gpu: Gpu | None
    arch: str | None

    @classmethod
    def of(cls, job: ResolvedEntry) -> Self:
        entry = job.entry
        leases = entry.device_count and entry.test and not job.options.build_only
        return cls(
            image=job.image if isinstance(job.image, str) else None,
            platform=entry.platform,
            compilers=tuple(compiler.name for compiler in entry.compilers),
            volumes=tuple(volume.source for volume in entry.volumes),
            vendor=SentVendor.of(job.vendor, job.matrix_file.parent) if leases else None,
            gpu=entry.gpu if leases else None,
            arch=entry.arch if leases else None,
        )


class SentSource(Settings):
    record: Source
    reads_entry_name: bool


class Order(Message):
    """A job. Its sources and its recipe are named by their listings, which have gone ahead with the contents."""

    entry: Entry
    vendor: SentVendor
    recipe: str | None
    source: SentSource
    extra_sources: dict[str, SentSource]
    secrets: dict[str, str] = Field(repr=False)
    project: str
    options: Options


@dataclass(frozen=True)
class Cargo:
    """Files that a host must hold before an entry starts there. They go to each host once."""

    key: str
    kind: Literal["source", "recipe"]
    listing: str = field(compare=False)
    origin: Snapshot | dict[str, Path] = field(compare=False)

    def locate(self, sha256: str) -> Path:
        return self.origin.content(sha256) if isinstance(self.origin, Snapshot) else self.origin[sha256]


def source_contents(files: dict[str, str]) -> set[str]:
    return {sha256 for value in files.values() if (sha256 := content_of(value))}


class Packer:
    """Turns the jobs of one run into orders, reading what they share once."""

    def __init__(self) -> None:
        self._cargo: dict[object, Cargo] = {}

    def pack(self, job: ResolvedEntry) -> tuple[str, list[Cargo]]:
        cargo = [self._source(each) for each in (job.source, *job.extra_sources.values())]
        recipe = self._recipe(job.image) if isinstance(job.image, Recipe) else None
        order = Order(
            entry=job.entry,
            vendor=SentVendor.of(job.vendor, job.matrix_file.parent),
            recipe=recipe.key if recipe else None,
            source=_sent(job.source),
            extra_sources={name: _sent(snapshot) for name, snapshot in job.extra_sources.items()},
            secrets=job.secrets,
            project=key_of(str(job.matrix_file))[:16],
            options=job.options,
        )
        return order.to_json(), [*cargo, *filter(None, [recipe])]

    def _source(self, snapshot: Snapshot) -> Cargo:
        if (key := snapshot.record.digest) not in self._cargo:
            self._cargo[key] = Cargo(key, "source", json.dumps(snapshot.files), snapshot)
        return self._cargo[key]

    def _recipe(self, recipe: Recipe) -> Cargo:
        if (where := (recipe.dockerfile, recipe.context)) not in self._cargo:
            packed, contents = pack_recipe(recipe)
            listing = json.dumps(packed.model_dump(), sort_keys=True)
            self._cargo[where] = Cargo(key_of(listing), "recipe", listing, contents)
        return self._cargo[where]


def _sent(snapshot: Snapshot) -> SentSource:
    return SentSource(record=snapshot.record, reads_entry_name=snapshot.reads_entry_name)


def job_of(order: Order, *, sources: dict[str, Snapshot], recipes: dict[str, Recipe], folder: Path) -> ResolvedEntry:
    """The job on a host that holds its cargo, by key, and whose own paths start from `folder`."""

    def snapshot(sent: SentSource) -> Snapshot:
        return replace(sources[sent.record.digest], record=sent.record, reads_entry_name=sent.reads_entry_name)

    image = order.entry.image
    return ResolvedEntry(
        entry=order.entry,
        vendor=order.vendor.arrived(folder),
        image=image if isinstance(image, str) else replace(recipes[order.recipe or ""], args=image.args),
        source=snapshot(order.source),
        extra_sources={name: snapshot(sent) for name, sent in order.extra_sources.items()},
        secrets=order.secrets,
        # No such file exists. Its folder is where paths start, and its name tells one project's entries from another's.
        matrix_file=folder / order.project,
        options=order.options,
    )
