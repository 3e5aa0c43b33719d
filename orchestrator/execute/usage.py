"""Which source files a step opened or changed, on the word of the host's kernel.

inotify watches each folder of the container's source, through the root folder of one of its processes. It misses a read
through a new hard link, but that link sets the file's change time, as every write does; so those times are read too.
"""

import ctypes
import errno
import os
import select
import struct
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

from orchestrator.engines.seam import Container
from orchestrator.plan.environment import OWN_PATH
from orchestrator.plan.given import Files
from orchestrator.sources.snapshot import FOLDER

_OPEN, _MOVED_FROM, _DELETE, _OVERFLOW, _IS_FOLDER = 0x20, 0x40, 0x200, 0x4000, 0x40000000
_ONLY_FOLDER, _DO_NOT_FOLLOW = 0x01000000, 0x02000000
_EVENT = struct.Struct("iIII")
_COARSE_CLOCK = 5
"""The clock that file systems take their times from. It moves a few hundred times a second."""
_WITNESS = f"{OWN_PATH}/witness"
_libc = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class Usage:
    opened: set[str]
    """With those that were written."""
    written: set[str]


class Watch:
    """Runs from when it is made until it is closed."""

    def __init__(self, container: Container, files: Files) -> None:
        self._container, self._files = container, files
        self._folders: dict[int, str] = {}
        self._events: set[tuple[int, int, bytes]] = set()
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._root = container.open_root()
        self._queue = -1 if self._root is None else _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        folders = [OWN_PATH, *(path for path, value in files.items() if value == FOLDER)]
        self._complete = self._queue >= 0 and all(map(self._add, folders))
        # Whatever was copied in is older than this, and whatever the step changes is not.
        now_ns = time.time_ns()
        while (tick_ns := time.clock_gettime_ns(_COARSE_CLOCK)) <= now_ns:
            time.sleep(0.001)
        self._started_ns = tick_ns
        if self._queue >= 0:
            threading.Thread(target=self._follow, daemon=True).start()

    def _add(self, folder: str) -> bool:
        mask = _OPEN | _MOVED_FROM | _DELETE | _ONLY_FOLDER | _DO_NOT_FOLLOW
        watch = _libc.inotify_add_watch(self._queue, os.fsencode(f"/proc/self/fd/{self._root}{folder}"), mask)
        if watch < 0:  # where an earlier step removed the folder, all that is then found in it counts as written
            return ctypes.get_errno() in (errno.ENOENT, errno.ENOTDIR)
        return self._folders.setdefault(watch, folder) == folder

    def _follow(self) -> None:
        """Closing the queue takes the kernel some milliseconds, so that is done here too."""
        ready = select.poll()
        ready.register(self._queue, select.POLLIN)
        while not self._closing.wait(0.01):
            if ready.poll(200):
                self._drain()
        os.close(self._queue)

    def _drain(self) -> None:
        with self._lock, suppress(BlockingIOError):
            while data := os.read(self._queue, 1 << 20):
                at = 0
                while at < len(data):
                    watch, mask, _, length = _EVENT.unpack_from(data, at)
                    at += _EVENT.size + length
                    self._events.add((watch, mask, data[at - length : at]))

    def usage(self) -> Usage | None:
        """So far. None unless the record is complete, and a file that the container opens now shows that it is ours."""
        if not self._complete:
            return None
        self._container.shell.capture(f": >{_WITNESS}")
        self._drain()
        opened, moved = set(), set()
        with self._lock:
            for watch, mask, name in self._events:
                if mask & _OVERFLOW:
                    return None
                path = f"{self._folders[watch]}/" + os.fsdecode(name.rstrip(b"\0"))
                if not mask & _IS_FOLDER:
                    opened.add(path)
                elif mask & (_MOVED_FROM | _DELETE):
                    moved.add(f"{path}/")
        witnessed = _WITNESS in opened and self._changed(_WITNESS, if_missing=False)
        self._container.shell.capture(f"rm -f {_WITNESS}")
        if not witnessed:
            return None
        gone = tuple(moved)
        written = {path for path in self._files if f"{path}/".startswith(gone) or self._changed(path, if_missing=True)}
        return Usage((opened & self._files.keys()) | written, written)

    def _changed(self, path: str, *, if_missing: bool) -> bool:
        try:
            return os.lstat(path[1:], dir_fd=self._root).st_ctime_ns >= self._started_ns
        except OSError:
            return if_missing

    def close(self) -> None:
        self._closing.set()
        if self._root is not None:
            os.close(self._root)
            self._root = None
