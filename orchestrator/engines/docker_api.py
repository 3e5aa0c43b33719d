"""Reaching the daemon, and turning the SDK's failures into ours. Only the `docker_*` modules import the SDK."""

import os
import socket
import threading
import time
import weakref
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import docker
import requests
import urllib3
from docker.credentials.errors import StoreError
from docker.utils import kwargs_from_env
from docker.utils.config import load_general_config

from orchestrator.errors import EngineError, UnavailableError

# A commit or a create on a busy daemon outlasts the SDK's 60 s, and goes on after the SDK has given up.
_TIMEOUT_SECONDS = 1800
_CONNECT_SECONDS = 15
# CI services kill a job about 10 s after they ask it to stop.
_PATIENCE_SECONDS = 4
_POLL_SECONDS = 0.2
_RESTART_SECONDS = 30
_FAILURES = (docker.errors.DockerException, requests.RequestException, urllib3.exceptions.HTTPError)


def _knock(endpoint: str) -> bool:
    """Raises OSError unless a local socket takes a connection. False for an endpoint of another kind."""
    if local := endpoint.startswith("unix://"):
        with socket.socket(socket.AF_UNIX) as probe:
            probe.connect(endpoint.removeprefix("unix://"))
    return local


class Client(docker.APIClient):
    """The SDK's client, but a daemon that is slow or frozen cannot hold up an interrupted run."""

    def __init__(self, endpoint: str, **settings: Any) -> None:
        self._endpoint = endpoint
        self.cancel = threading.Event()
        self._give_up_at: float | None = None
        self._lost_at: float | None = None
        self._streams: weakref.WeakSet[requests.Response] = weakref.WeakSet()
        super().__init__(**settings)

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        answer: Future[requests.Response] = Future()

        def ask() -> None:
            try:
                answer.set_result(super(Client, self).send(request, **options))
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=ask, daemon=True).start()
        while not wait([answer], _POLL_SECONDS).done:
            if self.out_of_patience():
                raise requests.Timeout("the run was interrupted")
        if options.get("stream"):
            self._streams.add(answer.result())
        return answer.result()

    def out_of_patience(self) -> bool:
        if not self.cancel.is_set():
            return False
        self._give_up_at = self._give_up_at or time.monotonic() + _PATIENCE_SECONDS
        return time.monotonic() > self._give_up_at

    def await_restart(self) -> None:
        """Without this, a restart would fail every waiting entry at once. They all share one wait."""
        while True:
            try:
                # A daemon that is stopping still answers on the connections that it has.
                if not _knock(self._endpoint):
                    self.ping()
            except (*_FAILURES, OSError) as error:
                self._lost_at = self._lost_at or time.monotonic()
                if self.cancel.wait(_POLL_SECONDS) or time.monotonic() > self._lost_at + _RESTART_SECONDS:
                    raise EngineError(f"the Docker daemon is not answering ({explain(error)})") from None
            else:
                self._lost_at = None
                return

    @cached_property
    def about(self) -> dict[str, Any]:
        return self.version()

    @property
    def is_podman(self) -> bool:
        return any("Podman" in component["Name"] for component in self.about.get("Components", []))

    def remove_only(self, image: str) -> None:
        """By default a daemon also removes each untagged image below it, which may be the user's."""
        if not self.is_podman:
            self.remove_image(image, noprune=True)
            return
        # Podman 4 heeds that option only in its own API.
        url = f"{self.base_url}/v4.0.0/libpod/images/remove"
        response = self.delete(url, params={"images": image, "noprune": "true", "ignore": "true"}, timeout=self.timeout)
        if errors := response.json().get("Errors") or not response.ok:
            raise docker.errors.APIError("", response, explanation=str(errors))

    def close(self) -> None:
        """The daemon gives up a pull or a build when its connection ends."""
        for response in list(self._streams):
            with suppress(OSError, ValueError, RuntimeError):  # it has ended already
                response.raw.shutdown()
        super().close()


def explain(error: BaseException) -> str:
    """The daemon's own words, or the cause at the bottom of the SDK's wrappers."""
    if isinstance(error, docker.errors.APIError):
        return str(error.explanation or error)
    while cause := error.__cause__ or error.__context__:
        error = cause
    return getattr(error, "strerror", None) or str(error)


@contextmanager
def calling(action: str) -> Iterator[None]:
    try:
        yield
    except docker.errors.APIError as error:
        raise EngineError(f"cannot {action}: {explain(error)}") from None
    except (docker.errors.DockerException, StoreError) as error:
        of_helper = isinstance(error, StoreError) or "redential" in str(error)
        hint = " Check the credential helpers in ~/.docker/config.json." * of_helper
        raise EngineError(f"cannot {action}: {error}.{hint}") from None
    except _FAILURES as error:
        raise EngineError(f"cannot {action}: the Docker daemon is not answering ({explain(error)})") from None


def _settings() -> tuple[str, dict[str, Any]]:
    """The endpoint that the docker command would use, or else a Podman socket; and the client's arguments."""
    if host := os.environ.get("DOCKER_HOST"):
        return host, dict(kwargs_from_env())
    name = os.environ.get("DOCKER_CONTEXT") or load_general_config().get("currentContext")
    if name and name != "default":
        # The SDK would fall back on the default socket without a word.
        if not (context := docker.ContextAPI.get_context(name)):
            raise UnavailableError(f"the Docker context {name!r} does not exist; see `docker context ls`")
        return str(context.Host), {"base_url": context.Host, "tls": context.TLSConfig}
    runtime = os.environ.get("XDG_RUNTIME_DIR", "/run")
    sockets = ("/var/run/docker.sock", f"{runtime}/docker.sock", f"{runtime}/podman/podman.sock")
    endpoint = f"unix://{next((path for path in sockets if os.access(path, os.F_OK)), sockets[0])}"
    return endpoint, {"base_url": endpoint}


def connect() -> tuple[Client, str]:
    """A client that has reached its daemon, and the endpoint."""
    endpoint = "the configured address"
    try:
        endpoint, settings = _settings()
        _knock(endpoint)  # the SDK leaks a socket that it cannot connect
        api = Client(endpoint, timeout=_CONNECT_SECONDS, max_pool_size=256, **settings)
    except (*_FAILURES, OSError) as error:
        advice = "Install and start Docker or Podman (`systemctl --user start podman.socket`), or set DOCKER_HOST."
        if isinstance(error, PermissionError):
            advice = "Join the group that owns the socket, usually `docker`, or use rootless Podman."
        raise UnavailableError(f"no Docker engine at {endpoint} ({explain(error)}). {advice}") from None
    api.timeout = _TIMEOUT_SECONDS
    api.trust_env = not endpoint.startswith("unix://")  # looking for proxies costs more than a call on a socket
    return api, endpoint
