"""States: what building steps left, as items of the store."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from orchestrator.folders import key_of, link_or_copy, read_cached, write_cached
from orchestrator.plan.keys import Parts
from orchestrator.results.record import EntryResult
from orchestrator.results.runs import from_json, to_json
from orchestrator.store import items
from orchestrator.store.blobs import sha256_of
from orchestrator.store.items import Item, Label

_FACTS = "facts"
_OUTPUTS = "outputs"
PREFIX = "state-"


@dataclass(frozen=True, kw_only=True)
class State:
    name: str
    """Means the same on any host. After `setup` it is the digest of what was added, since no key tells what a network
    gave; after another step it is the step's key."""
    key: str
    parts: Parts
    files: dict[str, str]
    """The source files that it was given."""
    opened: list[str] | None
    """Those of them that its step opened or changed; None without a complete record."""
    written: list[str] | None
    """Those that it, or a step before it, changed or removed. They are its own now, and are never replaced."""
    engine: str
    image: str
    host: str
    made_at: float
    prelude: str = ""
    """What sets up the compilers in the steps that follow."""
    holds_secret: bool = False
    lasting: bool = True
    """Whether a later run may reuse it."""
    record: str = ""
    """The step's phases, artifacts and toolchain, as the JSON of an entry's result."""
    outputs: dict[str, str] = field(default_factory=dict)
    """The sha256 of each of its logs and artifacts, by its path in the entry's folder."""
    item: Item = field(compare=False, repr=False)

    @cached_property
    def result(self) -> EntryResult:
        return from_json(self.record)

    def outputs_are_whole(self) -> bool:
        """They are hard links, which root can change through a run's folder."""
        return all(sha256_of(self.item.folder / _OUTPUTS / path) == sha256 for path, sha256 in self.outputs.items())

    def copy_outputs(self, entry_folder: Path) -> None:
        for path in self.outputs:
            link_or_copy(self.item.folder / _OUTPUTS / path, entry_folder / path)


def _prefix(parts: Parts) -> str:
    return f"{PREFIX}{key_of(parts)[:24]}-"


def new_item(parts: Parts) -> Item:
    return items.put(_prefix(parts) + uuid.uuid4().hex[:12])


def keep(state: State, result: EntryResult, entry_folder: Path, label: Label) -> State:
    """Finish a state's item, with the logs and artifacts of `result`. `label` has the size of what lies elsewhere."""
    folder = state.item.folder
    known = {artifact.file: artifact.sha256 for artifact in result.artifacts}
    outputs = {}
    for file in (*known, *(phase.log for phase in result.phases if phase.log)):
        path = file.removeprefix(f"{result.folder}/")
        link_or_copy(entry_folder / path, folder / _OUTPUTS / path)
        outputs[path] = known.get(file) or sha256_of(entry_folder / path) or ""
    state = replace(state, record=to_json(result), outputs=outputs)
    seal(state, label)
    return state


def seal(state: State, label: Label) -> None:
    folder = state.item.folder
    write_cached(folder / _FACTS, {name: value for name, value in vars(state).items() if name != "item"})
    state.item.seal(replace(label, size_bytes=label.size_bytes + items.disk_bytes(folder)))


def open_state(item_name: str) -> State | None:
    """None if it is gone, unfinished or damaged."""
    if (item := items.hold(item_name)) and item.label and (facts := read_cached(item.folder / _FACTS)):
        try:
            return State(**facts, item=item)
        except TypeError:  # another release wrote it
            return None
    return None


def with_parts(parts: Parts) -> Iterator[State]:
    """The states whose keys differ from one with these parts at most in the source, the last used first."""
    return (state for name, _ in items.by_last_use(_prefix(parts)) if (state := open_state(name)))


def last_of(series: str) -> State | None:
    for name, _ in items.by_last_use(PREFIX):
        if (label := items.read_label(name)) and label.series == series:
            return open_state(name)
    return None
