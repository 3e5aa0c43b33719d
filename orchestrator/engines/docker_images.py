"""Finding, pulling and building images."""

import hashlib
import json
import os
import queue
import re
import select
import shutil
import signal
import string
import subprocess
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import docker
from docker.api.build import process_dockerfile
from docker.utils.build import exclude_paths, tar

from orchestrator.engines.docker_api import calling, explain
from orchestrator.engines.docker_resources import BASES_LABEL, BUILT_REPOSITORY
from orchestrator.engines.seam import Image, Recipe
from orchestrator.errors import CancelledError, EngineError, UnavailableError

_SILENCE_SECONDS = 3600
_PROXIES = ("http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy")
_BUILDKIT_ONLY = re.compile(r"^\s*(#\s*syntax\s*=|RUN\s+--|(COPY|ADD)\s.*--(chmod|link)|(RUN|COPY)\s.*<<)", re.I | re.M)
_ARCHITECTURES = {"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64", "i386": "386"}

Event = dict[str, Any]


def split_reference(reference: str) -> tuple[str, str]:
    """The repository, and the digest or tag. A colon before the last slash is a registry's port."""
    name, _, digest = reference.partition("@")
    repository, colon, tag = name.rpartition(":")
    if not colon or "/" in tag:
        repository, tag = name, "latest"
    return repository, digest or tag


def _follow(produce: Callable[[], Iterator[Event]], action: str, cancel: threading.Event) -> Iterator[Event]:
    """The daemon's progress events, its refusals among them. Raises EngineError if the daemon is lost.

    They are read in another thread, because a stalled read ignores every timeout.
    """
    events: queue.SimpleQueue[Event | Exception | None] = queue.SimpleQueue()

    def read() -> None:
        try:
            with calling(action):
                try:
                    for event in produce():
                        events.put(event)
                except docker.errors.APIError as error:
                    events.put({"error": explain(error)})
        except Exception as error:
            events.put(error)
        events.put(None)

    threading.Thread(target=read, daemon=True).start()
    heard_at = time.monotonic()
    while not cancel.is_set():
        try:
            event = events.get(timeout=0.05)
        except queue.Empty:
            if time.monotonic() > heard_at + _SILENCE_SECONDS:
                raise EngineError(f"cannot {action}: no progress for {_SILENCE_SECONDS} s") from None
            continue
        if event is None:
            return
        if isinstance(event, Exception):
            raise event
        heard_at = time.monotonic()
        yield event
    raise CancelledError("interrupted")


def find_image(api: docker.APIClient, reference: str, *, platform: str | None) -> Image | None:
    with calling(f"look up {reference}"):
        try:
            details = api.inspect_image(reference)
        except docker.errors.NotFound:
            return None
    wanted = (platform or "").lower().split("/")[1:2]
    if wanted and _ARCHITECTURES.get(wanted[0], wanted[0]) != details["Architecture"]:
        return None
    digests = details.get("RepoDigests") or [None]
    own = (digest for digest in digests if digest and digest.startswith(split_reference(reference)[0] + "@"))
    return Image(details["Id"], next(own, digests[0]))


class ImageResolver:
    """One request for an image."""

    def __init__(
        self, api: docker.APIClient, platform: str | None, progress: Callable[[str], None], cancel: threading.Event
    ) -> None:
        self._api, self._platform, self._progress, self._cancel = api, platform, progress, cancel

    def _find(self, reference: str) -> Image | None:
        return find_image(self._api, reference, platform=self._platform)

    def pull(self, reference: str) -> Image:
        """An image that is already here is used as it is."""
        if image := self._find(reference):
            return image
        repository, tag = split_reference(reference)
        self._progress(f"pulling {reference}")
        layers: dict[str, tuple[int, int]] = {}
        told_at = float("-inf")
        failure = f"the registry has no image for {self._platform}" if self._platform else "the pull ended early"

        def start() -> Iterator[Event]:
            yield from self._api.pull(repository, tag, stream=True, decode=True, platform=self._platform)

        for event in _follow(start, f"pull {reference}", self._cancel):
            if "error" in event:
                failure = event["error"]
                break
            if event.get("status") == "Downloading" and (detail := event.get("progressDetail", {})).get("total"):
                layers[event["id"]] = detail["current"], detail["total"]
                if time.monotonic() > told_at + 1:
                    told_at = time.monotonic()
                    done, total = (sum(column) >> 20 for column in zip(*layers.values(), strict=True))
                    self._progress(f"pulling {reference}: {done} of {total} MiB")
        else:
            if image := self._find(reference):
                return image
        if "no space left" in failure.lower():
            raise EngineError(f"cannot pull {reference}: {failure}")
        raise UnavailableError(f"cannot pull {reference}: {failure}. Try `docker pull {reference}`, or `docker login`.")

    def build(self, recipe: Recipe, *, network: str | None, endpoint: str, podman: bool) -> Image:
        """Builds only if the Dockerfile, its context, its arguments or a base image has changed."""
        text = recipe.dockerfile.read_text(encoding="utf-8-sig", errors="replace")
        fingerprint = self._fingerprint(recipe, text)
        if image := self._find(self._tag(recipe, text, fingerprint)):
            return self._with_base(image, self._bases(recipe, text))
        bases = self._bases(recipe, text)
        base_ids = [self.pull(base).id for base in bases]
        filled = string.Template(text).safe_substitute(_values(recipe, text))
        is_known = not re.search(r"^\s*FROM\s.*\$", filled, re.I | re.M)
        labels = {BASES_LABEL: " ".join(base_ids) * is_known}
        tag = self._tag(recipe, text, fingerprint)
        self._progress(f"building {recipe.dockerfile}")
        # Docker keeps these predefined arguments out of the image and its history.
        proxies = {name: value for name, value in os.environ.items() if name.lower() in _PROXIES}

        def with_sdk() -> Iterator[Event]:
            dockerfile = process_dockerfile(str(recipe.dockerfile), str(recipe.context))
            with tempfile.TemporaryFile() as context:
                tar(recipe.context, exclude=recipe.ignored(), dockerfile=dockerfile, fileobj=context)
                return self._api.build(
                    fileobj=context,
                    custom_context=True,
                    dockerfile=dockerfile[0],
                    tag=tag,
                    labels=labels,
                    buildargs={**proxies, **recipe.args},
                    network_mode=network,
                    platform=self._platform,
                    rm=True,
                    forcerm=True,
                    decode=True,
                )

        def with_command() -> Iterator[Event]:
            # An argument without a value is taken from the environment, which other users cannot see.
            hidden = proxies | {name: value for name, value in recipe.args.items() if "@" in value}
            options = [f"--build-arg={name}" for name in hidden]
            options += [f"--build-arg={name}={value}" for name, value in recipe.args.items() if name not in hidden]
            options += [f"--{name}={v}" for name, v in (("network", network), ("platform", self._platform)) if v]
            env = hidden | ({"DOCKER_HOST": endpoint} if endpoint.startswith("unix://") else {})
            return _build_with_buildkit(
                [*options, "-t", tag, "-f", recipe.dockerfile, recipe.context], env, self._cancel
            )

        last_lines: deque[str] = deque(maxlen=8)
        # Podman's own builder knows that syntax.
        by_command = _BUILDKIT_ONLY.search(text) and not podman
        for event in with_command() if by_command else _follow(with_sdk, f"build {recipe.dockerfile}", self._cancel):
            for line in filter(str.strip, event.get("stream", "").splitlines()):
                last_lines.append(line)
                self._progress(line)
            if "error" in event:
                raise EngineError(
                    "\n".join([f"cannot build {recipe.dockerfile}: {event['error'].strip()}", *last_lines])
                )
        if image := self._find(tag):
            return self._with_base(image, bases)
        raise EngineError(f"cannot build {recipe.dockerfile}: the build ended without an image")

    def _with_base(self, image: Image, references: list[str]) -> Image:
        """With what another host needs to make the same image from its base: the one that has most of its layers."""
        bases = {reference: base for reference in references if (base := self._find(reference))}
        with calling("look up the image"):
            details = self._api.inspect_image(image.id)
            layers = {name: self._api.inspect_image(base.id)["RootFS"]["Layers"] for name, base in bases.items()}
        below = [name for name, own in layers.items() if details["RootFS"]["Layers"][: len(own)] == own]
        if not below:
            return image
        reference, config = max(below, key=lambda name: len(layers[name])), details["Config"]
        return replace(
            image,
            base=reference,
            base_id=bases[reference].id,
            base_digest=bases[reference].digest,
            env=dict(variable.partition("=")[::2] for variable in config.get("Env") or ()),
            user=config.get("User") or "",
            volumes=sorted(config.get("Volumes") or ()),
        )

    def _fingerprint(self, recipe: Recipe, text: str) -> str:
        digest = hashlib.sha256(json.dumps([text, sorted(recipe.args.items()), self._platform]).encode())
        for name in sorted(exclude_paths(str(recipe.context), recipe.ignored())):
            path = recipe.context / name
            digest.update(os.fsencode(f"\0{name}\0{path.lstat().st_mode}\0"))
            if path.is_symlink():
                digest.update(os.fsencode(path.readlink()))
            elif path.is_file():
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    @staticmethod
    def _bases(recipe: Recipe, text: str) -> list[str]:
        """The images after FROM and --from, but for earlier stages and names that only the builder can work out."""
        values = _values(recipe, text)
        rows = re.findall(r"^\s*FROM\s+(?:--\S+\s+)*(\S+)(?:[ \t]+AS\s+(\S+))?", text, re.I | re.M)
        copied = re.findall(r"^\s*COPY\s+(?:--\S+\s+)*?--from=(?!\d+\s)(\S+)", text, re.I | re.M)
        names = [string.Template(name).safe_substitute(values) for name in (*(row[0] for row in rows), *copied)]
        stages = {"scratch", *(stage.lower() for _, stage in rows)}
        return [name for name in names if name.lower() not in stages and re.fullmatch(r"\w[\w./:@-]*", name)]

    def _tag(self, recipe: Recipe, text: str, fingerprint: str) -> str:
        bases = [image.id for base in self._bases(recipe, text) if (image := self._find(base))]
        return f"{BUILT_REPOSITORY}:{hashlib.sha256(' '.join([fingerprint, *bases]).encode()).hexdigest()[:24]}"


def _values(recipe: Recipe, text: str) -> dict[str, str]:
    """Of a Dockerfile's arguments."""
    defaults = re.findall(r"^\s*ARG\s+(\w+)=[\"']?([^\s\"']*)", text, re.I | re.M)
    return dict(reversed(defaults)) | dict(recipe.args)


def _build_with_buildkit(arguments: list[str | Path], env: dict[str, str], cancel: threading.Event) -> Iterator[Event]:
    """The SDK cannot drive BuildKit, so a Dockerfile that needs it goes through the command."""
    if not shutil.which("docker"):
        raise UnavailableError("the Dockerfile uses BuildKit's syntax, which needs the `docker` command; install it")
    with subprocess.Popen(
        ["docker", "build", *arguments],
        env={**os.environ, **env, "DOCKER_BUILDKIT": "1", "BUILDKIT_PROGRESS": "plain"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        process_group=0,
    ) as process:
        assert process.stdout
        output, rest = select.poll(), b""
        output.register(process.stdout, select.POLLIN)
        while not cancel.is_set():
            if output.poll(50):
                if not (chunk := os.read(process.stdout.fileno(), 1 << 16)):
                    break
                lines, _, rest = (rest + chunk).rpartition(b"\n")
                yield {"stream": lines.decode(errors="replace")}
        else:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # buildx is a child of the command
            raise CancelledError("interrupted")
    if process.returncode:
        yield {"stream": rest.decode(errors="replace"), "error": f"`docker build` ended with {process.returncode}"}
