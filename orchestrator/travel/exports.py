"""The folder that `run --export` writes and `run --from` reads.

It has a manifest for each entry, so that the exports of several jobs can be copied into one folder, and compressed
files named by their sha256: packs, logs and artifacts. A manifest is written last, so no entry is ever there in part.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import zstandard
from pydantic import ConfigDict, TypeAdapter, ValidationError

from orchestrator import __version__
from orchestrator.errors import CancelledError, DamagedPackError, SamebuildError
from orchestrator.execute.host import Host
from orchestrator.execute.result import StepResult
from orchestrator.execute.states import State
from orchestrator.folders import (
    EXPORT_FOLDER,
    held_alone,
    in_use,
    link_or_copy,
    read_cached,
    write_cached,
)
from orchestrator.plan.resolved import ResolvedEntry, entry_folder
from orchestrator.plan.step import Step
from orchestrator.results.runs import entry_folder_name
from orchestrator.store.blobs import Blobs
from orchestrator.travel.origins import Origin, differences, origin_of
from orchestrator.travel.packs import CHUNK_BYTES, Pack, Sha256, Shipment

_SIDES = {False: "entries", True: "baseline"}
# The host that tests may choose other cards, and narrow or vary the tests.
_OF_THE_TESTER = ("gpu", "test")


@dataclass(frozen=True, kw_only=True)
class _Manifest:
    __pydantic_config__ = ConfigDict(arbitrary_types_allowed=True)  # for a step's state, which is None here

    version: str
    origin: Origin
    steps: list[StepResult]
    outputs: dict[str, Sha256]
    """The steps' logs and artifacts, by their paths in the entry's folder."""
    shipment: Shipment | None
    """None if the build did not succeed."""


@cache
def _adapter() -> TypeAdapter[_Manifest]:
    return TypeAdapter(_Manifest)


class Export:
    """One entry's part of an export."""

    def __init__(self, folder: Path, resolved: ResolvedEntry, host: Host, run_folder: Path) -> None:
        self._top, self._resolved, self._host, self._run_folder = folder / EXPORT_FOLDER, resolved, host, run_folder
        self._blobs = Blobs(self._top / "files")
        self._entry_folder = run_folder / entry_folder(resolved.entry.name)
        self._file = self._top / _SIDES[resolved.options.is_baseline] / entry_folder_name(resolved.entry.name)
        self._shipment: Shipment | None = None

    def write(self, results: Sequence[StepResult], step: Step) -> None:
        """`results` are those of the building steps. A failure is exported too, for the other host to report."""
        from orchestrator.travel.packing import pack_state

        state = results[-1].state if results[-1].record.ok else None
        packed = pack_state(state, step, self._host) if state and not state.holds_secret else None
        if state and (not packed or packed.holds_secret):
            raise SamebuildError(
                "the build is not exported, as its files may hold a secret or a credential; have the step that is given"
                " one write it into no file, or remove that file at its end"
            )
        with in_use(self._top):
            for sha256, path in packed.files.items() if packed else ():
                if not self._blobs.holds(sha256):
                    self._blobs.put(path)
            files = sorted(path for path in self._entry_folder.rglob("*") if path.is_file())
            manifest = _Manifest(
                version=__version__,
                origin=origin_of(self._resolved),
                steps=[replace(result, state=None) for result in results],
                outputs={str(path.relative_to(self._entry_folder)): self._compressed(path) for path in files},
                shipment=packed.shipment if packed else None,
            )
            write_cached(self._file, manifest)
        self._prune()

    def _compressed(self, path: Path) -> str:
        with path.open("rb") as file, self._blobs.arrival() as arrival:
            for chunk in zstandard.ZstdCompressor().read_to_iter(file, read_size=CHUNK_BYTES):
                arrival.write(chunk)
            return arrival.keep()

    def _prune(self) -> None:
        """Remove the files that no manifest names any more, unless another entry is being written."""
        with held_alone(self._top) as alone, suppress(OSError):
            named = b"".join(path.read_bytes() for side in _SIDES.values() for path in self._top.glob(f"{side}/*"))
            for path in self._blobs.files() if alone else ():
                if path.name.encode() not in named:
                    path.unlink()
            self._blobs.sweep()

    def read(self) -> list[StepResult]:
        """The results of the building steps, whose logs and artifacts are then in the run's folder.

        Raises SamebuildError if the entry was built from something else, or a file is damaged.
        """
        manifest = self._manifest()
        if unlike := list(differences(manifest.origin, origin_of(self._resolved), apart_from=_OF_THE_TESTER)):
            raise SamebuildError(f"the export was built from {'; and '.join(unlike)}")
        for path, sha256 in manifest.outputs.items():
            if path.startswith("/") or ".." in path.split("/"):
                raise SamebuildError(f"{self._file} names {path!r}, which is outside the entry's folder")
            with self._whole(sha256).open("rb") as file, self._host.artifacts.arrival() as arrival:
                for chunk in zstandard.ZstdDecompressor().read_to_iter(file, write_size=CHUNK_BYTES):
                    arrival.write(chunk)
                link_or_copy(self._host.artifacts.path(arrival.keep()), self._entry_folder / path)
        self._shipment = manifest.shipment
        return [_taken_over(result) for result in manifest.steps]

    def unpack(self, step: Step) -> State:
        """After `read` of a build that succeeded. The packs that this host does not need are checked all the same."""
        from orchestrator.travel.unpacking import unpack_state

        assert self._shipment
        unchecked = {pack.sha256 for pack in self._shipment.packs}

        def fetch(pack: Pack) -> Iterator[bytes]:
            unchecked.discard(pack.sha256)
            with self._present(pack.sha256).open("rb") as file:
                while chunk := file.read(CHUNK_BYTES):
                    if self._host.cancel.is_set():
                        raise CancelledError("interrupted")
                    yield chunk

        try:
            state = unpack_state(self._shipment, fetch, step, self._host)
        except DamagedPackError as error:
            raise self._damaged(error.sha256) from None
        for sha256 in unchecked:
            self._whole(sha256)
        return state

    def _manifest(self) -> _Manifest:
        if not self._file.exists():
            wanted = "`--against`" if self._resolved.options.is_baseline else "this entry"
            raise SamebuildError(
                f"the export in {self._top.parent} has no build of it: the run that wrote it was not given {wanted}, or"
                " could not finish"
            )
        fields = read_cached(self._file)
        if isinstance(fields, dict) and fields.get("version") != __version__:
            raise SamebuildError(f"samebuild {fields.get('version')} made the export, and this is {__version__}")
        try:
            return _adapter().validate_python(fields)
        except ValidationError:
            raise SamebuildError(f"the export is damaged: {self._file} is no whole manifest; copy it again") from None

    def _present(self, sha256: str) -> Path:
        if not (path := self._blobs.path(sha256)).is_file():
            raise SamebuildError(f"the export is damaged: it lacks {path}; copy it again")
        return path

    def _whole(self, sha256: str) -> Path:
        path = self._present(sha256)
        if not self._blobs.holds(sha256):
            raise self._damaged(sha256)
        return path

    def _damaged(self, sha256: str) -> SamebuildError:
        return SamebuildError(f"the export is damaged: {self._blobs.path(sha256)} has other content; copy it again")


def _taken_over(result: StepResult) -> StepResult:
    """As a step of this run, which spent no time and held no card on it."""
    record, now = result.record, time.time()
    return replace(
        result,
        record=replace(
            record,
            reused=True,
            why=f"it ran on {record.host}, and comes from the export",
            advice=None,
            made_at=record.made_at or record.started_at,
            started_at=now,
            seconds=0,
            lease=None,
        ),
        phases=tuple(replace(phase, reused=True, started_at=now, seconds=0) for phase in result.phases),
    )
