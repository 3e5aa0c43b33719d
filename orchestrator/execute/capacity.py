"""Sharing a host's cores and memory among entries."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator.errors import CancelledError

# Taken for an entry that states no `memory`, and for each of its compilers.
_ASSUMED_BYTES = 1 << 30
# What a compiler must be able to count on before an entry may run more of them than its share of the cores.
_AMPLE_BYTES = 4 << 30


def _limits(*files: str) -> Iterator[list[int]]:
    """The numbers in those files of our cgroup that exist and set a limit."""
    own = ""
    with suppress(OSError):
        own = Path("/proc/self/cgroup").read_text().partition("0::/")[2].strip()
    for folder in (Path("/sys/fs/cgroup"), Path("/sys/fs/cgroup", own)):
        for file in files:
            with suppress(OSError, ValueError):
                yield [int(word) for word in (folder / file).read_text().split()]


def host_cores() -> int:
    return min([len(os.sched_getaffinity(0)), *(math.ceil(quota / period) for quota, period in _limits("cpu.max"))])


def host_memory_bytes() -> int:
    limits = [limit for (limit,) in _limits("memory.max", "memory/memory.limit_in_bytes")]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


class Capacity:
    """Entries get in strictly by rank, so a large one is not starved. One that exceeds the host runs alone."""

    def __init__(self, *, parallel: int | None = None, cores: int | None = None, memory_bytes: int | None = None):
        self.cores = cores or host_cores()
        self.memory_bytes = memory_bytes or host_memory_bytes()
        self.parallel = parallel or self.cores
        self._changed = threading.Condition()
        self._unfinished: list[Claim] = []
        self._waiting: list[Claim] = []
        self._working: list[Claim] = []
        self._claims = 0

    def claim(self, *, cpus: float | None, memory_bytes: int | None) -> "Claim":
        """Ranked after all earlier claims."""
        with self._changed:
            self._claims += 1
            claim = Claim(self, self._claims, cpus, memory_bytes)
            self._unfinished.append(claim)
        return claim

    def _fits(self, claim: "Claim") -> bool:
        together = [*self._working, claim]
        # A -j above the number of cores is the user's word that they suffice.
        cores = max(self.cores, self.parallel)
        return not self._working or (
            len(together) <= self.parallel
            and sum(each.cpus or 1 for each in together) <= cores
            and sum(each.memory_bytes or 0 for each in together) <= self.memory_bytes
            and (self.parallel > self.cores or len(together) * _ASSUMED_BYTES <= self.memory_bytes)
        )

    def enter(self, claim: "Claim", cancel: threading.Event) -> None:
        with self._changed:
            if claim in self._working:
                return
            self._waiting.append(claim)
            try:
                while not cancel.is_set():
                    if claim is min(self._waiting, key=lambda each: each.rank) and self._fits(claim):
                        self._working.append(claim)
                        return
                    self._changed.wait(0.1)
                raise CancelledError("interrupted")
            finally:
                self._waiting.remove(claim)
                self._changed.notify_all()

    def push_in(self, claim: "Claim") -> None:
        with self._changed:
            if claim not in self._working:
                self._working.append(claim)

    def leave(self, claim: "Claim", *, finished: bool) -> None:
        with self._changed:
            for claims in (self._working, self._unfinished) if finished else (self._working,):
                if claim in claims:
                    claims.remove(claim)
            self._changed.notify_all()

    def _side_by_side(self) -> int:
        """Among how many entries the cores are to be divided."""
        with self._changed:
            # The last entries to start get every core, since those beside them will end first.
            if len(self._unfinished) == len(self._working) < self._claims:
                return 1
            return min(self.parallel, len(self._unfinished)) or 1

    def share(self, claim: "Claim", *, building: bool) -> int:
        """How many jobs an entry should run at once.

        A build cannot be told later that cores have fallen idle. So it starts with as many jobs as its memory amply
        allows, and the kernel divides the cores among whichever entries still run. Tests may depend on their timing.
        """
        if claim.cpus:
            return math.ceil(min(claim.cpus, self.cores))
        beside = self._side_by_side()
        memory_bytes = claim.memory_bytes or self.memory_bytes // beside
        fair = min(math.ceil(self.cores / beside), memory_bytes // _ASSUMED_BYTES)
        return max(1, fair, min(self.cores, memory_bytes // _AMPLE_BYTES) if building else 1)


class Claim:
    """One entry's place on the host."""

    def __init__(self, capacity: Capacity, rank: int, cpus: float | None, memory_bytes: int | None) -> None:
        self._capacity, self.rank, self.cpus, self.memory_bytes = capacity, rank, cpus, memory_bytes

    def enter(self, cancel: threading.Event) -> None:
        self._capacity.enter(self, cancel)

    def step_aside(self) -> None:
        self._capacity.leave(self, finished=False)

    def push_in(self) -> None:
        """Without waiting: for an entry that now holds a device, which is scarcer than a core."""
        self._capacity.push_in(self)

    @contextmanager
    def aside(self, cancel: threading.Event) -> Iterator[None]:
        """Let others work while this entry only waits."""
        self.step_aside()
        yield
        self.enter(cancel)

    def jobs(self, *, building: bool = False) -> int:
        return self._capacity.share(self, building=building)

    def finish(self) -> None:
        self._capacity.leave(self, finished=True)
