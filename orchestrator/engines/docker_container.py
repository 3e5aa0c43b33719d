"""One Docker or Podman container."""

import json
import os
import re
import shlex
import shutil
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import docker

from orchestrator.engines import image_volumes
from orchestrator.engines.docker_api import Client, calling
from orchestrator.engines.grants import SHOW_LIMITS, Grants, refused_limits
from orchestrator.engines.seam import CCACHE_PATH, ContainerSpec, Image, Saved
from orchestrator.engines.shell import Shell
from orchestrator.errors import CancelledError, EngineError, RefusedError, UnavailableError

OWNER_LABEL = "samebuild.owner"
SAVED_REPOSITORY = "samebuild-saved"
_OWN_PROCESS_SECONDS = 2
_CHUNK_BYTES = 1 << 20
_FRAME = struct.Struct(">4xI")
_MEMORY_KILLS = """cd /sys/fs/cgroup; for file in memory.events memory/memory.oom_control; do
[ -r $file ] && while read -r key count; do [ "$key" = oom_kill ] && echo "$count"; done <$file; done"""
# /dev/zero is made when the container starts, so what is newer than it is the container's work.
_HAND_BACK = """kill -9 -1; for top; do
find "$top" -xdev -user 0 -cnewer /dev/zero -exec chown -h "$(stat -c %u:%g "$top")" {} +; done"""
_START_HINTS = {
    "exec format error": "The image is for another processor; choose another, or install qemu-user-static.",
    "/bin/sh": "The image needs a /bin/sh.",
}


def _refusal(grants: Grants, complaint: str) -> RefusedError | None:
    if grants.ulimits and re.search(r"(?i)[ur]limit", complaint):
        return refused_limits(grants.ulimits, complaint.rpartition("init: ")[2])
    if grants.words and re.search(r"(?i)\bcap(s|_|abilit)|security.?opt|seccomp|apparmor|label|\bipc", complaint):
        return RefusedError(f"the engine cannot grant {'; '.join(f'`{word}`' for word in grants.words)}: {complaint}")
    return None


def remove_container(api: Client, name: str) -> None:
    """Waits while the daemon is removing it too. With no daemon to ask, the next run's sweep does it."""
    with suppress(EngineError), calling("remove the container"):
        deadline = time.monotonic() + 60
        while True:
            try:
                api.remove_container(name, force=True, v=True)
                return
            except docker.errors.NotFound:
                return
            except docker.errors.APIError:
                if time.monotonic() > deadline or api.out_of_patience():
                    return
                time.sleep(0.02)


class _Attachment:
    """The container's standard streams. Output comes in frames, each after a header with its length."""

    def __init__(self, api: Client, name: str) -> None:
        self._api, self._name, self._since = api, name, int(time.time()) - 1
        self._handle: Any = api.attach_socket(name, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
        self._socket: socket.socket = getattr(self._handle, "_sock", self._handle)
        self._header = b""
        self._left_in_frame = 0

    def send(self, data: bytes) -> None:
        self._socket.settimeout(60)
        self._socket.sendall(data)

    def receive(self, timeout_seconds: float) -> bytes | None:
        try:
            self._socket.settimeout(timeout_seconds)
            while not self._left_in_frame:
                if not (part := self._socket.recv(_FRAME.size - len(self._header))):
                    return b""
                self._header += part
                if len(self._header) == _FRAME.size:
                    (self._left_in_frame,), self._header = _FRAME.unpack(self._header), b""
            chunk = self._socket.recv(min(self._left_in_frame, _CHUNK_BYTES))
        except TimeoutError:
            return None
        except OSError:
            return b""
        self._left_in_frame -= len(chunk)
        return chunk

    def explain_end(self) -> str:
        try:
            with calling("go on"):
                events = self._events()
        except EngineError as error:
            return f"{error}."
        if "oom" in events:
            cause = "it ran out of memory, which files in /dev/shm use too"
        elif "die" in events and "kill" not in events:
            cause = f"its shell ended with exit {events['die'].get('exitCode')}"
        else:
            cause = "it was killed from outside, or the Docker daemon was stopped or restarted"
        return f"the container ended unexpectedly: {cause}."

    def _events(self) -> dict[str, dict[str, str]]:
        """The container itself is gone by now, but the daemon remembers its last events."""
        stream = self._api.events(self._since, int(time.time()) + 1, {"container": self._name}, decode=True)
        return {event.get("Action", ""): event.get("Actor", {}).get("Attributes", {}) for event in stream}

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        # The SDK ties the HTTP response to the socket, and the response must be closed first.
        if response := getattr(self._handle, "_response", None):
            response.close()
        self._handle.close()
        self._socket.close()


class _Shell(Shell):
    def __init__(self, attachment: _Attachment, *, cancel: threading.Event, before_exit: Callable[[], None]) -> None:
        super().__init__(attachment, cancel=cancel)
        self._before_exit = before_exit

    def exit(self) -> None:
        self._before_exit()
        super().exit()


class DockerContainer:
    def __init__(
        self,
        api: Client,
        name: str,
        config: dict[str, Any],
        endpoint: str,
        *,
        volumes: Iterable[str],
        spec: ContainerSpec,
        cancel: threading.Event,
    ) -> None:
        self._api, self._name, self._endpoint, self._cancel = api, name, endpoint, cancel
        self._volumes = list(volumes)
        self._mounted = [mount.target for mount in (*spec.mounts, *spec.exposure.mounts)]
        self.writable = ["/", *self._volumes]
        self._users_volumes: list[str] = []
        self._attachment: _Attachment | None = None
        self._pid: int | None = None
        self._removed = False
        try:
            with calling("start the container"):
                api.create_container_from_config(config, name)
                self._attachment = _Attachment(api, name)
                api.start(name)
            self.shell = _Shell(self._attachment, cancel=cancel, before_exit=self._hand_back_volumes)
            if spec.grants.ulimits:
                spec.grants.check_limits(self.shell.capture(SHOW_LIMITS)[1].decode())
            self._settle(spec)
            self._carry_volumes(image_volumes.RESTORE)
            if endpoint.startswith("unix://"):
                self._users_volumes = [
                    m.target for m in spec.mounts if not m.read_only and Path(m.source).stat().st_uid
                ]
        except BaseException as error:
            self.remove()
            if isinstance(error, EngineError) and (hints := [h for s, h in _START_HINTS.items() if s in str(error)]):
                raise UnavailableError(f"{error} {hints[0]}") from None
            if isinstance(error, EngineError) and (refusal := _refusal(spec.grants, str(error))):
                raise refusal from None
            raise

    def _settle(self, spec: ContainerSpec) -> None:
        """Without a network Docker leaves /etc/hosts empty, and a new volume belongs to root."""
        script = f"[ -s /etc/hosts ] || echo '127.0.0.1 localhost {spec.hostname}' >/etc/hosts"
        if self.shell.uid == 0:
            self.shell.capture(script)
            return
        # A user who is only a number has no name, and Python's getpass.getuser(), which PyTorch calls, would raise.
        uid, gid = self.shell.uid, self.shell.gid
        account = f"samebuild:x:{uid}:{gid}::/:/bin/sh"
        script += f"; grep -q '^[^:]*:[^:]*:{uid}:' /etc/passwd || echo {account} >>/etc/passwd"
        self._run_as_root(f"{script}; chmod 1777 {CCACHE_PATH}")

    def _run_as_root(self, script: str) -> bool:
        """Whether it succeeded."""
        with calling("prepare the container"):
            process = self._api.exec_create(self._name, ["/bin/sh", "-c", script], user="0")["Id"]
            self._api.exec_start(process)
            while (outcome := self._api.exec_inspect(process))["Running"]:
                time.sleep(0.005)
        return bool(outcome["ExitCode"] == 0)

    def _hand_back_volumes(self) -> None:
        """What root wrote into a user's writable volume goes to the volume's owner."""
        targets, self._users_volumes = self._users_volumes, []
        if targets:
            with suppress(EngineError):
                self._run_as_root(f"set -- {shlex.join(targets)}; {_HAND_BACK}")

    def host_pid(self) -> int | None:
        if self._pid is None and self._endpoint.startswith("unix://"):
            with calling("inspect the container"):
                self._pid = self._api.inspect_container(self._name)["State"]["Pid"]
        return self._pid

    def open_root(self) -> int | None:
        if not (pid := self.host_pid()):
            return None
        try:
            return os.open(f"/proc/{pid}/root", os.O_PATH)
        except PermissionError:
            return self._open_root_as_ourselves()
        except OSError:
            return None

    def _open_root_as_ourselves(self) -> int | None:
        """The kernel shows a process's root to its own user, so a process of ours is started inside for a moment."""
        with calling("prepare the container"):
            user = f"{os.getuid()}:{os.getgid()}"
            command = ["/bin/sh", "-c", "kill -STOP $$"]
            process = self._api.exec_create(self._name, command, user=user, workdir="/")["Id"]
            self._api.exec_start(process, detach=True)
            deadline = time.monotonic() + _OWN_PROCESS_SECONDS
            while time.monotonic() < deadline and not self._cancel.is_set():
                with suppress(OSError):  # it is the runtime's until it has changed its user
                    return os.open(f"/proc/{self._api.exec_inspect(process)['Pid']}/root", os.O_PATH)
                time.sleep(0.005)
        return None

    def unpack(self, tar: Iterable[bytes]) -> None:
        def chunks() -> Iterator[bytes]:
            for chunk in tar:
                if self._cancel.is_set():
                    raise CancelledError("interrupted")
                yield chunk

        with calling("copy files into the container"):
            self._api.put_archive(self._name, "/", chunks())

    def save(self, item: Path, *, like: Image | None = None) -> Saved:
        self._carry_volumes(image_volumes.SAVE)
        image = f"{SAVED_REPOSITORY}:{item.name}"
        changes = (
            [f"USER {like.user or 0}", *(f"VOLUME {json.dumps([path])}" for path in like.volumes)] if like else None
        )
        with calling("save the container's files"):
            # Only the idle shell is running, so it needs no pause.
            self._api.commit(self._name, SAVED_REPOSITORY, item.name, message=image, pause=False, changes=changes)
            size_bytes = int(self._api.history(image)[0]["Size"])
        return Saved(image, size_bytes, in_daemon=True)

    def _carry_volumes(self, action: str) -> None:
        if self._volumes and not self._run_as_root(image_volumes.script(action, self._volumes, mounted=self._mounted)):
            raise EngineError(f"cannot copy the files of the image's VOLUME {self._volumes[0]}; that needs cp and rm")

    def memory_kills(self) -> int:
        return sum(int(word) for word in self.shell.capture(_MEMORY_KILLS)[1].split() if word.isdigit())

    def interact(self, command: list[str]) -> int:
        if shutil.which("docker"):
            client = ["docker"]
        elif shutil.which("podman"):
            client = ["podman", "--url", self._endpoint]
        else:
            raise UnavailableError("an interactive shell needs the `docker` or `podman` command")
        options = "-it" if sys.stdin.isatty() else "-i"
        env = {"DOCKER_HOST": self._endpoint} if self._endpoint.startswith("unix://") else {}
        return subprocess.run([*client, "exec", options, self._name, *command], env=os.environ | env).returncode

    def remove(self) -> None:
        if self._removed:
            return
        self._removed = True
        self._hand_back_volumes()
        # First, since the daemon does not remove a container whose output is waiting to be read.
        if self._attachment:
            self._attachment.close()
        remove_container(self._api, self._name)
