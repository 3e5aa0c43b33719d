"""The engine for `image: host`: this machine's files, read-only, in private namespaces. No daemon and no root.

A container's writable folders live in one folder, which saving moves into the store as a layer. A container that starts
from it has the layers below a new one, through the kernel's overlay; where that is refused, it gets a copy.
"""

import marshal
import os
import shutil
import subprocess
import threading
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from orchestrator.engines import host_stamp
from orchestrator.engines.embedded_container import (
    LAYERS,
    NO_NAMESPACES,
    TEMPORARY,
    UNSHARE,
    EmbeddedContainer,
    inside,
    stamp,
)
from orchestrator.engines.grants import CAPABILITIES
from orchestrator.engines.seam import (
    CCACHE_PATH,
    HOST_IMAGE,
    ContainerSpec,
    Image,
    Recipe,
    Resource,
    ResourceKind,
    Traits,
)
from orchestrator.engines.shell import COMMAND
from orchestrator.errors import EngineError, RefusedError, UnavailableError
from orchestrator.folders import cache_folder, read_cached
from orchestrator.scratch import delete_tree, new_scratch_folder, scratch_root, sweep
from orchestrator.store.items import disk_bytes

HOME = "/matrix-home"
# What a build that believes it is root expects. Without SYS_ADMIN nothing can be mounted writable again.
_CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID", "NET_BIND_SERVICE", "SETFCAP")
# Nothing here confines a process in these ways. Of the other capabilities, most have no effect in a user namespace.
_GRANTABLE = {*_CAPABILITIES, "SYS_PTRACE", "seccomp=unconfined", "apparmor=unconfined", "label=disable"}


def _copy(source: Path, target: Path) -> None:
    """As the container's root, who can read whatever modes a build has set."""
    command = [*UNSHARE, "cp", "-a", "--reflink=auto", str(source), str(target)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", process_group=0)
    if done.stderr.startswith("unshare:"):
        raise UnavailableError(NO_NAMESPACES.format(done.stderr.strip()))
    if done.returncode:
        raise EngineError(done.stderr.partition("\n")[0] or f"cp ended with {done.returncode}")


def _layers(image: str) -> list[str]:
    """The newest first. The host itself has none."""
    return [] if image.startswith(f"{HOST_IMAGE}:") else (read_cached(Path(image, LAYERS)) or {"layers": []})["layers"]


def _keeps_attributes(folder: Path) -> bool:
    """An overlay mounts without them, and then fails to replace a folder."""
    with suppress(OSError):
        os.setxattr(folder, "user.samebuild", b"")
        return True
    return False


class EmbeddedEngine:
    name = "embedded"
    traits = Traits(name, "this machine's toolchain, in private namespaces", rootless=True)

    def __init__(self) -> None:
        if not all(map(shutil.which, ("unshare", "nsenter", "tar"))):
            raise UnavailableError("`image: host` needs `unshare`, `nsenter` and `tar`; install util-linux and tar")
        self._cache = cache_folder().resolve()
        self._overlays = True
        self._stamp_once = cache(stamp)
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

    def start(self, spec: ContainerSpec, *, cancel: threading.Event) -> EmbeddedContainer:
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
    ) -> EmbeddedContainer:
        folder = self._scratch / uuid.uuid4().hex[:12]
        for name in ("root", "empty", "work", "merged"):
            (folder / name).mkdir(parents=True)
        private = [*spec.folders, HOME, *TEMPORARY]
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
        binds = [(f"{files}{path}", inside(path), False) for path in private]

        # A toolchain on PATH must not vanish just because it lies in a folder that is replaced here.
        replaced = tuple(f"{path}/" for path in (*TEMPORARY, "/run"))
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
        saved = read_cached(Path(image, LAYERS))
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
