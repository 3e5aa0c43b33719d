"""Lease idle cards, exclusively among all threads, processes and users of a host."""

import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from orchestrator.devices.choice import exclusions
from orchestrator.devices.device import Device, why_busy
from orchestrator.devices.listing import list_devices
from orchestrator.devices.lock_folder import LockFolder, open_lock_folder
from orchestrator.devices.locks import CardLock, LockNames, held_by, lock_names, take
from orchestrator.devices.occupants import Occupant
from orchestrator.devices.queue import Ticket, join_queue
from orchestrator.devices.vendor import Vendor
from orchestrator.errors import CancelledError, NoDeviceError

POLL_SECONDS = 0.02
SETTLE_SECONDS = 2.0
"""Utilization lags behind the work, so a card that was just given back can look busy for this long."""
_REPORT_SECONDS = 1.0


@dataclass(frozen=True)
class Request:
    vendor: Vendor
    count: int = 1
    ids: Sequence[str] = ()
    arch: str | None = None
    wait_seconds: float = 0.0
    folder: Path = Path()
    """The matrix's folder, where a `list` command runs."""
    holder: str = "samebuild"
    """Shown to those who wait, and by `samebuild devices`."""
    avoid: frozenset[str] = frozenset()
    """The ids of cards that were tried in vain. Then it waits for other leases, but not for strangers."""


@dataclass(frozen=True)
class Held:
    devices: list[Device]
    waited_seconds: float
    _locks: list[CardLock] = field(repr=False)

    def occupy(self, pid: int) -> None:
        """Keep the cards held until this process is gone too, even if the lease's owner is killed."""
        occupant = Occupant.of(pid)
        for lock in self._locks:
            lock.occupy(occupant)


def ensure_possible(request: Request) -> list[Device]:
    """The cards that fit, busy or not. Raises NoDeviceError at once if this host has too few."""
    return list(_fitting_cards(request, None).values())


@contextmanager
def lease(request: Request, *, cancel: Event, on_wait: Callable[[str], None]) -> Iterator[Held]:
    """Hold `count` idle cards, all or none, until the block ends. `on_wait` is told what it is waiting for.

    Raises NoDeviceError with the reason, CancelledError, or DeviceError if the lock folder cannot be used.
    """
    started = time.monotonic()
    cards = _fitting_cards(request, cancel)
    with open_lock_folder() as folder, ExitStack() as holding:
        with join_queue(folder) as ticket:
            waiter = _Waiter(request, cards, folder, ticket, cancel)
            locks = waiter.wait(started + request.wait_seconds, on_wait, holding)
        devices = sorted((waiter.cards[name] for name in locks), key=lambda device: device.index)
        yield Held(devices, time.monotonic() - started, list(locks.values()))


def _fitting_cards(request: Request, cancel: Event | None) -> dict[LockNames, Device]:
    vendor = request.vendor
    devices = list_devices(vendor, folder=request.folder, cancel=cancel)
    unfit = exclusions(vendor, devices, ids=request.ids, arch=request.arch)
    unfit |= {device.index: "tried in vain" for device in devices if device.id in request.avoid}
    names = lock_names(vendor, devices)
    cards = {names[device.index]: device for device in devices if device.index not in unfit}
    if len(cards) < request.count:
        has = f"{len(cards)} that fit ({_by_reason(unfit)})" if unfit else str(len(cards) or "none")
        raise NoDeviceError(f"needs {_wanted(request)}, and this host has {has}")
    return cards


def _wanted(request: Request, adjective: str = "") -> str:
    return f"{request.count} {adjective}{request.vendor.name} device{'' if request.count == 1 else 's'}"


def _by_reason(reasons: Mapping[int, str]) -> str:
    indexes: dict[str, list[str]] = {}
    for index, reason in sorted(reasons.items()):
        indexes.setdefault(reason, []).append(str(index))
    return "; ".join(f"device {', '.join(group)}: {reason}" for reason, group in indexes.items())


class _Waiter:
    """Locks are cheap, so it tries them often. Listing is not, so it lists only to confirm, or to watch a stranger."""

    def __init__(
        self, request: Request, cards: dict[LockNames, Device], folder: LockFolder, ticket: Ticket, cancel: Event
    ) -> None:
        self.cards = cards
        self._request, self._folder, self._ticket, self._cancel = request, folder, ticket, cancel
        self._busy_since: dict[LockNames, float] = {}
        """The cards that are busy although nobody holds their lock."""
        self._listing_failure: str | None = None
        self._next_listing = 0.0

    def wait(self, deadline: float, on_wait: Callable[[str], None], holding: ExitStack) -> dict[LockNames, CardLock]:
        """The locks of enough idle cards. `holding` releases them."""
        next_report, reported = 0.0, ""
        while not self._cancel.is_set():
            if (self._busy_since or self._listing_failure) and time.monotonic() >= self._next_listing:
                self._list_again()
            with ExitStack() as attempt:
                if (locks := self._take_enough(attempt)) is not None and self._confirm(locks):
                    holding.enter_context(attempt.pop_all())
                    return locks
            now = time.monotonic()
            late = now >= deadline and (now >= deadline + 2 * SETTLE_SECONDS or not self._only_behind_others())
            if late or (self._request.avoid and not self._claims()):
                waited = f" within {self._request.wait_seconds:g} s" if self._request.wait_seconds else ""
                raise NoDeviceError(f"did not get {_wanted(self._request, 'idle ')}{waited}: {self._describe()}")
            if now >= next_report:
                next_report = now + _REPORT_SECONDS
                obstacles = self._describe()
                if (gist := re.sub(r"[\d.]+( MiB|%)", "", obstacles)) != reported:
                    reported = gist
                    on_wait(f"waiting for {_wanted(self._request, 'idle ')}: {obstacles}")
            self._cancel.wait(POLL_SECONDS)
        raise CancelledError("interrupted while waiting for a device")

    def _take_enough(self, attempt: ExitStack) -> dict[LockNames, CardLock] | None:
        """Nobody waits while holding a lock, so there can be no deadlock."""
        self._claim(self._claims())
        usable = [] if self._listing_failure else [name for name in self.cards if name not in self._busy_since]
        unclaimed = self._unclaimed(usable)
        if len(unclaimed) < self._request.count:
            return None
        locks: dict[LockNames, CardLock] = {}
        for name in sorted(unclaimed, key=lambda name: (bool(self._why_busy(name)), self.cards[name].index)):
            if len(locks) < self._request.count and (lock := take(self._folder, name, self._request.holder)):
                attempt.callback(lock.release)
                locks[name] = lock
        return locks if len(locks) == self._request.count else None

    def _claim(self, cards: Iterable[LockNames]) -> None:
        self._ticket.claim([name for card in cards for name in card.own])

    def _unclaimed(self, cards: Collection[LockNames]) -> set[LockNames]:
        names = self._ticket.unclaimed([name for card in cards for name in card.own])
        return {card for card in cards if names.issuperset(card.own)}

    def _claims(self) -> list[LockNames]:
        """Nothing, while strangers make its request hopeless: idle cards should not be kept from others for that."""
        settled = time.monotonic() - SETTLE_SECONDS
        hopeful = [name for name in self.cards if self._busy_since.get(name, float("inf")) > settled]
        return hopeful if len(hopeful) >= self._request.count and not self._listing_failure else []

    def _confirm(self, locks: Mapping[LockNames, CardLock]) -> bool:
        """Whether the cards are idle now that their locks are held."""
        self._claim(locks)
        self._list_again(ours=locks)
        if not self._listing_failure and all(name in self.cards and not self._why_busy(name) for name in locks):
            return True
        self._claim(self._claims())
        return False

    def _list_again(self, ours: Mapping[LockNames, CardLock] | None = None) -> None:
        started = time.monotonic()
        try:
            self.cards, self._listing_failure = _fitting_cards(self._request, self._cancel), None
        except NoDeviceError as error:
            self._listing_failure = str(error)
        now = time.monotonic()
        # A slow tool is asked less often, so that waiting does not load the driver.
        self._next_listing = now + min(max(4 * (now - started), 0.1), 2.0)
        self._busy_since = {
            name: self._busy_since.get(name, now)
            for name in self.cards
            if self._why_busy(name) and (name in (ours or ()) or not held_by(self._folder, name))
        }

    def _why_busy(self, name: LockNames) -> str | None:
        return why_busy(self.cards[name], self._request.vendor.idle)

    def _only_behind_others(self) -> bool:
        """Then it is a moment's wait, and even a request with no time to wait should not fail."""
        free = [name for name in self.cards if name not in self._busy_since and not held_by(self._folder, name)]
        return len(free) >= self._request.count and not self._listing_failure

    def _describe(self) -> str:
        if self._listing_failure:
            return self._listing_failure
        reasons = {}
        unclaimed = self._unclaimed(self.cards)
        for name, device in self.cards.items():
            holder = held_by(self._folder, name)
            otherwise = "free" if name in unclaimed else "an earlier request comes first"
            reasons[device.index] = f"held by {holder}" if holder else self._why_busy(name) or otherwise
        return _by_reason(reasons)
