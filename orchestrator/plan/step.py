"""A step: the scripts that run in one container, and all that the executor is told about them."""

from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.devices.vendor import Vendor
from orchestrator.engines.seam import Recipe
from orchestrator.matrix.entry import Entry, Gpu, Volume
from orchestrator.plan.given import GivenSources
from orchestrator.plan.options import Pins

SOURCE_STEP = "source"
"""Runs nothing. It saves a large source once, so that each build has only the edited files copied in."""


@dataclass(frozen=True, kw_only=True)
class Script:
    phase: str
    """`setup`, `build`, `install`, `load` or `test`."""
    text: str
    suite: str = ""
    env: dict[str, str] = field(default_factory=dict)
    """Beyond the entry's."""
    junit: bool = False
    round: int = 1

    @property
    def name(self) -> str:
        """Of its phase in the record."""
        return f"{self.phase}:{self.suite}" if self.suite else self.phase


@dataclass(frozen=True, kw_only=True)
class Description:
    """What a step can see, besides its image, its sources and its parent's files. All of it is in the key."""

    name: str
    scripts: tuple[Script, ...]
    settings: Entry
    """The entry with only its keyed fields. The others are at their defaults, so that nothing can depend on them."""
    vendor: Vendor
    pins: Pins
    variables: dict[str, str] = field(default_factory=dict)
    """Those of ours that not every step has, such as MATRIX_ENTRY."""
    network: bool = False
    secrets: tuple[str, ...] = ()
    """Their names."""
    volumes: tuple[Volume, ...] = ()
    devices: int = 0
    durations: dict[str, float] | None = None
    """For a shard whose runners samebuild splits: the seconds that each test last took, the same in all shards."""
    artifacts: tuple[str, ...] = ()
    """Collected before `load`, or else after the last script."""

    @property
    def is_test(self) -> bool:
        return self.name.partition(":")[0] == "test"


@dataclass(frozen=True, kw_only=True)
class Limits:
    timeouts: dict[str, float]
    """In seconds, by the name of a script."""
    cpus: float | None = None
    memory_bytes: int | None = None
    shm_size_bytes: int | None = None


@dataclass(frozen=True, kw_only=True)
class Reuse:
    """How a step uses the store."""

    read: bool = True
    write: bool = True
    max_age_seconds: float | None = None
    obstacle: str | None = None
    """What it can see that no key holds, so that no later run may reuse it."""
    advice: str | None = None
    """How to remove the obstacle."""
    keep_failure: bool = False
    """Leave a state after a failure too, for a shell to open in."""


@dataclass(frozen=True, kw_only=True)
class Step:
    description: Description
    image: str | Recipe
    sources: GivenSources

    entry: str
    """The name of its entry, for labels and folders."""
    matrix_file: Path
    limits: Limits
    reuse: Reuse = Reuse()
    shard: int | None = None
    gpu: Gpu = field(default_factory=lambda: Gpu.model_validate({}))
    """Which devices it may lease, and how long it waits for them."""
    volumes: dict[str, Path] = field(default_factory=dict)
    """Where a volume is, by its `source`, if that is not beside the matrix."""
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    """All those of its entry, to be masked. It is given only the ones that its description names."""
    urls: tuple[str, ...] = field(default=(), repr=False)
    """Its entry's texts that hold a URL with credentials, to be masked."""
    salvage: tuple[str, ...] = ()
    """The artifacts to keep, as far as they exist, if it fails."""
    follows_reads: bool = False
    """Whether it records, as a building step always does, which source files its tests open."""
    follows_commands: bool = False
    """Whether it finds out if a suite's script that failed had reached its end."""
    optional: bool = False
    """Whether its entry is skipped where something is missing."""

    @property
    def name(self) -> str:
        return self.description.name

    def volume_path(self, volume: Volume) -> Path:
        return self.volumes.get(volume.source) or self.matrix_file.parent / Path(volume.source).expanduser()
