"""Read cards and processes from a listing's output. Text that is not plainly a value stays unknown."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice

from orchestrator.devices.device import Device, pci_address
from orchestrator.devices.formats import Record, read_records
from orchestrator.devices.vendor import Listing, Vendor

MAX_DEVICES = 1024
"""Reading stops one past it, which is enough to refuse the listing."""

_NUMBER = r"(\d{1,18}(?:\.\d{1,20})?)"
_UNIT = r"(B|[KMG]i?B)"
_AMOUNT = rf"{_NUMBER} *{_UNIT}?"
_NO_VALUE = re.compile(r"\[[a-z].*\]|n/?a|unknown|", re.IGNORECASE)
_CUSTOM_FACTS = {
    "memory_used": "memory_used_mib",
    "memory_total": "memory_total_mib",
    "utilization": "utilization_percent",
    **{name: name for name in ("index", "uuid", "pci", "model", "driver", "arch")},
}


class _Facts:
    """One record, looked up by fact."""

    def __init__(self, record: Record, columns: Mapping[str, str | None]) -> None:
        self._record, self._columns = record, columns

    def text(self, fact: str) -> str | None:
        column = self._columns.get(fact)
        text = "" if column is None else printable(self._record.get(column, "")).strip()
        return None if _NO_VALUE.fullmatch(text) else text

    def integer(self, fact: str) -> int | None:
        match = re.fullmatch(r"[A-Za-z]*(\d{1,9})", self.text(fact) or "")
        return int(match[1]) if match else None

    def percent(self, fact: str) -> float | None:
        match = re.fullmatch(rf"{_NUMBER} *%?", self.text(fact) or "")
        return float(match[1]) if match else None

    def pci(self) -> str | None:
        """Some tools put more after the address."""
        return pci_address(re.split(r"[^\w:.]", self.text("pci") or "")[0])

    def memory(self) -> tuple[int | None, int | None]:
        """Used and total MiB. A tool that reports a total of 0 has measured nothing."""
        if pair := re.fullmatch(rf"{_AMOUNT} *[/(] *{_AMOUNT}\)?", self.text("memory") or ""):
            used, total = self._mib("memory", pair[1], pair[2] or pair[4]), self._mib("memory", pair[3], pair[4])
            return (used, total) if total else (None, None)
        amounts = self._amount("memory_used"), self._amount("memory_total")
        return (None, None) if amounts[1] == 0 else amounts

    def _amount(self, fact: str) -> int | None:
        match = re.fullmatch(_AMOUNT, self.text(fact) or "")
        return self._mib(fact, match[1], match[2]) if match else None

    def _mib(self, fact: str, number: str, unit: str | None) -> int:
        in_name = re.search(rf"[(\[]{_UNIT}[)\]]", self._columns[fact] or "")
        unit = unit or (in_name[1] if in_name else "MiB")
        return int(float(number) * 1024.0 ** ("BKMG".index(unit[0]) - 2))


def printable(text: str, limit: int = 300) -> str:
    """Outside text, made safe for a terminal."""
    return "".join(character if character.isprintable() else " " for character in text[:limit])


def _facts(listing: Listing, records: Iterable[Record]) -> Iterable[_Facts]:
    known: dict[tuple[str, ...], dict[str, str | None]] = {}
    for record in records:
        names = tuple(record)
        if names not in known:
            known[names] = {fact: _column(patterns, names) for fact, patterns in listing.facts.items()}
        yield _Facts(record, known[names])


def _column(patterns: Iterable[str], names: Iterable[str]) -> str | None:
    return next((name for pattern in patterns for name in names if re.fullmatch(pattern, name, re.IGNORECASE)), None)


def _device(vendor: Vendor, facts: _Facts, index: int) -> Device:
    used, total = facts.memory()
    return Device(
        index=index,
        id="",
        model=facts.text("model"),
        driver=facts.text("driver"),
        arch=_arch(vendor, facts.text("arch"), facts.text("model")),
        uuid=facts.text("uuid"),
        pci=facts.pci(),
        board=facts.integer("board"),
        chip=facts.integer("chip"),
        memory_used_mib=used,
        memory_total_mib=total,
        memory_used_percent=facts.percent("memory_percent"),
        utilization_percent=facts.percent("utilization"),
    )


def _arch(vendor: Vendor, listed: str | None, model: str | None) -> str | None:
    for text in filter(None, (listed, model)):
        for pattern, arch in vendor.archs.items():
            if match := re.search(pattern, text):
                return match.expand(arch).lower()
    return listed


def read_devices(vendor: Vendor, listing: Listing, output: str) -> list[Device]:
    """The cards in a listing's output, still without ids. A record with no index is not a card."""
    driver = re.search(listing.driver, output) if listing.driver else None
    devices = [
        _device(vendor, facts, index)
        for facts in _facts(listing, islice(read_records(listing, output), MAX_DEVICES + 1))
        if (index := facts.integer("index")) is not None
    ]
    version = printable(driver[driver.lastindex or 0]) if driver else None
    return [replace(device, driver=device.driver or version) for device in devices]


def add_processes(devices: list[Device], listing: Listing, output: str) -> list[Device]:
    """The cards, each with the processes whose record names it. A hidden pid still counts as a process."""
    names = [fact for fact in ("uuid", "pci", "board", "chip") if fact in listing.facts]
    pids: dict[tuple[object, ...], dict[str, None]] = {}
    for facts in _facts(listing, read_records(listing, output, one_line_each=True)):
        card = _device_names(facts)
        # One process can name several cards: `['0'] ['1']`.
        indexes = re.findall(r"\d{1,9}", facts.text("index") or "") if "index" in listing.facts else ["0"]
        for index in indexes:
            pids.setdefault((int(index), *(card[name] for name in names)), {})[facts.text("pid") or "?"] = None
    keys = [(each.index if "index" in listing.facts else 0, *(vars(each)[name] for name in names)) for each in devices]
    return [replace(device, pids=(*device.pids, *pids.get(key, ()))) for device, key in zip(devices, keys, strict=True)]


def _device_names(facts: _Facts) -> dict[str, object]:
    return {"uuid": facts.text("uuid"), "pci": facts.pci(), **{name: facts.integer(name) for name in ("board", "chip")}}


def read_custom_devices(vendor: Vendor, output: str) -> list[Device]:
    """The cards in the output of a `list` command. Raises ValueError with what is wrong."""
    try:
        items = json.loads(output)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise ValueError("it is not a list of objects")
    return [_custom_device(vendor, item, number) for number, item in enumerate(items[: MAX_DEVICES + 1], 1)]


def _custom_device(vendor: Vendor, item: dict[str, object], number: int) -> Device:
    record = {key: _scalar(value) for key, value in item.items()}
    facts = _Facts(record, {**_CUSTOM_FACTS, "id": "id"})
    index, name = facts.integer("index"), facts.text("id")
    if index is None or name is None:
        raise ValueError(f"item {number} needs an `index` and an `id`")
    nodes, pids = item.get("nodes") or [], item.get("pids") or []
    if not isinstance(nodes, list) or not all(isinstance(node, str) and node.startswith("/") for node in nodes):
        raise ValueError(f"the `nodes` of item {number} must be a list of absolute paths")
    if not isinstance(pids, list):
        raise ValueError(f"the `pids` of item {number} must be a list")
    device = _device(vendor, facts, index)
    names = tuple(printable(_scalar(pid)) or "?" for pid in pids)
    pci = device.pci or pci_address(name)
    # The user's own list is their word on how the host numbers its cards.
    return replace(device, id=name, uuid=device.uuid or name, pci=pci, nodes=tuple(nodes), pids=names, host_index=index)


def _scalar(value: object) -> str:
    if isinstance(value, float):
        return f"{value:f}"
    return str(value) if isinstance(value, str | int) and not isinstance(value, bool) else ""
