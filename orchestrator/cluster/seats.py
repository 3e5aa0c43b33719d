"""A worker's capacity, shared by all its clients. Each of Dask's threads is a seat for one entry."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from distributed import secede

from orchestrator.execute.capacity import Capacity, Claim
from orchestrator.matrix.entry import Entry

_thread = threading.local()


def give_up_seat() -> None:
    """Let Dask start another task beside this one. The thread ends with its task."""
    if not hasattr(_thread, "has_seceded"):
        _thread.has_seceded = True
        secede()


class Seats(Capacity):
    def __init__(self, parallel: int | None, demand: Callable[[], int]) -> None:
        """`demand` says how many entries are running here or waiting to."""
        super().__init__(parallel=parallel)
        self._demand = demand
        self._waits_for_devices: dict[Claim, Callable[[], bool]] = {}

    @contextmanager
    def seat(self, entry: Entry, waits_for_devices: Callable[[], bool]) -> Iterator[Claim]:
        """For use in a Dask task. An entry that steps aside to wait for devices gives its seat to the next."""
        claim = self.claim(cpus=entry.cpus, memory_bytes=entry.memory)
        self._waits_for_devices[claim] = waits_for_devices
        try:
            yield claim
        finally:
            self._waits_for_devices.pop(claim, None)

    def leave(self, claim: Claim, *, finished: bool) -> None:
        super().leave(claim, finished=finished)
        # Not while it waits for an image: this host would take in the whole queue, and keep it waiting too.
        if not finished and (waits := self._waits_for_devices.get(claim)) and waits():
            del self._waits_for_devices[claim]
            give_up_seat()

    def _side_by_side(self) -> int:
        return min(self.parallel, self._demand()) or 1
