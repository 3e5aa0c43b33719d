"""The cluster as a client sees it: its workers, questions to and from them, and which of them are lost."""

import asyncio
import threading
import uuid
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from distributed import Client
from distributed.comm.core import Comm

from orchestrator.cluster.connection import connected
from orchestrator.cluster.fitness import SentVendor, WorkerStatus
from orchestrator.cluster.folder import ClusterFolder
from orchestrator.cluster.messages import Answer, Describe, LostError, Message, await_answer, encode, respond
from orchestrator.devices.vendor import Vendor, make_vendor, vendor_names
from orchestrator.errors import ClusterError

_THREADS = 4096


@dataclass(frozen=True)
class Peer:
    id: str
    name: str
    address: str


class Link:
    """Its plain methods may be called from any thread but the loop's."""

    def __init__(self, folder: ClusterFolder, client: Client, line: Comm) -> None:
        self.settings, self.client, self._line = folder.settings, client, line
        self.run = uuid.uuid4().hex
        self.lost = threading.Event()
        self.why_lost = f"lost the scheduler at {folder.settings.address}"
        self._scheduler, self._loop = cast(Any, client.scheduler), asyncio.get_running_loop()

    async def peers(self) -> list[Peer]:
        """One that hangs or is cut off breaks no connection, but Dask drops it when its heartbeats stop."""
        with suppress(OSError, RuntimeError):
            if not self.lost.is_set():
                listed = await asyncio.wait_for(
                    self._scheduler.samebuild_workers(run=self.run), self.settings.lost_after
                )
                return sorted((Peer(each, *listed[each]) for each in listed), key=lambda peer: peer.name)
        self.lost.set()
        return []

    def ask(self, peer: Peer, message: Message[Answer]) -> Answer:
        """Raises LostError, or ClusterError if it failed there."""
        relayed = self._scheduler.samebuild_relay(run=self.run, question=encode(message), to=peer.address)
        lost = f"the scheduler cannot reach {peer.address}"
        return cast(
            Answer, await_answer(asyncio.run_coroutine_threadsafe(relayed, self._loop), until=self.lost, lost=lost)
        )

    async def ask_all(self, peers: Iterable[Peer], message: Message[Answer]) -> dict[Peer, Answer | ClusterError]:
        def ask(peer: Peer) -> tuple[Peer, Answer | ClusterError]:
            try:
                return peer, self.ask(peer, message)
            except ClusterError as error:
                return peer, error

        return dict(await asyncio.gather(*(asyncio.to_thread(ask, peer) for peer in peers)))

    def wish(self, wishes: Mapping[str, object]) -> None:
        """Tell the scheduler where some tasks may run."""
        asyncio.run_coroutine_threadsafe(self._write({"wishes": wishes}), self._loop)

    async def _write(self, message: object) -> None:
        with suppress(OSError):  # `serve` notices
            await self._line.write(message)

    async def serve(self, answer: Callable[[Message[Any]], object]) -> None:
        """Answers the workers, each question in a thread of its own, until the scheduler is lost."""

        def reply(number: int, question: bytes) -> None:
            written = self._write({"number": number, "answer": respond(answer, question)})
            asyncio.run_coroutine_threadsafe(written, self._loop)

        with suppress(OSError):
            while True:
                asked = await self._line.read()
                self._loop.run_in_executor(None, reply, asked["number"], asked["question"])
        self.lost.set()


@asynccontextmanager
async def open_link(folder: ClusterFolder) -> AsyncIterator[Link]:
    """Raises ClusterError if the scheduler cannot be used or has no worker. Leaving it ends the run on every worker."""
    address = folder.settings.address
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
    async with connected(folder) as client:
        try:
            link = Link(folder, client, line := await client.rpc.connect(folder.url))
            await line.write({"op": "samebuild_line", "run": link.run, "reply": False})
            await line.read()
        except OSError:
            raise LostError(f"lost the scheduler at {address}") from None
        try:
            if not await link.peers():
                raise ClusterError(
                    f"the cluster at {address} has no worker; start `samebuild cluster worker` on a host"
                )
            yield link
        finally:
            link.lost.set()
            line.abort()


def describe_hosts(
    folder: ClusterFolder, vendors: Iterable[Vendor] = (), matrix_folder: Path = Path()
) -> tuple[list[WorkerStatus], list[str]]:
    """Every host as it is now, asked about a matrix's vendors too; and why some gave no answer."""
    own = [each for each in vendors if each.name not in vendor_names() or each != make_vendor(each.name)]

    async def describe() -> dict[Peer, WorkerStatus | ClusterError]:
        async with open_link(folder) as link:
            return await link.ask_all(
                await link.peers(), Describe([SentVendor.of(each, matrix_folder) for each in own])
            )

    answers = asyncio.run(describe())
    failures = [f"{peer.name}: {answer}" for peer, answer in answers.items() if isinstance(answer, ClusterError)]
    return [answer for answer in answers.values() if isinstance(answer, WorkerStatus)], failures
