"""A step on its way to a worker. Its sources and its recipe are cargo, of which a worker fetches what it lacks."""

import os
import shutil
import stat
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

from orchestrator.artifacts.digest import digest_file
from orchestrator.cluster.messages import ListCargo, Message, Read, decode, encode
from orchestrator.cluster.transfer import below, receive
from orchestrator.engines.seam import Recipe
from orchestrator.execute.states import State
from orchestrator.plan.given import FITTED
from orchestrator.plan.step import Step
from orchestrator.sources.snapshot import Contents, Snapshot, content_of

_CONTEXT, _LONE_DOCKERFILE = "context", "Dockerfile"


class _Context(NamedTuple):
    """What Docker would be sent for a recipe."""

    dockerfile: str
    files: dict[str, tuple[int, str]]
    """By path: the mode, which `COPY` carries into the image, and a file's sha256 or a link's target."""


class Outbound:
    """The client's side."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sources: dict[str, Snapshot] = {}
        self._contexts: dict[str, _Context] = {}
        self._context_files: dict[str, Path] = {}

    def encode(self, step: Step) -> bytes:
        return encode(step, self._refer)

    def _refer(self, value: object) -> tuple[str, dict[str, Any] | None] | None:
        if isinstance(value, Snapshot):
            self._sources[key := str(id(value))] = value
            return key, None
        if isinstance(value, Recipe):
            with self._lock:
                if (key := repr((value.dockerfile, value.context))) not in self._contexts:
                    self._contexts[key] = self._list(value)
            return key, vars(value)
        return None

    def _list(self, recipe: Recipe) -> _Context:
        from docker.utils.build import exclude_paths

        names = exclude_paths(str(recipe.context), recipe.ignored())
        paths = {f"{_CONTEXT}/{name}": recipe.context / name for name in names}
        dockerfile = next((name for name, path in paths.items() if path == recipe.dockerfile), _LONE_DOCKERFILE)
        paths[dockerfile] = recipe.dockerfile
        files = {}
        for name, path in paths.items():
            mode = path.lstat().st_mode
            if stat.S_ISREG(mode):
                sha256 = digest_file(path).sha256
                files[name], self._context_files[sha256] = (mode, sha256), path
            elif stat.S_ISLNK(mode):
                files[name] = mode, os.readlink(path)  # noqa: PTH115 - Path would tidy the target
            elif stat.S_ISDIR(mode):
                files[name] = mode, ""
        return _Context(dockerfile, files)

    def listing(self, key: str) -> _Context | dict[str, Any]:
        if not (snapshot := self._sources.get(key)):
            return self._contexts[key]
        return {each.name: getattr(snapshot, each.name) for each in fields(snapshot)} | {"contents": 0, "refill": 0}

    def paths(self, key: str, wanted: Iterable[str]) -> Iterator[Path]:
        return map(self._sources[key].content if key in self._sources else self._context_files.__getitem__, wanted)


class Inbound:
    """A worker's side, for one run. What it receives stays in its store for later ones."""

    def __init__(self, ask: Callable[[Message[Any]], Any], scratch: Path) -> None:
        self._ask, self._scratch = ask, scratch
        self._lock = threading.RLock()
        self.contents = Contents("received")
        self._sources: dict[str, Snapshot] = {}
        self._recipes: dict[str, dict[str, Any]] = {}

    def step(self, encoded: bytes, *, is_first: bool) -> Step:
        """Only an entry's first step builds its recipe. The others get what that added with their parent's state."""

        def resolve(reference: tuple[str, dict[str, Any] | None]) -> Snapshot | Recipe:
            key, recipe = reference
            with self._lock:
                if not recipe:
                    return self._sources.get(key) or self._source(key)
                if is_first and key not in self._recipes:
                    self._recipes[key] = self._lay_out(key, self._scratch / f"recipe-{len(self._recipes)}")
                return Recipe(**recipe | self._recipes.get(key, {}))

        return cast(Step, decode(encoded, resolve))

    def _source(self, key: str) -> Snapshot:
        sent, blobs = Snapshot(**self._ask(ListCargo(key))), self.contents.blobs
        refill = partial(self._fetch, key, sent.files.values(), blobs.holds)
        self._sources[key] = replace(sent, contents=self.contents, refill=refill)
        return self._sources[key]

    def provide(self, step: Step, parent: State | None) -> None:
        """Fetch the source files that the step is given and its parent's state lacks."""
        new = set(step.sources.files.values()).difference(parent.files.values() if parent else ())
        new = {value.partition(FITTED)[0] for value in new}
        for key, snapshot in list(self._sources.items()):
            if new and snapshot in step.sources.roots.values():
                self._fetch(key, new.intersection(snapshot.files.values()), self._exists)

    def _exists(self, sha256: str) -> bool:
        """Reading them all would cost a reused step dearly. One that is damaged is fetched again when it is used."""
        return self.contents.blobs.path(sha256).exists()

    def _fetch(self, key: str, values: Iterable[str], is_here: Callable[[str], bool]) -> None:
        with self._lock:
            lacking = [sha256 for sha256 in set(map(content_of, values)) if sha256 and not is_here(sha256)]
            receive(lacking, lambda wanted, offset: self._ask(Read(key, wanted, offset)), self.contents.blobs)

    def _lay_out(self, key: str, folder: Path) -> dict[str, Path]:
        (dockerfile, files), blobs = self._ask(ListCargo(key)), self.contents.blobs
        self._fetch(key, (value for mode, value in files.values() if stat.S_ISREG(mode)), blobs.holds)
        (folder / _CONTEXT).mkdir(parents=True)
        # Children come before their folder, whose mode may forbid writing; links last, so nothing goes through one.
        for name in sorted(files, key=lambda name: (not stat.S_ISLNK(files[name][0]), name), reverse=True):
            (mode, value), path = files[name], below(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            if stat.S_ISLNK(mode):
                path.symlink_to(value)
                continue
            if stat.S_ISDIR(mode):
                path.mkdir(exist_ok=True)
            else:
                shutil.copyfile(blobs.path(value), path)
            path.chmod(stat.S_IMODE(mode))
        return {"dockerfile": below(folder, dockerfile), "context": folder / _CONTEXT}
