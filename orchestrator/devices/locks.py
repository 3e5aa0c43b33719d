"""One card's lock: a file for each of its names, an flock on it, and a note in it that says who holds the card.

Matrices and releases differ in what they call a card, so its holder locks every name that the listing gives it.

The kernel drops an flock the instant its owner dies, but the owner's container lives a moment longer. So the note
also names the container's first process, and the card stays held until that is gone.
"""

import fcntl
import getpass
import hashlib
import os
import re
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from urllib.parse import quote

from pydantic import BaseModel

from orchestrator.devices.device import Device
from orchestrator.devices.facts import printable
from orchestrator.devices.lock_folder import LockFolder, read_note, release, try_lock, write_note
from orchestrator.devices.occupants import Occupant
from orchestrator.devices.vendor import Vendor
from orchestrator.errors import DeviceError

UNSEEN_OCCUPANT_SECONDS = 5.0
"""How long a killed holder's container is given to die, where its process cannot be watched."""

_UNIQUE_ON_A_HOST = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.\d.*|.*[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]+")


class _Note(BaseModel, defer_build=True):
    holder: str = ""
    user: str = ""
    pid: int = 0
    occupants: list[Occupant] = []
    orphaned_at: float | None = None
    """When someone first found the flock gone and an occupant that cannot be watched; on the monotonic clock."""

    def __str__(self) -> str:
        return printable(f"{self.holder} (user {self.user}, pid {self.pid})") if self.pid else "another run"


@dataclass(frozen=True)
class LockNames:
    """The files are never deleted."""

    own: tuple[str, ...]
    """The first is named after the card's id."""
    shared: tuple[str, ...]
    """Names that it has in common with others, as chips have their board's address. They are locked for sharing."""


def lock_names(vendor: Vendor, devices: Sequence[Device]) -> dict[int, LockNames]:
    """By index, for the cards of one whole listing that have an id."""
    files = {each.index: list(dict.fromkeys(_file(vendor, name) for name in _names(each))) for each in devices}
    uses = Counter(file for names in files.values() for file in names)
    return {
        index: LockNames((first, *(f for f in rest if uses[f] == 1)), tuple(f for f in rest if uses[f] > 1))
        for index, (first, *rest) in ((each.index, files[each.index]) for each in devices if each.id)
    }


def _names(device: Device) -> list[str]:
    names = [device.id]
    if device.pci:
        domain, _, rest = device.pci.partition(":")
        names += [device.pci, f"{domain.zfill(8)}:{rest}", *([rest, rest.upper()] if domain == "0000" else [])]
    # Cards without a unique id all report zero.
    if (uuid := device.uuid) and uuid.strip("0x-"):
        bare = uuid.lower().removeprefix("gpu-")
        names += [uuid, bare, f"gpu-{bare}"] if _UNIQUE_ON_A_HOST.fullmatch(bare) else [uuid]
    return names


def _file(vendor: Vendor, name: str) -> str:
    """A PCI address or a UUID names the same file whatever a matrix calls the vendor."""
    name = name.lower() if _UNIQUE_ON_A_HOST.fullmatch(name.lower()) else f"{vendor.name}/{name}"
    spelt = quote(name, safe=":", errors="replace")
    return f"{spelt if len(spelt) <= 100 else hashlib.sha256(spelt.encode()).hexdigest()}.lock"


class CardLock:
    """A lock that this process holds."""

    def __init__(self, own: list[int], shared: list[int], holder: str) -> None:
        self._own, self._shared = own, shared
        self._note = _Note(holder=printable(holder), user=_user(), pid=os.getpid())

    def announce(self) -> None:
        try:
            for descriptor in self._own:
                write_note(descriptor, self._note)
        except OSError as error:
            raise DeviceError(f"cannot write a card's lock file: {error.strerror}") from None

    def occupy(self, occupant: Occupant) -> None:
        self._note.occupants = [*(each for each in self._note.occupants if each.is_alive() is not False), occupant]
        self.announce()

    def release(self) -> None:
        """An occupant that still lives keeps the card held."""
        self._note.occupants = [each for each in self._note.occupants if each.is_alive()]
        for descriptor in self._own:
            with suppress(OSError):
                write_note(descriptor, self._note if self._note.occupants else _Note())
        # In reverse, so that whoever gets the first finds the others free.
        for descriptor in reversed([*self._own, *self._shared]):
            release(descriptor)


def take(folder: LockFolder, names: LockNames, holder: str) -> CardLock | None:
    """The lock, or None if the card is held under any of its names. It does not wait."""
    descriptors = []
    with ExitStack() as taken:
        for name in (*names.own, *names.shared):
            descriptors.append(descriptor := folder.open_shared(name))
            taken.callback(release, descriptor)
            kind = fcntl.LOCK_EX if name in names.own else fcntl.LOCK_SH
            if not try_lock(descriptor, kind) or not folder.still_names(name, descriptor) or _lingers(descriptor):
                return None
        lock = CardLock(descriptors[: len(names.own)], descriptors[len(names.own) :], holder)
        lock.announce()
        taken.pop_all()
    return lock


def held_by(folder: LockFolder, names: LockNames) -> str | None:
    """Who holds a card, in words, or None."""
    return next(filter(None, (_holder(folder, name) for name in (*names.own, *names.shared))), None)


def _holder(folder: LockFolder, name: str) -> str | None:
    descriptor = folder.open_shared(name)
    try:
        if not try_lock(descriptor, fcntl.LOCK_SH):
            return str(read_note(descriptor, _Note) or _Note())
        return _lingers(descriptor)
    finally:
        release(descriptor)


def _lingers(descriptor: int) -> str | None:
    """What is left of the last holder, given that nobody holds the flock."""
    note = read_note(descriptor, _Note)
    for occupant in note.occupants if note else ():
        alive = occupant.is_alive()
        if note and alive is None:
            if note.orphaned_at is None:
                note.orphaned_at = time.monotonic()
                write_note(descriptor, note)
            alive = 0 <= time.monotonic() - note.orphaned_at < UNSEEN_OCCUPANT_SECONDS
        if alive:
            return f"process {occupant.pid}, left by {note}"
    return None


def _user() -> str:
    try:
        return printable(getpass.getuser())
    except (KeyError, OSError):
        return str(os.getuid())
