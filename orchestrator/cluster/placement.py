"""`--cluster DIR`: the placement that runs entries on a cluster's workers."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.cluster.choice import Homes
from orchestrator.cluster.dispatch import Dispatch, result_of_error
from orchestrator.cluster.folder import ClusterFolder
from orchestrator.cluster.lab import open_lab
from orchestrator.errors import ClusterError
from orchestrator.execute.observer import Observer
from orchestrator.plan.resolved import ResolvedEntry
from orchestrator.results.record import EntryResult


@dataclass(frozen=True)
class Cluster:
    folder: ClusterFolder
    parallel: int | None = None
    """Entries at once in the whole cluster."""
    homes: Homes = field(default_factory=dict)

    def check(self) -> None:
        """Raises ClusterError if a run could not even start."""

        async def visit() -> None:
            async with open_lab(self.folder):
                pass

        asyncio.run(visit())

    def run(
        self,
        jobs: Sequence[ResolvedEntry],
        run_folder: Path,
        *,
        deliver: Callable[[EntryResult], None],
        observer: Observer,
        cancel: threading.Event,
    ) -> None:
        """Whatever is lost, the entries that it affects end as errors, and the others keep their results."""

        async def dispatch() -> None:
            async with AsyncExitStack() as stack:
                try:
                    lab = await stack.enter_async_context(open_lab(self.folder))
                except ClusterError as error:
                    for job in jobs:
                        deliver(result_of_error(job, error))
                    return
                await Dispatch(
                    lab,
                    run_folder,
                    parallel=self.parallel,
                    homes=self.homes,
                    deliver=deliver,
                    observer=observer,
                    cancel=cancel,
                ).run(jobs)

        if jobs:
            asyncio.run(dispatch())
