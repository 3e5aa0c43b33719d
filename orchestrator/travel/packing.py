"""Packing a state, with the states before it, for another host."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, cast

from orchestrator.engines.seam import Image, Recipe
from orchestrator.errors import SamebuildError
from orchestrator.execute import additions, states
from orchestrator.execute.host import Host
from orchestrator.execute.states import State
from orchestrator.folders import key_of, read_cached, write_cached
from orchestrator.plan.step import Step
from orchestrator.results.masking import SecretFinder
from orchestrator.store import items
from orchestrator.store.blobs import Blobs
from orchestrator.store.items import Item, Label
from orchestrator.travel.packs import ORIGIN_FILE, PACK_PREFIX, ROOT, Pack, Shipment, recipe_id, start_idle

_PACK_FILE = "pack"
_LEVEL, _THREADS = 3, 2  # each thread holds about 20 MB


@dataclass(frozen=True)
class Packed:
    """The files are safe from eviction while this is referred to."""

    shipment: Shipment
    files: dict[str, Path]
    """By sha256."""
    holds_secret: bool
    _items: list[Item]


@dataclass(frozen=True)
class _Layer:
    id: str
    image: str
    facts: dict[str, Any]
    label: Label
    """Of its pack."""
    finder: SecretFinder | None = None


def pack_state(state: State, step: Step, host: Host) -> Packed:
    """`step` is any of the state's entry. Each pack is made once, and then found in the store."""
    chain = [*_ancestry(state)][::-1]
    origin = read_cached(chain[0].item.folder / ORIGIN_FILE)
    image = Image(**origin["image"]) if origin else host.image(step).future.result()
    if isinstance(step.image, Recipe) and not image.base:
        raise SamebuildError(f"the build cannot travel: the last stage of {step.image.dockerfile} has no base image")
    layers = [_layer_of(each) for each in chain]
    if image.base and layers[0].id != recipe_id(image):
        layers.insert(0, _recipe_layer(image, step))

    below, packs, files, held, holds_secret = image.base_id or image.id, [], {}, [], state.holds_secret
    for layer in layers:
        name = f"{PACK_PREFIX}{key_of([layer.id, layer.image])[:32]}"
        with host.lock(name):
            held.append(item := items.put(name))
            pack, found_secret = _known(item) or _write(item, layer, below, step, host)
        packs.append(pack)
        files[pack.sha256] = Blobs(item.folder).path(pack.sha256)
        holds_secret |= found_secret
        below = layer.image
    host.evict_soon()
    return Packed(Shipment(image=image, machine=os.uname().machine, packs=tuple(packs)), files, holds_secret, held)


def _ancestry(state: State) -> Iterator[State]:
    """By what each was really built on, which for a reused one is not always the last step's result."""
    yield state
    if (label := state.item.label) and label.needs:
        if not (parent := states.open_state(label.needs)):
            raise SamebuildError("a part of the build is no longer in the cache; run it again")
        yield from _ancestry(parent)


def _layer_of(state: State) -> _Layer:
    origin, label = read_cached(state.item.folder / ORIGIN_FILE), state.item.label
    assert label
    facts = {name: getattr(state, name) for name in State.__dataclass_fields__}
    for name in ("engine", "image", "outputs", "item"):
        del facts[name]
    own = replace(label, needs=state.item.name, series=f"{label.series}-pack", image=None)
    return _Layer(origin["id"] if origin else state.item.name, state.image, facts, own)


def _recipe_layer(image: Image, step: Step) -> _Layer:
    """A state that no step made. Its build arguments may hold credentials, which no saver has looked for."""
    finder = SecretFinder(step.secrets, urls=step.urls)
    finder.update(os.fsencode("\0".join(image.env.values())))
    facts = {"name": "", "key": "", "parts": {}, "files": {}, "opened": [], "written": [], "host": "", "made_at": 0}
    label = Label(size_bytes=0, series=key_of([str(step.matrix_file), step.entry, "recipe"])[:24])
    return _Layer(recipe_id(image), image.id, facts, label, finder)


def _known(item: Item) -> tuple[Pack, bool] | None:
    if item.label and (kept := read_cached(item.folder / _PACK_FILE)):
        pack = Pack(**kept["pack"])
        if Blobs(item.folder).holds(pack.sha256):
            return pack, kept["found_secret"]
    return None


def _write(item: Item, layer: _Layer, below: str, step: Step, host: Host) -> tuple[Pack, bool]:
    """As root, who can read all that any user made."""
    import zstandard

    host.observer.doing(step.entry, "packing the build")
    blobs = Blobs(item.folder)
    blobs.sweep()
    with ExitStack() as stack:
        stack.callback(host.dispose, parent := start_idle(below, step, host, user=ROOT))
        before = stack.enter_context(additions.inventory(parent))
        stack.callback(host.dispose, container := start_idle(layer.image, step, host, user=ROOT))
        found = additions.additions(container, before)
        arrival = stack.enter_context(blobs.arrival())
        compressor = zstandard.ZstdCompressor(level=_LEVEL, threads=_THREADS)
        with compressor.stream_writer(cast(IO[bytes], arrival), closefd=False) as writer:

            def write(chunk: bytes) -> None:
                writer.write(chunk)
                if layer.finder:
                    layer.finder.update(chunk)

            write(json.dumps({"facts": layer.facts, "removed": found.removed}).encode() + b"\n")
            additions.send_tar(container, found.added, write)
        sha256 = arrival.keep()
    pack = Pack(id=layer.id, sha256=sha256, size_bytes=blobs.path(sha256).stat().st_size)
    found_secret = bool(layer.finder and layer.finder.found)
    write_cached(item.folder / _PACK_FILE, {"pack": pack, "found_secret": found_secret})
    only_for = host.run if found_secret else layer.label.only_for
    item.seal(replace(layer.label, size_bytes=items.disk_bytes(item.folder), only_for=only_for))
    return pack, found_secret
