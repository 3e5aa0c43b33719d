"""Compare device code, arch by arch and kernel by kernel."""

import hashlib
import re
from collections import Counter, defaultdict
from dataclasses import replace

from orchestrator.artifacts.explain.binaries import Budgets, explain_elf
from orchestrator.artifacts.explain.findings import Findings, RawChange, counted, quoted
from orchestrator.artifacts.explain.ptx import explain_ptx, function_text
from orchestrator.artifacts.explain.stamps import FIX_DEVICE_PATH, FIX_IDENT, mask_name
from orchestrator.artifacts.formats import elf
from orchestrator.artifacts.formats.device import DeviceImage, Fatbin
from orchestrator.artifacts.formats.kernels import DeviceSymbol, device_symbols, is_ptx
from orchestrator.artifacts.formats.reading import Data, FormatError, LimitError, same_data
from orchestrator.artifacts.verdicts import STAMP_CAUSES

_FIX_COMPRESSION = "Use the same --compress-mode or --offload-compress setting."
_HARMLESS_OPTIONS = re.compile(rb"(?<!\S)(?:-v|--verbose|--generate-line-info)(?!\S)")
_NOUNS = {"kernel": "kernel", "function": "device function", "data": "device variable"}


class _Inventory:
    """The hashes of each symbol of an arch. One name can have several, from several translation units."""

    def __init__(self) -> None:
        self.hashes: defaultdict[bytes, Counter[bytes]] = defaultdict(Counter)
        self.symbols: dict[tuple[bytes, bytes], DeviceSymbol] = {}

    def add(self, image: Data) -> None:
        is_text = is_ptx(image)
        for symbol in device_symbols(image) or ():
            body = image[symbol.start : symbol.end]
            body = function_text(body) if is_text else b"%d %b" % (symbol.size_bytes, body)
            key, digest = mask_name(symbol.name), hashlib.sha256(body).digest()
            self.hashes[key][digest] += 1
            self.symbols[key, digest] = symbol

    def beyond(self, other: "_Inventory", key: bytes) -> DeviceSymbol | None:
        """A version of the symbol that the other lacks."""
        extra = self.hashes[key] - other.hashes[key]
        return self.symbols[key, next(iter(extra))] if extra else None


def explain_containers(old: list[Fatbin], new: list[Fatbin], budgets: Budgets) -> Findings:
    findings = Findings()
    by_arch: defaultdict[str, tuple[list[DeviceImage], list[DeviceImage]]] = defaultdict(lambda: ([], []))
    for side, containers in enumerate((old, new)):
        for image in (image for container in containers for image in container.images):
            by_arch[image.arch][side].append(image)
    for arch, (before, after) in sorted(by_arch.items()):
        try:
            found = _explain_arch(arch, before, after, budgets)
        except LimitError:
            raise
        except FormatError as error:
            found = Findings()
            found.add("unexplained", arch, f"one side {error}")
        findings.absorb(found)
        findings.answer(arch, False if found.has("device-code") else None if found.is_different else True)
    frames = [[(item.rest, [image.arch for image in item.images]) for item in side] for side in (old, new)]
    if frames[0] != frames[1] and not findings.is_different:
        findings.add("unexplained", "device code", "the images are grouped, ordered or padded differently")
    return findings


def _explain_arch(arch: str, old: list[DeviceImage], new: list[DeviceImage], budgets: Budgets) -> Findings:
    findings = Findings()
    if not old or not new:
        count = sum(symbol.kind == "kernel" for image in old + new for symbol in device_symbols(image.read()) or ())
        findings.add(
            "device-code",
            arch,
            f"only the {'old' if old else 'new'} side has this arch, with {counted(count, 'kernel')}",
        )
        return findings
    inventories = _Inventory(), _Inventory()
    if len(old) != len(new):
        findings.add("device-code", arch, f"{len(old)} -> {len(new)} translation units")
        for inventory, images in zip(inventories, (old, new), strict=True):
            for image in images:
                inventory.add(image.read())
    else:
        for before, after in zip(old, new, strict=True):
            findings.absorb(_explain_image(before, after, budgets, inventories), arch)
    if not findings.is_different:
        return findings
    named = _changed_symbols(arch, *inventories)
    real = [cause for cause in findings.causes if cause.cause not in STAMP_CAUSES]
    if not named.causes:
        # The first reason stands for the others: another toolkit changes the attributes of every kernel.
        first = next((cause for cause in real if cause.cause == "device-code"), real[0])
        if any(None in (change.old_size_bytes, change.new_size_bytes) for change in first.changes):
            named.add("unexplained", arch, "the same functions are in other translation units, or in another order")
        elif inventories[1].symbols and not first.changes:
            named.causes.append(replace(first, detail=f"{first.detail}; no kernel's instructions changed"))
        else:
            named.causes.append(first)
    named.causes += [cause for cause in findings.causes if cause.cause in STAMP_CAUSES - {"debug-info"}]
    return named


def _explain_image(
    old: DeviceImage, new: DeviceImage, budgets: Budgets, inventories: tuple[_Inventory, _Inventory]
) -> Findings:
    """Adds both images to the inventories if more than stamps tell them apart."""
    findings = Findings()
    is_repacked = old.packing != new.packing
    if is_repacked or old.unpacked_size != new.unpacked_size or not same_data(old.stored(), new.stored()):
        before, after = old.read(), new.read()
        if same_data(before, after) or (is_repacked and before[:].rstrip(b"\0") == after[:].rstrip(b"\0")):
            is_repacked = True
        else:
            findings = _explain_code(before, after, budgets)
        if findings.is_different:
            inventories[0].add(before)
            inventories[1].add(after)
    if is_repacked:
        findings.add("archive-metadata", "file", "the image is compressed differently", _FIX_COMPRESSION)
    if old.source_name != new.source_name:
        findings.add(
            "build-path", "file", f"the source's name, {quoted(old.source_name, new.source_name)}", FIX_DEVICE_PATH
        )
    if old.options != new.options:
        is_harmless = _HARMLESS_OPTIONS.sub(b"", old.options).split() == _HARMLESS_OPTIONS.sub(b"", new.options).split()
        detail = f"the options for ptxas, {quoted(old.options, new.options)}"
        findings.add("compiler-ident" if is_harmless else "device-code", "file", detail, FIX_IDENT)
    if old.rest != new.rest and not findings.is_different:
        findings.add("unexplained", "file", "the image's header has other options, flags or padding")
    return findings


def _explain_code(old: Data, new: Data, budgets: Budgets) -> Findings:
    findings = Findings()
    if old[:4] == new[:4] == elf.MAGIC:
        for cause in explain_elf(old, new, budgets, None).causes:
            is_code = cause.cause not in (*STAMP_CAUSES, "unexplained")
            findings.causes.append(replace(cause, cause="device-code") if is_code else cause)
    elif is_ptx(old) and is_ptx(new):
        findings = explain_ptx(old[:], new[:])
    if not findings.causes:
        findings.add("unexplained", "file", "the images differ, and hold IR or bytes that are not read")
    return findings


def _changed_symbols(arch: str, old: _Inventory, new: _Inventory) -> Findings:
    changes: dict[str, list[RawChange]] = {kind: [] for kind in _NOUNS}
    for key in sorted({*old.hashes, *new.hashes}):
        before, after = old.beyond(new, key), new.beyond(old, key)
        if symbol := after or before:
            sizes = (side.size_bytes if side else None for side in (before, after))
            changes[symbol.kind].append(RawChange(symbol.name, *sizes))
    findings = Findings()
    for kind, noun in _NOUNS.items():
        if changes[kind]:
            findings.add_changes("device-code", arch, noun, changes[kind])
    return findings
