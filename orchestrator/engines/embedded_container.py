"""One container of the embedded engine: its processes, and the folder that holds what it writes."""

import fcntl
import marshal
import os
import resource
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from orchestrator.engines import host_stamp
from orchestrator.engines.grants import LIMITS, Grants, refused_limits
from orchestrator.engines.seam import (
    ContainerSpec,
    Image,
    Saved,
)
from orchestrator.engines.shell import Shell
from orchestrator.errors import EngineError, UnavailableError
from orchestrator.folders import read_cached, write_cached
from orchestrator.scratch import delete_tree

TEMPORARY = ("/tmp", "/var/tmp")
LAYERS = "layers"
_CHUNK_BYTES = 1 << 20
UNSHARE = ("unshare", "--user", "--map-root-user")
_SANDBOX = str(Path(__file__).with_name("sandbox.py"))
NO_NAMESPACES = (
    "`image: host` needs unprivileged user namespaces, which this machine refuses ({}). Allow them with `sysctl "
    "kernel.apparmor_restrict_unprivileged_userns=0` (Ubuntu) or `user.max_user_namespaces=15000`, or use an image."
)


def stamp(layer: str) -> str:
    """Any change to a file of the layer alters it."""
    return host_stamp.stamp_stats((path, os.lstat(path)) for path in host_stamp.walk(layer))


def inside(private: str) -> str:
    """Where a container has one of its own folders."""
    return os.path.realpath(private) if private in TEMPORARY else private


def _set_limits(pid: int, grants: Grants) -> None:
    """From outside, since not even the host's root may raise a hard limit inside a user namespace."""
    for name, value in grants.ulimits.items():
        try:
            resource.prlimit(pid, LIMITS.index(name), (value, value))
        except (OSError, ValueError):
            raise refused_limits(
                {name: value}, f"its hard limit is {resource.getrlimit(LIMITS.index(name))[1]}"
            ) from None


class _Pipes:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        self.input, self.output = process.stdin, process.stdout
        with suppress(OSError):  # past the user's quota, the usual size must do
            fcntl.fcntl(self.output, fcntl.F_SETPIPE_SZ, _CHUNK_BYTES)
        self._poll = select.poll()
        self._poll.register(self.output, select.POLLIN)

    def send(self, data: bytes) -> None:
        self.input.write(data)
        self.input.flush()

    def receive(self, timeout_seconds: float) -> bytes | None:
        return os.read(self.output.fileno(), _CHUNK_BYTES) if self._poll.poll(timeout_seconds * 1000) else None

    def explain_end(self) -> str:
        return "the container ended unexpectedly."


class EmbeddedContainer:
    def __init__(
        self, spec: ContainerSpec, folder: Path, private: list[str], below: list[str], cancel: threading.Event
    ) -> None:
        self._folder, self._below = folder, below
        self.writable = list(dict.fromkeys(map(inside, private)))
        self._removed = threading.Event()
        self._memory_kills = 0
        self._pid: int | None = None
        self._namespaces = namespaces = ["--mount", "--pid", "--uts"]
        namespaces += ["--ipc"] * (not spec.grants.host_ipc) + ["--net"] * (not spec.network)
        self._process = subprocess.Popen(
            [*UNSHARE, *namespaces, "--fork", "--kill-child", sys.executable, "-I", "-S", _SANDBOX, folder / "plan"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            env={name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ},
        )
        self._pipes = _Pipes(self._process)
        try:
            self.shell = Shell(self._pipes, cancel=cancel)
            self._pid = int((folder / "pid").read_text())
            _set_limits(self._pid, spec.grants)
        except BaseException as error:
            self.remove()
            if isinstance(error, EngineError) and ("unshare:" in str(error) or "not permitted" in str(error)):
                raise UnavailableError(NO_NAMESPACES.format(str(error).partition(". ")[2])) from None
            raise
        if spec.memory_bytes:
            threading.Thread(target=self._limit_memory, args=[spec.memory_bytes], daemon=True).start()

    def _limit_memory(self, limit_bytes: int) -> None:
        """An ordinary user has no cgroup, and an address-space limit would break GPU runtimes; so watch."""
        while not self._removed.wait(0.1):
            pages = 0
            with suppress(OSError, ValueError, EngineError):
                for process in Path(f"/proc/{self._pid}/root/proc").glob("[0-9]*"):
                    with suppress(OSError):
                        _, resident, shared, *_ = (process / "statm").read_text().split()
                        pages += int(resident) - int(shared)
                if pages * os.sysconf("SC_PAGE_SIZE") > limit_bytes:
                    self._memory_kills += 1
                    self.shell.stop()

    def host_pid(self) -> int | None:
        return self._pid

    def memory_kills(self) -> int:
        return self._memory_kills

    def open_root(self) -> int | None:
        with suppress(OSError):
            return os.open(f"/proc/{self._pid}/root", os.O_PATH)
        return None

    def _entering(self) -> list[str]:
        return ["nsenter", f"--target={self._pid}", "--user", *self._namespaces, "--preserve-credentials"]

    def unpack(self, tar: Iterable[bytes]) -> None:
        """Inside, where a link that an earlier step left can lead to none of the host's files."""
        command = [*self._entering(), "tar", "-x", "--no-same-owner", "--same-permissions", "-C", "/", "-f", "-"]
        with (self._folder / "tar.log").open("w+", errors="replace") as log:
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stderr=log, env={"PATH": ":".join(os.get_exec_path())}, process_group=0
            )
            assert process.stdin
            try:
                with suppress(BrokenPipeError), process.stdin:
                    process.stdin.writelines(tar)
            finally:
                process.wait()
            log.seek(0)
            if process.returncode:
                raise EngineError(f"cannot copy files into the container: {log.readline().strip()}")

    def save(self, item: Path, *, like: Image | None = None) -> Saved:
        self._end()
        # The overlay marks a removed file by a hard link to one in there, whose later removal would alter the stamp.
        delete_tree(self._folder / "work")
        layer = str((self._folder / "files").rename(item / "files"))
        below = read_cached(Path(self._below[0]).with_name(LAYERS))["stamps"] if self._below else []
        write_cached(item / LAYERS, {"layers": [layer, *self._below], "stamps": [stamp(layer), *below]})
        return Saved(str(item), 0, in_daemon=False)

    def interact(self, command: list[str]) -> int:
        env = marshal.loads((self._folder / "plan").read_bytes())["env"] | {"TERM": os.environ.get("TERM", "dumb")}
        return subprocess.run([*self._entering(), *command], env=env).returncode

    def remove(self) -> None:
        self._end()
        delete_tree(self._folder)

    def _end(self) -> None:
        self._removed.set()
        # `unshare` reaps the first process, which the kernel holds back until all the others are gone.
        if self._pid and self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)
        for pipe in (self._pipes.input, self._pipes.output):
            with suppress(OSError):
                pipe.close()
        # Unlike `Popen.wait` with a timeout, this wakes the moment that the process ends.
        patience = threading.Timer(30, self._process.kill)
        patience.start()
        self._process.wait()
        patience.cancel()
