"""What the executor needs from an engine. `tests/engines/test_contract.py` holds every engine to it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from threading import Event
from typing import Protocol

from orchestrator.engines.grants import Grants
from orchestrator.engines.shell import Shell

HOST_IMAGE = "host"
CCACHE_PATH = "/matrix-ccache"
VOLUME_COPIES = "/matrix-volumes"
"""Where a saved image has the files of its VOLUMEs."""


@dataclass(frozen=True)
class Recipe:
    """An image to build. Paths are absolute."""

    dockerfile: Path
    context: Path
    args: Mapping[str, str] = field(default_factory=dict)
    left_out: tuple[str, ...] = ()
    """More patterns for its .dockerignore."""

    def ignored(self) -> list[str]:
        file = self.context / ".dockerignore"
        lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines() if file.exists() else []
        return [*(line.strip() for line in lines if line.strip() and not line.startswith("#")), *self.left_out]


@dataclass(frozen=True)
class Image:
    id: str
    """What containers start from. For the embedded engine, a stamp of the host's toolchain."""
    digest: str | None = None
    """The registry's `name@sha256:...`, for an image that came from one."""
    base: str | None = None
    """For a recipe's image: the reference that its last stage rests on. The fields below are set only with it."""
    base_id: str | None = None
    base_digest: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    user: str = ""
    volumes: Sequence[str] = ()


@dataclass(frozen=True)
class Saved:
    """A container's files, kept."""

    image: str
    """What containers start from."""
    size_bytes: int
    """What it adds to the image that it started from, beyond the files in its item."""
    in_daemon: bool
    """Whether it must be discarded when its item is evicted."""


@dataclass(frozen=True)
class Mount:
    source: str
    target: str
    read_only: bool = True
    relabel: bool = False


@dataclass(frozen=True)
class Node:
    """A device node: where it is on the host, and where the container finds it."""

    source: str
    target: str


@dataclass(frozen=True)
class Traits:
    """The ways in which an engine can hand a device to a container, besides plain nodes."""

    name: str
    """`docker`, `podman` or `embedded`."""
    description: str
    """Version and endpoint, for people."""
    runtimes: frozenset[str] = frozenset()
    cdi: bool = False
    """Whether a CDI request is honoured. Podman before 5.4 accepts one and drops it."""
    local: bool = True
    """False for a daemon on another host, whose devices cannot be leased from here."""
    rootless: bool = False
    """Whether its containers have no more right to a node than the user has."""


@dataclass(frozen=True)
class Exposure:
    """What a container is given so that it sees some devices and no others."""

    method: str = "none"
    """For the record: `nodes`, `runtime` or `cdi`."""
    nodes: tuple[Node, ...] = ()
    mounts: tuple[Mount, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    """Set when the container is created, so a vendor's runtime reads it too."""
    library_path: tuple[str, ...] = ()
    """Put in front of the container's LD_LIBRARY_PATH."""
    groups: tuple[str, ...] = ()
    """Numeric ids of the groups that own the nodes."""
    runtime: str | None = None
    cdi_devices: tuple[str, ...] = ()


@dataclass(frozen=True)
class ContainerSpec:
    image: str
    """An `Image.id`, or a `Saved.image`."""
    label: str
    """Says whose container this is, in the engine's own listings."""
    hostname: str
    folders: tuple[str, ...] = ()
    """Top-level folders that the container must be able to own."""
    network: bool = False
    ccache: bool = False
    """Whether the persistent compiler cache is mounted at CCACHE_PATH."""
    mounts: tuple[Mount, ...] = ()
    exposure: Exposure = Exposure()
    grants: Grants = field(default_factory=Grants)
    platform: str | None = None
    user: str | None = None
    cpus: float | None = None
    memory_bytes: int | None = None
    shm_size_bytes: int | None = None


class ResourceKind(Enum):
    CONTAINER = auto()
    """One that a killed process left."""
    SAVED = auto()
    """A saved image that no item of the store stands for."""
    BUILT = auto()
    CCACHE = auto()


@dataclass(frozen=True)
class Resource:
    """Something that an engine keeps for this cache folder."""

    kind: ResourceKind
    name: str
    size_bytes: int
    used_at: float
    remove: Callable[[], bool]
    """False if the engine refuses."""


class Container(Protocol):
    """A running container. It dies with the process that started it, however that ends."""

    @property
    def shell(self) -> Shell: ...

    def host_pid(self) -> int | None:
        """Its first process as this host numbers it, which outlives all its others. None on a remote daemon."""

    @property
    def writable(self) -> Sequence[str]:
        """The top folders of the file systems that `save` keeps."""

    def open_root(self) -> int | None:
        """A descriptor of its root folder for this host's kernel to watch, or None. It may be another's root."""

    def unpack(self, tar: Iterable[bytes]) -> None:
        """Add or replace files from a tar stream whose names start at the root."""

    def save(self, item: Path, *, like: Image | None = None) -> Saved:
        """Keep its files for as long as that item of the store exists. Afterwards it can only be removed.

        The saved image gets the user and the volumes of `like`.
        """

    def memory_kills(self) -> int:
        """How many of its processes were killed for want of memory so far."""

    def interact(self, command: list[str]) -> int:
        """Run a command on the caller's terminal and return its exit code."""

    def remove(self) -> None:
        """Return once none of its processes is left. Safe to call twice."""


class Engine(Protocol):
    """Raises UnavailableError for what this host lacks, and EngineError for what broke."""

    name: str

    @property
    def traits(self) -> Traits: ...

    def resolve(
        self, image: str | Recipe, *, platform: str | None, progress: Callable[[str], None], cancel: Event
    ) -> Image:
        """Find, pull or build an image."""

    def has_image(self, reference: str) -> bool:
        """Whether it is here without a pull."""

    def start(self, spec: ContainerSpec, *, cancel: Event) -> Container:
        """Raises RefusedError for one of the spec's grants that it cannot give."""

    def holds(self, image: str) -> bool:
        """Whether a saved image is there and whole."""

    def discard(self, image: str) -> bool:
        """Delete a saved image and nothing else, unless something still uses it. Returns whether it is gone."""

    def resources(self) -> list[Resource]:
        """What `clean` may remove: nothing that was pulled, and nothing of another user or cache folder."""

    def sweep(self) -> None:
        """Remove what samebuild processes that were killed have left behind."""

    def close(self) -> None: ...
