"""The engine for images: Docker, or Podman through its Docker API."""

import itertools
import os
import re
import threading
import uuid
from collections.abc import Callable
from functools import cached_property
from typing import Any

from orchestrator.engines.docker_api import calling, connect
from orchestrator.engines.docker_container import OWNER_LABEL, DockerContainer, remove_container
from orchestrator.engines.docker_images import ImageResolver, find_image
from orchestrator.engines.docker_resources import (
    CACHE_LABEL,
    ccache_volume,
    claim,
    note_use,
    orphaned_images,
    remove_image,
    resources,
)
from orchestrator.engines.seam import CCACHE_PATH, ContainerSpec, Image, Recipe, Resource, Traits
from orchestrator.engines.shell import COMMAND
from orchestrator.errors import EngineError
from orchestrator.folders import cache_id
from orchestrator.owners import current_owner, is_gone

_BUILD_ATTEMPTS = 4


class DockerEngine:
    def __init__(self) -> None:
        self.api, self._endpoint = connect()
        with calling("ask the engine for its version"):
            self._version: str = self.api.about["Version"]
        self.name = "podman" if self.api.is_podman else "docker"
        self._labels = {OWNER_LABEL: current_owner(), CACHE_LABEL: cache_id()}

    @cached_property
    def traits(self) -> Traits:
        with calling("ask the engine for its runtimes"):
            info = self.api.info()
        release = tuple(map(int, re.findall(r"\d+", self._version)[:2]))
        return Traits(
            self.name,
            f"{self.name} {self._version} at {self._endpoint}",
            runtimes=frozenset(info.get("Runtimes") or ()) if self.name == "docker" else frozenset(),
            cdi=release >= (5, 4) if self.name == "podman" else bool(info.get("CDISpecDirs")),
            local=self._endpoint.startswith("unix://"),
            rootless="name=rootless" in (info.get("SecurityOptions") or ()),
        )

    @cached_property
    def _network(self) -> str | None:
        """What gives a container a network: the engine's default, or the host's where Docker has no bridge."""
        with calling("list networks"):
            drivers = [network["Driver"] for network in self.api.networks() if network["Name"] == "bridge"]
        return None if drivers or self.name == "podman" else "host"

    def resolve(
        self, image: str | Recipe, *, platform: str | None, progress: Callable[[str], None], cancel: threading.Event
    ) -> Image:
        self._await_daemon(cancel)
        resolver = ImageResolver(self.api, platform, progress, cancel)
        if isinstance(image, str):
            return resolver.pull(image)
        for attempt in itertools.count(1):
            try:
                built = resolver.build(image, network=self._network, endpoint=self._endpoint, podman=self.api.is_podman)
                break
            except EngineError as error:
                # Podman looks through every image for a cached line, and stumbles if one is removed meanwhile.
                if attempt == _BUILD_ATTEMPTS or not re.search("(layer|image) not known", str(error)):
                    raise
        claim(self.api, built.id)
        return built

    def _await_daemon(self, cancel: threading.Event) -> None:
        self.api.cancel = cancel
        self.api.await_restart()

    def has_image(self, reference: str) -> bool:
        return find_image(self.api, reference, platform=None) is not None

    def start(self, spec: ContainerSpec, *, cancel: threading.Event) -> DockerContainer:
        self._await_daemon(cancel)
        # Named here, so that it can be removed even if the answer to `create` is lost.
        name = f"samebuild-{re.sub(r'[^A-Za-z0-9_.-]+', '-', spec.label)[:60]}-{uuid.uuid4().hex[:10]}"
        with calling("look up the image"):
            volumes = self.api.inspect_image(spec.image)["Config"].get("Volumes") or ()
        config = self._configure(spec)
        return DockerContainer(self.api, name, config, self._endpoint, volumes=volumes, spec=spec, cancel=cancel)

    def _configure(self, spec: ContainerSpec) -> dict[str, Any]:
        """The request is written out, because the SDK's helpers would add the proxies of ~/.docker/config.json."""
        exposure, grants = spec.exposure, spec.grants
        # The host's group ids mean nothing in a rootless container. crun can keep the user's own groups instead.
        keeps_groups = bool(exposure.groups) and self.traits.rootless
        mounts = (*exposure.mounts, *spec.mounts)
        binds = [f"{m.source}:{m.target}:{'ro' if m.read_only else 'rw'}{',z' * m.relabel}" for m in mounts]
        if spec.ccache:
            # A volume, since a folder of the user's would fill with root's files.
            volume = ccache_volume(re.sub(r"\W", "_", spec.user or ""))
            note_use(volume)
            binds.append(f"{volume}:{CCACHE_PATH}")
        host: dict[str, Any] = {
            "AutoRemove": True,
            "Init": False,
            # A GPU runtime makes the nodes that it finds missing.
            "CapDrop": [] if "MKNOD" in grants.capabilities else ["MKNOD"],
            "CapAdd": list(grants.capabilities),
            "Ulimits": [{"Name": name, "Soft": value, "Hard": value} for name, value in grants.ulimits.items()],
            "IpcMode": "host" if grants.host_ipc else None,
            "LogConfig": {"Type": "none"},
            "Binds": binds,
            "Devices": [
                {"PathOnHost": node.source, "PathInContainer": node.target, "CgroupPermissions": "rw"}
                for node in exposure.nodes
            ],
            "GroupAdd": [] if keeps_groups else list(exposure.groups),
            "Annotations": {"run.oci.keep_original_groups": "1"} if keeps_groups else None,
            "SecurityOpt": list(grants.security_options),
            "Runtime": exposure.runtime,
            "DeviceRequests": exposure.cdi_devices and [{"Driver": "cdi", "DeviceIDs": exposure.cdi_devices}],
            "ShmSize": None if grants.host_ipc else spec.shm_size_bytes,
            "Memory": spec.memory_bytes,
            "MemorySwap": spec.memory_bytes,
            "NanoCpus": spec.cpus and int(min(spec.cpus, os.cpu_count() or 1) * 1e9),
            "NetworkMode": self._network if spec.network else "none",
        }
        return {
            "Image": spec.image,
            "Entrypoint": COMMAND[:1],
            "Cmd": COMMAND[1:],
            "Hostname": spec.hostname,
            "User": spec.user or "",
            "Env": [f"{name}={value}" for name, value in exposure.env.items()],
            "Labels": self._labels,
            # The shell is process 1 and would ignore TERM, making a daemon that stops wait for it.
            "StopSignal": "SIGKILL",
            "Healthcheck": {"Test": ["NONE"]},
            # With StdinOnce the daemon closes the shell's input when our connection ends, however that happens.
            **dict.fromkeys(("OpenStdin", "StdinOnce", "AttachStdin", "AttachStdout", "AttachStderr"), True),
            # Several times quicker to start than the network `none` alone.
            "NetworkDisabled": not spec.network,
            "HostConfig": {key: value for key, value in host.items() if value or value is False},
        }

    def holds(self, image: str) -> bool:
        return self.has_image(image)

    def discard(self, image: str) -> bool:
        return remove_image(self.api, image)

    def resources(self) -> list[Resource]:
        return resources(self.api)

    def sweep(self) -> None:
        with calling("list containers"):
            containers = self.api.containers(all=True, filters={"label": OWNER_LABEL, "name": "samebuild-"})
        for container in containers:
            if is_gone(container["Labels"][OWNER_LABEL]):
                remove_container(self.api, container["Id"])
        for image in orphaned_images(self.api):
            image.remove()

    def close(self) -> None:
        self.api.close()
