"""Running many entries on this host: the longest first, side by side as far as cores and memory allow."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from orchestrator.errors import CancelledError
from orchestrator.execute.capacity import Capacity, Claim
from orchestrator.execute.host import Host
from orchestrator.execute.observer import Observer
from orchestrator.plan.planning import plan_entry
from orchestrator.plan.resolved import ResolvedEntry
from orchestrator.results.record import EntryResult
from orchestrator.run import durations
from orchestrator.run.runner import run_entry


class Placement(Protocol):
    """Where entries run."""

    def run(
        self,
        entries: Sequence[ResolvedEntry],
        run_folder: Path,
        *,
        deliver: Callable[[EntryResult], None],
        observer: Observer,
        cancel: threading.Event,
    ) -> None:
        """Deliver each entry's result at most once, from any thread, with its files in `run_folder`.

        Returns when nothing is left running. Once `cancel` is set, entries that have not begun get no result.
        """


@dataclass(frozen=True)
class ThisHost:
    parallel: int | None = None

    def run(
        self,
        entries: Sequence[ResolvedEntry],
        run_folder: Path,
        *,
        deliver: Callable[[EntryResult], None],
        observer: Observer,
        cancel: threading.Event,
    ) -> None:
        capacity = Capacity(parallel=self.parallel)
        ordered = sorted(entries, key=durations.expected_seconds, reverse=True)
        claims = [capacity.claim(cpus=resolved.entry.cpus, memory_bytes=resolved.entry.memory) for resolved in ordered]
        threads = []
        with Host(run_folder.parent, cancel=cancel, observer=observer, capacity=capacity) as host:

            def work(resolved: ResolvedEntry, claim: Claim) -> None:
                deliver(run_entry(resolved, host, claim, run_folder))

            for resolved in ordered:
                # An optional entry may yet be skipped for want of a device, and vendors' images are huge.
                if not (resolved.entry.optional and resolved.entry.device_count) and not resolved.options.builds_from:
                    host.image(plan_entry(resolved).building[0])
            with suppress(CancelledError):
                for resolved, claim in zip(ordered, claims, strict=True):
                    claim.enter(cancel)
                    threads.append(threading.Thread(target=work, args=(resolved, claim)))
                    threads[-1].start()
            for thread in threads:
                thread.join()
