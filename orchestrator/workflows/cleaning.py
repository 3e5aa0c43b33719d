"""`samebuild clean`: pruning by age and size. What a run is using stays, and so does all that is not ours."""

import math
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from orchestrator.engines.seam import Engine, Resource, ResourceKind
from orchestrator.errors import EngineError, UnavailableError
from orchestrator.execute import states
from orchestrator.execute.host import open_engine
from orchestrator.folders import cache_folder, held_alone
from orchestrator.owners import is_gone
from orchestrator.scratch import delete_tree, scratch_root
from orchestrator.store import eviction, items
from orchestrator.travel.packs import MOVED_PREFIX, PACK_PREFIX
from orchestrator.workflows.cleaning_rules import Cleaning, Kind, Retention
from orchestrator.workflows.cleaning_runs import clean_reports

PARTS = ("runs", "caches", "images")


class _Candidate(NamedTuple):
    name: str
    size_bytes: int
    used_at: float
    remove: Callable[[], bool]


def clean(reports: Path, limits: Retention, *, parts: Collection[str] = PARTS, dry_run: bool = False) -> Cleaning:
    """Prune the runs in `reports`, this user's cache folder, and what the engines hold for that folder."""
    cleaning = Cleaning(limits, dry_run)
    if "runs" in parts:
        clean_reports(reports, cleaning)
    if "caches" in parts or "images" in parts:
        cache_folder().mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            idle = stack.enter_context(held_alone(cache_folder()))
            engines, resources = _engines(stack, cleaning)
            if "caches" in parts:
                _leftovers(resources, cleaning)
                _store(engines, cleaning)
            if not idle:
                cleaning.leave("probes, ccache and images", "a run is using this cache folder")
                return cleaning
            if "caches" in parts:
                _notes(cleaning)
                _prune(Kind.CCACHE, _of_kind(resources, ResourceKind.CCACHE), cleaning)
            if "images" in parts:
                _prune(Kind.IMAGE, _of_kind(resources, ResourceKind.BUILT), cleaning)
    return cleaning


def _engines(stack: ExitStack, cleaning: Cleaning) -> tuple[list[Engine], list[Resource]]:
    engines, resources = [], []
    for embedded in (True, False):
        try:
            engine = stack.enter_context(closing(open_engine(embedded=embedded)))
            resources += engine.resources()
            engines.append(engine)
        except UnavailableError as error:
            cleaning.leave("the host's saved states" if embedded else "images", str(error).partition(". ")[0])
        except EngineError as error:
            cleaning.leave("images", str(error))
    return engines, resources


def _of_kind(resources: Iterable[Resource], kind: ResourceKind) -> list[_Candidate]:
    return [
        _Candidate(each.name, each.size_bytes, each.used_at, each.remove) for each in resources if each.kind is kind
    ]


def _prune(kind: Kind, candidates: Iterable[_Candidate], cleaning: Cleaning) -> None:
    """The most recently used stay, as far as they fit."""
    limits, total_bytes = cleaning.limits, 0
    for name, size_bytes, used_at, remove in sorted(candidates, key=lambda each: each.used_at, reverse=True):
        why = limits.why_remove(used_at, full=limits.too_large(total_bytes + size_bytes))
        if not (why and cleaning.remove(kind, name, size_bytes, why, remove)):
            total_bytes += size_bytes


def _leftovers(resources: list[Resource], cleaning: Cleaning) -> None:
    def delete(folder: Path) -> bool:
        delete_tree(folder)
        return not folder.exists()

    why = "its process was killed"
    for container in _of_kind(resources, ResourceKind.CONTAINER):
        cleaning.remove(Kind.LEFTOVER, container.name, 0, why, container.remove)
    for image in _of_kind(resources, ResourceKind.SAVED):
        cleaning.remove(Kind.LEFTOVER, image.name, 0, "no saved state needs it", image.remove)
    for folder in scratch_root().glob("*.*/"):
        if is_gone(folder.stem):
            cleaning.remove(Kind.LEFTOVER, str(folder), items.disk_bytes(folder), why, partial(delete, folder))


def _store(engines: list[Engine], cleaning: Cleaning) -> None:
    daemon = next((engine for engine in engines if engine.name != "embedded"), None)
    evictor, limits = eviction.Evictor(daemon.discard if daemon else lambda _: False), cleaning.limits
    max_bytes = math.inf if limits.max_bytes is None else limits.max_bytes
    stock = eviction.take_stock()
    for item, why in eviction.unwanted(stock, max_bytes=max_bytes, not_before=time.time() - limits.max_age_seconds):
        if not (label := item.label):
            size_bytes = items.disk_bytes(items.store_folder() / item.name)
            cleaning.remove(Kind.LEFTOVER, item.name, size_bytes, why, partial(evictor.evict, item))
        elif daemon or not label.image:
            kind = Kind.STATE if item.name.startswith((states.PREFIX, MOVED_PREFIX, PACK_PREFIX)) else Kind.SOURCES
            cleaning.remove(kind, item.name, label.size_bytes, why, partial(evictor.evict, item))


def _notes(cleaning: Cleaning) -> None:
    files = [file for name in ("probes", "durations") for file in cache_folder().glob(f"{name}/*")]
    old = [file for file in files if cleaning.limits.too_old(file.lstat().st_mtime)]
    cleaning.remove_files(Kind.PROBES, old, "past the age limit")
