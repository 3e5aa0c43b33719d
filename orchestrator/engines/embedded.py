"""The engine for `image: host`: this machine's files, read-only, in private namespaces. No daemon and no root.

A container's writable folders live in one folder, which saving moves into the store as a layer. A container that starts
from it has the layers below a new one, through the kernel's overlay; where that is refused, it gets a copy.
"""

import fcntl
import marshal
import os
import resource
import select
import shutil
import signal
import subprocess
import sys
import threading
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from orchestrator.engines import host_stamp
from orchestrator.engines.grants import CAPABILITIES, LIMITS, Grants, refused_limits
from orchestrator.engines.seam import (
    CCACHE_PATH,
    HOST_IMAGE,
    ContainerSpec,
    Image,
    Recipe,
    Resource,
    ResourceKind,
    Saved,
    Traits,
)
from orchestrator.engines.shell import COMMAND, Shell
from orchestrator.errors import EngineError, RefusedError, UnavailableError
from orchestrator.folders import cache_folder, read_cached, write_cached
from orchestrator.scratch import delete_tree, new_scratch_folder, scratch_root, sweep
from orchestrator.store.items import disk_bytes

HOME = "/matrix-home"
_TEMPORARY = ("/tmp", "/var/tmp")
_LAYERS = "layers"
_CHUNK_BYTES = 1 << 20
_UNSHARE = ("unshare", "--user", "--map-root-user")
_SANDBOX = str(Path(__file__).with_name("sandbox.py"))
# What a build that believes it is root expects. Without SYS_ADMIN nothing can be mounted writable again.
_CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID", "NET_BIND_SERVICE", "SETFCAP")
# Nothing here confines a process in these ways. Of the other capabilities, most have no effect in a user namespace.
_GRANTABLE = {*_CAPABILITIES, "SYS_PTRACE", "seccomp=unconfined", "apparmor=unconfined", "label=disable"}
_NO_NAMESPACES = (
    "`image: host` needs unprivileged user namespaces, which this machine refuses ({}). Allow them with `sysctl "
    "kernel.apparmor_restrict_unprivileged_userns=0` (Ubuntu) or `user.max_user_namespaces=15000`, or use an image."
)


def _copy(source: Path, target: Path) -> None:
    """As the container's root, who can read whatever modes a build has set."""
    command = [*_UNSHARE, "cp", "-a", "--reflink=auto", str(source), str(target)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", process_group=0)
    if done.stderr.startswith("unshare:"):
        raise UnavailableError(_NO_NAMESPACES.format(done.stderr.strip()))
    if done.returncode:
        raise EngineError(done.stderr.partition("\n")[0] or f"cp ended with {done.returncode}")


def _stamp(layer: str) -> str:
    """Any change to a file of the layer alters it."""
    return host_stamp.stamp_stats((path, os.lstat(path)) for path in host_stamp.walk(layer))


def _layers(image: str) -> list[str]:
    """The newest first. The host itself has none."""
    return [] if image.startswith(f"{HOST_IMAGE}:") else (read_cached(Path(image, _LAYERS)) or {"layers": []})["layers"]


def _inside(private: str) -> str:
    return os.path.realpath(private) if private in _TEMPORARY else private


def _keeps_attributes(folder: Path) -> bool:
    """An overlay mounts without them, and then fails to replace a folder."""
    with suppress(OSError):
        os.setxattr(folder, "user.samebuild", b"")
        return True
    return False


def _set_limits(pid: int, grants: Grants) -> None:
    """From outside, since not even the host's root may raise a hard limit inside a user namespace."""
    for name, value in grants.ulimits.items():
        try:
            resource.prlimit(pid, LIMITS.index(name), (value, value))
        except (OSError, ValueError):
            raise refused_limits(
                {name: value}, f"its hard limit is {resource.getrlimit(LIMITS.index(name))[1]}"
            ) from None


class EmbeddedEngine:
    name = "embedded"
    traits = Traits(name, "this machine's toolchain, in private namespaces", rootless=True)

    def __init__(self) -> None:
        if not all(map(shutil.which, ("unshare", "nsenter", "tar"))):
            raise UnavailableError("`image: host` needs `unshare`, `nsenter` and `tar`; install util-linux and tar")
        self._cache = cache_folder().resolve()
        self._overlays = True
        self._stamp_once = cache(_stamp)
        self._shims: dict[Path, str] = {}
        self._shims_lock = threading.Lock()
        self._scratch = new_scratch_folder()
        self._path = list(dict.fromkeys(part for part in os.get_exec_path() if part.startswith("/")))

    def resolve(
        self, image: str | Recipe, *, platform: str | None, progress: Callable[[str], None], cancel: threading.Event
    ) -> Image:
        return Image(f"{HOST_IMAGE}:{host_stamp.stamp_toolchain(self._path)}")

    def has_image(self, reference: str) -> bool:
        return reference == HOST_IMAGE

    def start(self, spec: ContainerSpec, *, cancel: threading.Event) -> "EmbeddedContainer":
        if refused := sorted({*spec.grants.capabilities, *spec.grants.security_options} - _GRANTABLE):
            raise RefusedError(f"`image: host` cannot grant {', '.join(refused)}; leave that out, or use an image")
        layers = _layers(spec.image)
        if layers and self._overlays and _keeps_attributes(self._scratch):
            try:
                return self._start(spec, cancel, below=layers)
            except EngineError as error:
                if "mounting overlay" not in str(error) or len(layers) > 1:
                    raise
                self._overlays = False
        return self._start(spec, cancel, below=[], copy_of=layers)

    def _start(
        self, spec: ContainerSpec, cancel: threading.Event, *, below: list[str], copy_of: Iterable[str] = ()
    ) -> "EmbeddedContainer":
        folder = self._scratch / uuid.uuid4().hex[:12]
        for name in ("root", "empty", "work", "merged"):
            (folder / name).mkdir(parents=True)
        private = [*spec.folders, HOME, *_TEMPORARY]
        try:
            for layer in copy_of:
                _copy(Path(layer), folder / "files")
            (folder / "files").mkdir(exist_ok=True)
            for path in () if below else private:
                Path(f"{folder}/files{path}").mkdir(parents=True, exist_ok=True)
            for number, layer in enumerate(below):  # a mount option cannot spell every path
                (folder / str(number)).symlink_to(layer)
            (folder / "plan").write_bytes(marshal.dumps(self._plan(spec, folder, private, len(below))))
            return EmbeddedContainer(spec, folder, private, below, cancel)
        except BaseException:
            delete_tree(folder)
            raise

    def _plan(self, spec: ContainerSpec, folder: Path, private: list[str], layers: int) -> dict[str, object]:
        """What `sandbox.py` is to set up."""
        files = folder / ("merged" if layers else "files")
        binds = [(f"{files}{path}", _inside(path), False) for path in private]

        # A toolchain on PATH must not vanish just because it lies in a folder that is replaced here.
        replaced = tuple(f"{path}/" for path in (*_TEMPORARY, "/run"))
        for programs in map(Path, self._path):
            prefix = (
                programs.parent if programs.name == "bin" and str(programs.parent).startswith(replaced) else programs
            )
            if str(prefix).startswith(replaced) and prefix.is_dir():
                binds.append((str(prefix), str(prefix), True))
            # pyenv and its kin rewrite their shims after every `pip install`, and fail it if they cannot.
            if programs.name == "shims" and programs.is_dir():
                binds.append((self._copy_of_shims(programs), str(programs.resolve()), False))
        if (resolver := os.path.realpath("/etc/resolv.conf")).startswith(replaced) and Path(resolver).exists():
            binds.append((resolver, resolver, True))
        if (hosts := Path("/etc/hosts").resolve()).exists():
            (folder / "hosts").write_bytes(hosts.read_bytes() + f"\n127.0.0.1 localhost {spec.hostname}\n".encode())
            binds.append((f"{folder}/hosts", str(hosts), True))
        if not str(self._cache).startswith(replaced):  # it holds the files of other entries
            binds.append((f"{folder}/empty", str(self._cache), True))
        if spec.ccache:
            (self._cache / "ccache").mkdir(exist_ok=True)
            os.utime(self._cache / "ccache")
            binds.append((str(self._cache / "ccache"), CCACHE_PATH, False))
        binds += [
            (mount.source, os.path.realpath(mount.target), mount.read_only)
            for mount in (*spec.exposure.mounts, *spec.mounts)
        ]
        binds += [(node.source, node.target, False) for node in spec.exposure.nodes]
        if spec.grants.host_ipc:
            binds.append(("/dev/shm", "/dev/shm", False))

        hidden = ["/proc", "/dev", "/run", "/tmp", *spec.folders, HOME]
        return {
            "folder": str(folder),
            "layers": layers,
            "hidden": hidden,
            "binds": binds,
            "hostname": spec.hostname,
            "network": spec.network,
            "shm_size_bytes": spec.shm_size_bytes or 64 << 20,
            "capabilities": [CAPABILITIES.index(name) for name in (*_CAPABILITIES, *spec.grants.capabilities)],
            "command": COMMAND,
            # Only our own user id exists in here, so tar cannot give files to another.
            "env": {"PATH": ":".join(self._path), "HOME": HOME, "TAR_OPTIONS": "--no-same-owner", **spec.exposure.env},
        }

    def _copy_of_shims(self, programs: Path) -> str:
        with self._shims_lock:
            if programs not in self._shims:
                copy = self._scratch / f"shims{len(self._shims)}"
                self._shims[programs] = str(shutil.copytree(programs, copy, symlinks=True))
            return self._shims[programs]

    def holds(self, image: str) -> bool:
        saved = read_cached(Path(image, _LAYERS))
        try:
            return bool(saved) and list(map(self._stamp_once, saved["layers"])) == saved["stamps"]
        except OSError:
            return False

    def discard(self, image: str) -> bool:
        return True  # its files are those of its item

    def resources(self) -> list[Resource]:
        def remove() -> bool:
            delete_tree(folder)
            return not folder.exists()

        if not (folder := self._cache / "ccache").exists():
            return []
        return [Resource(ResourceKind.CCACHE, str(folder), disk_bytes(folder), folder.stat().st_mtime, remove)]

    def sweep(self) -> None:
        sweep(scratch_root())

    def close(self) -> None:
        delete_tree(self._scratch)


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
        self.writable = list(dict.fromkeys(map(_inside, private)))
        self._removed = threading.Event()
        self._memory_kills = 0
        self._pid: int | None = None
        self._namespaces = namespaces = ["--mount", "--pid", "--uts"]
        namespaces += ["--ipc"] * (not spec.grants.host_ipc) + ["--net"] * (not spec.network)
        self._process = subprocess.Popen(
            [*_UNSHARE, *namespaces, "--fork", "--kill-child", sys.executable, "-I", "-S", _SANDBOX, folder / "plan"],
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
                raise UnavailableError(_NO_NAMESPACES.format(str(error).partition(". ")[2])) from None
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
        below = read_cached(Path(self._below[0]).with_name(_LAYERS))["stamps"] if self._below else []
        write_cached(item / _LAYERS, {"layers": [layer, *self._below], "stamps": [_stamp(layer), *below]})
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
