"""Holding the store to a size and an age. A run and `samebuild clean` both come through here."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import UsageError
from orchestrator.owners import is_gone
from orchestrator.scratch import delete_tree, new_scratch_folder
from orchestrator.store import items
from orchestrator.store.items import Item, Label
from orchestrator.values import parse_size

DEFAULT_SIZE = "30GiB"
KEPT_OF_A_SERIES = 6


def size_cap_bytes() -> int:
    try:
        return parse_size(os.environ.get("SAMEBUILD_CACHE_SIZE") or DEFAULT_SIZE)
    except ValueError as error:
        raise UsageError(f"SAMEBUILD_CACHE_SIZE: {error}") from None


@dataclass(frozen=True)
class Stock:
    """An item as it was when the store was looked through."""

    name: str
    label: Label | None
    used_at: float
    in_use: bool


def take_stock() -> list[Stock]:
    stock = []
    for name, used_at in items.by_last_use():
        if alone := items.hold_alone(name):
            alone.release()
        stock.append(Stock(name, items.read_label(name), used_at, in_use=not alone))
    return stock


def unwanted(
    stock: list[Stock], *, max_bytes: float, not_before: float = 0, ended: str | None = None
) -> list[tuple[Stock, str]]:
    """What is to go and why, each before the item that it needs. `ended` names a run that is over.

    What is in use stays, then the most recently used as far as it fits; and with an item stays all that it needs.
    """
    by_name = {each.name: each for each in stock}
    kept: set[str] = set()
    reasons: dict[str, str] = {}
    versions: Counter[str | None] = Counter()
    total_bytes = 0

    def chain(item: Stock | None) -> Iterator[Stock]:
        while item:
            yield item
            item = by_name.get(item.label.needs or "") if item.label else None

    def why_not(item: Stock, added_bytes: int) -> str | None:
        label, last = item.label, [*chain(item)][-1].label
        if not label or not last or last.needs:
            return "it is not whole"
        if label.only_for and (label.only_for == ended or is_gone(Path(label.only_for).stem)):
            return "its run has ended"
        if item.used_at < not_before:
            return "past the age limit"
        if label.series and versions[label.series] >= KEPT_OF_A_SERIES:
            return "there are newer ones"
        return "past the size limit" if total_bytes + added_bytes > max_bytes else None

    for item in sorted(stock, key=_rank):
        added = [each for each in chain(item) if each.name not in kept]
        added_bytes = sum(each.label.size_bytes for each in added if each.label)
        if not item.in_use and (reason := why_not(item, added_bytes)):
            reasons[item.name] = reason
        else:
            kept.update(each.name for each in added)
            total_bytes += added_bytes
            versions[item.label.series if item.label else None] += 1
    going = (each for each in stock if each.name not in kept)
    return [(each, reasons[each.name]) for each in sorted(going, key=lambda each: -len([*chain(each)]))]


def _rank(item: Stock) -> tuple[bool, bool, float]:
    """What only one run may use must not push out what later runs could."""
    return not item.in_use, bool(item.label and item.label.only_for), -item.used_at


def _delete(item: Item) -> None:
    """By a move first, so that nobody sees half of it."""
    trash = item.folder
    with suppress(OSError):  # a full disk must not stop what would free it
        trash = item.folder.rename(new_scratch_folder())
    delete_tree(trash)


def drop(name: str) -> None:
    """Delete an item that no other needs and no daemon has a part of, unless it is in use."""
    if item := items.hold_alone(name):
        _delete(item)
        item.release()


class Evictor:
    """Deletes items in the order that `unwanted` gives. `discard` deletes a daemon's image, or returns False."""

    def __init__(self, discard: Callable[[str], bool]) -> None:
        self._discard = discard
        self._needed: set[str | None] = set()

    def evict(self, stock: Stock) -> bool:
        """False if it, or something that needs it, has come into use."""
        if stock.name not in self._needed and (item := items.hold_alone(stock.name)):
            try:
                label = item.label
                if label == stock.label and (not label or not label.image or self._discard(label.image)):
                    _delete(item)
                    return True
            finally:
                item.release()
        self._needed.add(stock.label.needs if stock.label else None)
        return False
