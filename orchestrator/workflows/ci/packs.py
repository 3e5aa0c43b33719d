"""A run as one file of bounded size, so that its results reach the report whatever its logs and binaries weigh."""

import io
import os
import sys
import tarfile
from dataclasses import replace
from pathlib import Path

import zstandard

from orchestrator.errors import UsageError
from orchestrator.report.wording import size
from orchestrator.results.cases import CASES_FILE
from orchestrator.results.record import EntryResult
from orchestrator.results.runs import RUN_FILE, StoredRun, load_run, save_run

PACK_SUFFIX = ".tar.zst"
_CUT_NOTICE = b"\n[samebuild cut the middle of this log to fit the upload]\n"
_MEMBER_BYTES = 4096
"""More than a member's headers take."""


def files_of(stored: StoredRun) -> dict[str, int]:
    """Sizes by name in the run's folder, the smallest first."""
    paths = (path for path in stored.folder.rglob("*") if path.is_file() and not path.is_symlink())
    sizes = {str(path.relative_to(stored.folder)): path.stat().st_size for path in paths}
    return dict(sorted(sizes.items(), key=lambda item: item[::-1]))


def write_pack(stored: StoredRun, target: Path, *, max_bytes: int = sys.maxsize) -> list[str]:
    """Returns the names of the files that were cut or left out. The packed record says so too.

    The record and the lists of tests and sources always go in. Logs and the tests' files come next, and share the room
    evenly. The artifacts get what is left.
    """
    # The merge writes the pages, and all else at the top, anew.
    sizes = {name: count for name, count in files_of(stored).items() if "/" in name and not name.endswith(".log.html")}
    binaries = {artifact.file for entry in stored.run.entries for artifact in entry.artifacts}
    test_lists = {f"{entry.folder}/{CASES_FILE}" for entry in stored.run.entries}
    needed = {name for name in sizes if name.startswith("sources/") or name in test_lists}
    others = [name for name in sizes if name not in needed and name not in binaries]
    record_bytes = 2 * (stored.folder / RUN_FILE).stat().st_size + _MEMBER_BYTES

    left_out = []
    target.parent.mkdir(parents=True, exist_ok=True)
    with (
        target.open("wb") as file,
        zstandard.ZstdCompressor(write_checksum=True).stream_writer(file, closefd=False) as stream,
        tarfile.open(fileobj=stream, mode="w") as archive,
    ):

        def add_if_it_fits(name: str, *, sharers: int = 1) -> None:
            """Text shrinks and binaries may not, so a file goes in only if it would fit as it is."""
            stream.flush()
            room = (max_bytes - record_bytes - file.tell()) // sharers - _MEMBER_BYTES
            if sizes[name] <= room:
                _add_file(archive, name, stored.folder / name)
                return
            left_out.append(name)
            if name.endswith(".log") and name not in binaries and room > len(_CUT_NOTICE):
                _add_bytes(archive, name, _both_ends(stored.folder / name, room))

        for name in sorted(needed):
            _add_file(archive, name, stored.folder / name)
        for position, name in enumerate(others):
            add_if_it_fits(name, sharers=len(others) - position)
        for name in filter(binaries.__contains__, sizes):
            add_if_it_fits(name)

        entries = [_noting(entry, set(left_out), max_bytes) for entry in stored.run.entries]
        save_run(target.parent, replace(stored.run, entries=entries))
        _add_file(archive, RUN_FILE, target.parent / RUN_FILE)
        (target.parent / RUN_FILE).unlink()
    return left_out


def _add_file(archive: tarfile.TarFile, name: str, path: Path) -> None:
    member = tarfile.TarInfo(name)
    member.size = path.stat().st_size
    with path.open("rb") as file:
        archive.addfile(member, file)


def _add_bytes(archive: tarfile.TarFile, name: str, content: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size = len(content)
    archive.addfile(member, io.BytesIO(content))


def _both_ends(path: Path, size_bytes: int) -> bytes:
    """A compiler's first error is near the start, and a test runner's summary at the end."""
    half = min(size_bytes - len(_CUT_NOTICE), 64 << 20) // 2
    with path.open("rb") as file:
        start = file.read(half)
        file.seek(-half, os.SEEK_END)
        return start + _CUT_NOTICE + file.read()


def _noting(entry: EntryResult, left_out: set[str], max_bytes: int) -> EntryResult:
    count = sum(name.startswith(f"{entry.folder}/") for name in left_out)
    if not count:
        return entry
    files = "1 file was" if count == 1 else f"{count:,} files were"
    return replace(
        entry,
        artifacts=[replace(each, file="") if each.file in left_out else each for each in entry.artifacts],
        notes=[*entry.notes, f"{files} cut or left out, to fit an upload of {size(max_bytes)}"],
    )


def read_pack(pack: Path, folder: Path) -> StoredRun:
    """Unpack into a new folder. Raises UsageError if it is damaged, or holds anything but a run's files."""
    try:
        with (
            zstandard.open(pack, "rb") as stream,
            tarfile.open(fileobj=stream, mode="r|") as archive,
        ):
            for member in archive:
                if not member.isreg() or member.name.startswith("/") or ".." in member.name.split("/"):
                    raise tarfile.TarError(f"{member.name!r} is no file of a run")
                (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
                archive.makefile(member, str(folder / member.name))
            stream.read()  # the checksum is at the very end
        return load_run(folder)  # the record comes last, so a pack that was cut off lacks it
    except (tarfile.TarError, zstandard.ZstdError, UsageError) as error:
        raise UsageError(f"{pack.name} is damaged: {error}") from None
