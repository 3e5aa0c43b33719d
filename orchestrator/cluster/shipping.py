"""The client's side of moving files: cargo out to a host, and an entry's files back into the run's folder."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from orchestrator.cluster.lab import Lab, Peer
from orchestrator.cluster.mailbox import Finished
from orchestrator.cluster.orders import Cargo
from orchestrator.cluster.transfer import Receiver, batches, below
from orchestrator.errors import ClusterError, UsageError
from orchestrator.folders import link_or_copy
from orchestrator.results.record import EntryResult
from orchestrator.results.runs import from_json
from orchestrator.scratch import delete_tree
from orchestrator.store.blobs import Blobs, artifact_blobs

_TRANSFERS = 8
"""Batches on their way at once, in each direction. This bounds the memory of the client and of the scheduler."""


class Shipping:
    def __init__(self, lab: Lab, run_folder: Path) -> None:
        self._lab, self._run_folder = lab, run_folder
        self._artifacts = artifact_blobs(run_folder.parent)
        self._delivered: set[tuple[str, str]] = set()
        self._sending: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._outward, self._inward = asyncio.Semaphore(_TRANSFERS), asyncio.Semaphore(_TRANSFERS)

    async def send(self, peer: Peer, cargo: Iterable[Cargo]) -> None:
        """Returns when the host holds it all."""
        for each in cargo:
            if (peer.name, each.key) not in self._delivered:
                async with self._sending[peer.name]:
                    await self._send(peer, each)

    async def _send(self, peer: Peer, cargo: Cargo) -> None:
        if (peer.name, cargo.key) in self._delivered:
            return
        lacking = await self._lab.ask(peer, "lacks", cargo.kind, cargo.key, None)
        if lacking is None:
            lacking = await self._lab.ask(peer, "lacks", cargo.kind, cargo.key, cargo.listing)
        pending = batches(await asyncio.to_thread(lambda: {sha256: cargo.locate(sha256) for sha256 in lacking}))
        while lacking:
            async with self._outward:
                if not (batch := await asyncio.to_thread(next, pending, None)):
                    break
                await self._lab.ask(peer, "receive", batch)
        self._delivered.add((peer.name, cargo.key))

    async def fetch(self, peer: Peer, ticket: str, blank: EntryResult, finished: Finished) -> EntryResult:
        """An entry's result, once all its files are in the run's folder."""
        files = finished.files
        result = checked_result(finished.result, files, blank)
        artifacts = {artifact.sha256 for artifact in result.artifacts}
        # Logs and reports do not belong in the store of artifacts, so they pass through one of their own.
        others = Blobs(self._run_folder / result.folder / ".arriving")
        stores = {sha256: self._artifacts if sha256 in artifacts else others for sha256 in files.values()}
        receiver = Receiver(lambda sha256: stores.get(sha256, others))

        def lacking() -> set[str]:
            receiver.take(finished.enclosed)
            return {sha256 for sha256, store in stores.items() if not store.holds(sha256)}

        def place() -> None:
            for name, sha256 in files.items():
                link_or_copy(stores[sha256].path(sha256), below(self._run_folder, name))

        try:
            await self._download(peer, ticket, await asyncio.to_thread(lacking), receiver)
            await asyncio.to_thread(place)
        finally:
            receiver.close()
            delete_tree(others.folder)
        return result

    async def _download(self, peer: Peer, ticket: str, left: set[str], receiver: Receiver) -> None:
        wanted = list(left)
        while left:
            async with self._inward:
                batch = await self._lab.ask(peer, "fetch", ticket, wanted)
                if not batch:
                    raise ClusterError(f"{peer.name} did not send the files that it listed")
                await asyncio.to_thread(receiver.take, batch)
                left -= {piece.sha256 for piece in batch if piece.last}
                wanted, batch = [], None


def checked_result(text: str, files: dict[str, str], blank: EntryResult) -> EntryResult:
    """Raises ClusterError unless it is the result of that entry, with all its artifacts and no file elsewhere."""
    try:
        result = from_json(text)
    except UsageError as error:
        raise ClusterError(str(error)) from None
    if (result.name, result.folder) != (blank.name, blank.folder):
        raise ClusterError(f"a host sent the result of {result.name} instead")
    for name, sha256 in files.items():
        if Path(blank.folder) not in below(Path(), name).parents or len(sha256) != 64 or not sha256.isalnum():
            raise ClusterError(f"a host sent the file {name!r}, which is not this entry's")
    for artifact in result.artifacts:
        if files.get(artifact.file) != artifact.sha256:
            raise ClusterError(f"a host did not send the artifact {artifact.path}")
    return result
