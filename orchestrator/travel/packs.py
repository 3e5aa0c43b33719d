"""A pack: what one state added to its parent, in a file named by its sha256. A shipment lists a state's packs.

The file is one Zstandard stream: a line of JSON with the state's facts and the paths that it removed, then a tar.
"""

import uuid
from dataclasses import dataclass
from typing import Annotated

from pydantic import StringConstraints

from orchestrator.engines.seam import Container, ContainerSpec, Engine, Exposure, Image
from orchestrator.execute import states
from orchestrator.execute.host import Host
from orchestrator.execute.states import State
from orchestrator.folders import key_of
from orchestrator.plan.environment import OWN_PATH
from orchestrator.plan.step import Step
from orchestrator.store import items
from orchestrator.store.items import Item

CHUNK_BYTES = 1 << 20
ROOT = "0"
MOVED_PREFIX, PACK_PREFIX = "moved-", "pack-"
ORIGIN_FILE = "origin"
"""In the item of a state that came from another host: its id and its image."""

Sha256 = Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]


@dataclass(frozen=True, kw_only=True)
class Pack:
    id: Annotated[str, StringConstraints(pattern=r"^[\w-]+$")]
    """Stands for the state on every host: the name of its item on the host that made it."""
    sha256: Sha256
    size_bytes: int


@dataclass(frozen=True, kw_only=True)
class Shipment:
    """All that another host must know to go on from a state. It is small."""

    image: Image
    """What the steps ran in. If a recipe made it, the first pack holds what that added to its base."""
    machine: str
    """The processor of the host, as `uname -m` has it."""
    packs: tuple[Pack, ...]
    """The oldest first."""


def recipe_id(image: Image) -> str:
    return f"image-{key_of(image.id)[:32]}"


def _prefix(state_id: str) -> str:
    """Unlike that of a state made here, so that no key of this host ever finds it."""
    return f"{MOVED_PREFIX}{key_of(state_id)[:24]}-"


def new_moved_item(state_id: str) -> Item:
    return items.put(_prefix(state_id) + uuid.uuid4().hex[:12])


def find_state(state_id: str, engine: Engine) -> State | None:
    """The state of that id, if this host made it or has unpacked it, and still has it whole."""
    for name in (state_id, *(name for name, _ in items.by_last_use(_prefix(state_id)))):
        if (state := states.open_state(name)) and state.engine == engine.name and engine.holds(state.image):
            items.note_use(state.item)
            return state
    return None


def start_idle(image: str, step: Step, host: Host, *, user: str | None, env: dict[str, str] | None = None) -> Container:
    """A container that is only there for its files. It has no device, network or mount."""
    from orchestrator.devices.exposure import conceal

    description = step.description
    spec = ContainerSpec(
        image,
        label=step.entry,
        hostname=description.pins.hostname,
        folders=(OWN_PATH, description.pins.source_path),
        exposure=Exposure(env={**(env or {}), **conceal(description.vendor).env}),
        platform=description.settings.platform,
        user=user,
    )
    return host.engine(step.image).start(spec, cancel=host.cancel)
