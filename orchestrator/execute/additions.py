"""What a container has that an earlier one had not: to name a state by its content, search it, or send it elsewhere.

Both are listed by the image's own GNU find, and the files are read by its tar, which works alike on every engine.
"""

import hashlib
import io
import os
import re
import shlex
import tarfile
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from orchestrator.artifacts.formats.archives import archive_format
from orchestrator.artifacts.formats.reading import LimitError
from orchestrator.engines.archive import File, tar_stream
from orchestrator.engines.seam import VOLUME_COPIES, Container
from orchestrator.engines.shell import Sink
from orchestrator.errors import EngineError, UnavailableError
from orchestrator.plan.environment import OWN_PATH
from orchestrator.results.masking import SecretFinder

_SECONDS = 4 * 3600
_CHUNK_BYTES = 1 << 20
_NAMES = f"{OWN_PATH}/names"
# What a step did through sudo may lie where its user cannot look.
_AS_ROOT = "sudo=; ! sudo -n true >/dev/null 2>&1 || sudo='sudo -n'; "
_FORMAT = r"%y %m %U %G %s %T@ %C@/%p\0"


class Inventory:
    """Every file of a container at one moment. It is kept on disk, as a vendor's image has half a million."""

    def __init__(self, container: Container, file: IO[bytes]) -> None:
        self._file = file
        shell = container.shell
        if not shell.capture("command -v tar && find / -maxdepth 0 -printf ''")[0].ok:
            raise UnavailableError("the image lacks GNU find or tar; install findutils and tar")
        table = shell.capture('while read -r _ _ _ _ point _; do printf "%b\\000" "$point"; done </proc/1/mountinfo')[1]
        tops = [os.fsencode(top) for top in container.writable]
        others = [point for point in (*table.split(b"\0")[:-1], VOLUME_COPIES.encode()) if point not in tops]
        # The host's own mounts lie below a container's folders only where they were asked for.
        within = [
            os.fsdecode(point) for point in others if point.startswith(tuple(top.rstrip(b"/") + b"/" for top in tops))
        ]
        pruned = " -o ".join("-path " + shlex.quote(re.sub(r"[][*?\\]", r"\\\g<0>", point)) for point in within)
        # It fails on the folders that its user cannot enter, where that user has changed nothing either.
        script = (
            f"find {shlex.join(container.writable)} -xdev \\( {pruned or '-false'} \\) -prune -o -printf '{_FORMAT}'"
        )
        shell.run(f"{_AS_ROOT}$sudo {script} 2>/dev/null", file.write, timeout_seconds=_SECONDS)

    def __iter__(self) -> Iterator[tuple[bytes, bytes]]:
        """Each path, and what tells that it has changed."""
        self._file.seek(0)
        rest = b""
        while chunk := self._file.read(_CHUNK_BYTES):
            *rows, rest = (rest + chunk).split(b"\0")
            for row in rows:
                stamp, _, path = row.partition(b"/")
                yield path, stamp


@contextmanager
def inventory(container: Container) -> Iterator[Inventory]:
    """Raises UnavailableError if the image lacks the tools."""
    with tempfile.TemporaryFile() as file:
        yield Inventory(container, file)


@dataclass(frozen=True)
class Additions:
    added: list[str]
    """New or changed, each after the folder that holds it."""
    removed: list[str]


def additions(container: Container, before: Inventory) -> Additions:
    known = set(map(hash, before))
    added, present = [], set()
    with inventory(container) as after:
        for row in after:
            present.add(hash(row[0]))
            if hash(row) not in known and row[0] != b"/" and not row[1].startswith(b"s"):  # tar takes no socket
                added.append(os.fsdecode(row[0]))
    return Additions(sorted(added), sorted(os.fsdecode(path) for path, _ in before if hash(path) not in present))


def send_tar(container: Container, paths: list[str], sink: Sink) -> None:
    """A tar stream of exactly those paths, with names that start at the root."""
    shell = container.shell
    names = b"".join(os.fsencode(path[1:]) + b"\0" for path in paths)
    container.unpack(tar_stream([File(_NAMES, 0o600, names)], mtime=0, uid=shell.uid, gid=shell.gid))
    options = "--create --file=- --format=posix --numeric-owner --blocking-factor=512 --no-recursion --null"
    script = f"{_AS_ROOT}exec <{_NAMES} 2>/dev/null; rm {_NAMES}; unset TAR_OPTIONS\n"
    script += f"cd / && $sudo tar {options} --files-from=-"
    if not shell.run(script, sink, timeout_seconds=_SECONDS).ok:
        raise UnavailableError("the image's tar cannot read all that the step added")


def content_digest(container: Container, found: Additions, finder: SecretFinder) -> str:
    """Of names, kinds, modes, owners and contents, but not of times. `finder` is shown each name and content."""
    reading, writing = os.pipe()
    with ThreadPoolExecutor(1) as pool, open(reading, "rb") as stream:  # noqa: PTH123
        digest = pool.submit(_digest_of_tar, stream, finder)
        with open(writing, "wb") as pipe:  # noqa: PTH123
            send_tar(container, found.added, pipe.write)
        try:
            return hashlib.sha256(repr([digest.result(), found.removed]).encode()).hexdigest()
        except tarfile.TarError as error:
            raise EngineError(f"cannot read what the step added: {error}") from None


def _digest_of_tar(stream: io.BufferedReader, finder: SecretFinder) -> str:
    digest = hashlib.sha256()
    try:
        with tarfile.open(fileobj=stream, mode="r|", bufsize=_CHUNK_BYTES >> 4) as tar:
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]
                facts = (member.name, member.type, member.mode, member.uid, member.gid, member.size, member.linkname)
                digest.update(repr(facts).encode())
                finder.update(os.fsencode(f"{member.name}\0{member.linkname}\0"))
                if member.isreg() and (content := tar.extractfile(member)):
                    _read(content, digest.update, finder)
    finally:
        while stream.read(_CHUNK_BYTES):  # or the writer would wait for ever
            pass
    return digest.hexdigest()


def _read(content: IO[bytes], sink: Sink, finder: SecretFinder) -> None:
    """An archive is searched inside too. One that is past the limits for that may hold anything."""
    chunk = content.read(_CHUNK_BYTES >> 4)
    with ExitStack() as stack:
        copy = stack.enter_context(tempfile.NamedTemporaryFile()) if finder and archive_format(chunk) else None
        while chunk:
            sink(chunk)
            (copy.write if copy else finder.update)(chunk)
            chunk = content.read(_CHUNK_BYTES >> 4)
        if copy:
            copy.flush()
            try:
                finder.search(Path(copy.name))
            except LimitError as error:
                finder.found = str(error)
