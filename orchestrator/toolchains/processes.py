"""Watch a container's processes from the host, for compilers that are called past every stub."""

import os
import re
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from orchestrator.toolchains.survey import COMPILER_VARIABLES
from orchestrator.toolchains.workspace import HOME, PYTORCH_NVCC, SOURCE

# A short build may run one short compile. A long one runs many, and longer ones.
_FIRST_SECONDS, _FIRST_INTERVAL_SECONDS, _INTERVAL_SECONDS = 3, 0.008, 0.04
_COMPILER = re.compile(
    r"(.*-)?(g?cc|[cg]\+\+|\w*clang(\+\+)?|\w{1,3}cc|nvc(\+\+)?|icp?x|bisheng|ccec)(-[\d.]+)?(\.bin)?"
)
_LAUNCHER = re.compile(r"distcc|icecc")
_INTERPRETER = re.compile(r"(ba|da|a|z|k)?sh|perl[\d.]*|python[\d.]*")
_SOURCE_FILE = re.compile(r"[^-].*\.(c|cc|cpp|cxx|c\+\+|C|cu|hip|maca|mu|mlu|asc)")
_BUILD_SYSTEM_PROBE = re.compile(r"CompilerId|CompilerABI|cmTC_|CMakeScratch|CMakeTmp|conftest|meson-private|tmpxft_")


@dataclass
class Sightings:
    ran: set[str] = field(default_factory=set)
    named: set[str] = field(default_factory=set)
    """What CC, CXX and the like held for a compiler that ran."""
    wrapped: set[tuple[str, str]] = field(default_factory=set)
    """Pairs of a script and the compiler that it waited for."""


class Watcher:
    """Looks at the tree under a process, in a thread, until it is stopped."""

    def __init__(self, pid: int | None) -> None:
        self.sightings = Sightings()
        self.works = pid is not None and os.access(f"/proc/{pid}/task/{pid}/children", os.R_OK)
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, args=[str(pid)], daemon=True)
        if self.works:
            self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        if self.works:
            self._thread.join()

    def _run(self, pid: str) -> None:
        slow_from = time.monotonic() + _FIRST_SECONDS
        compiling: set[str] = set()
        while not self._stopped.wait(_FIRST_INTERVAL_SECONDS if time.monotonic() < slow_from else _INTERVAL_SECONDS):
            compiling = set(self._look(pid, None, compiling))

    def _look(self, parent: str, wrapper: str | None, known: set[str]) -> Iterator[str]:
        """Note each compiler and the outermost script around it, and yield the compilers' process ids."""
        for pid in _children(parent):
            if pid in known:
                yield pid
                continue
            words = _read(f"/proc/{pid}/cmdline").split("\0")
            is_script = len(words) > 2 and _INTERPRETER.fullmatch(words[0].rpartition("/")[2]) and words[1][:1] != "-"
            program = words[1] if is_script else words[0]
            name = program.rpartition("/")[2]
            if program.startswith(HOME) and name not in ("launcher", "as"):
                continue
            compiles = ("-c" in words or "-o" in words) and any(map(_SOURCE_FILE.fullmatch, words[1:]))
            if is_script or not _COMPILER.fullmatch(name) or _LAUNCHER.fullmatch(name):
                # A script counts only while a compiler runs under it. One that soon calls `exec` is seen by mere luck.
                is_wrapper = is_script and compiles and not wrapper and not program.startswith(HOME)
                yield from self._look(pid, _absolute(pid, program) if is_wrapper else wrapper, known)
            elif compiles:
                if not any(map(_BUILD_SYSTEM_PROBE.search, words)):
                    self._note(pid, _absolute(pid, program), wrapper)
                yield pid

    def _note(self, pid: str, program: str, wrapper: str | None) -> None:
        self.sightings.ran.add(program)
        if wrapper:
            self.sightings.wrapped.add((wrapper, program))
        for variable in _read(f"/proc/{pid}/environ").split("\0"):
            name, _, value = variable.partition("=")
            if name in COMPILER_VARIABLES and value and value != PYTORCH_NVCC:
                self.sightings.named.add(value if " " in value else _absolute(pid, value))


def _read(path: str) -> str:
    """Empty for a process that has ended, or is not ours to read."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return os.fsdecode(file.read())
    except OSError:
        return ""


def _children(pid: str) -> list[str]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")  # noqa: PTH208
    except OSError:
        return []
    return [child for thread in threads for child in _read(f"/proc/{pid}/task/{thread}/children").split()]


def _absolute(pid: str, program: str) -> str:
    if "/" not in program or program.startswith("/"):
        return program
    try:
        return f"{os.readlink(f'/proc/{pid}/cwd')}/{program}"  # noqa: PTH115
    except OSError:
        return f"{SOURCE}/{program}"
