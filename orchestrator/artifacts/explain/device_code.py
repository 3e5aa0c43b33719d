"""Compare device code arch by arch: kernel by kernel first and, where those are the same, byte by byte."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from orchestrator.artifacts.explain.binaries import explain_elf
from orchestrator.artifacts.explain.findings import PairFindings, counted, quoted
from orchestrator.artifacts.explain.kernel_changes import ArchDifference, settle
from orchestrator.artifacts.explain.ptx import LINE_INFO_DETAIL, explain_ptx
from orchestrator.artifacts.explain.sides import Terms
from orchestrator.artifacts.explain.stamps import FIX_DEBUG, FIX_DEVICE_PATH, FIX_IDENT
from orchestrator.artifacts.formats import elf
from orchestrator.artifacts.formats.device import DeviceImage, Fatbin, is_ptx
from orchestrator.artifacts.formats.reading import Data, FormatError, same_data
from orchestrator.artifacts.formats.versions import version_order
from orchestrator.artifacts.kernels.programs import has_kernels
from orchestrator.artifacts.kernels.ptx import HARMLESS_OPTIONS
from orchestrator.artifacts.verdicts import STAMP_CAUSES, Aspect, Change, KernelChange

_FIX_COMPRESSION = "Use the same --compress-mode or --offload-compress setting."
_NOUNS = {"kernel": "kernel", "function": "device function", "variable": "device variable"}

_Sides = tuple[list[DeviceImage], list[DeviceImage]]


def explain_containers(old: list[Fatbin], new: list[Fatbin], terms: Terms) -> PairFindings:
    before, after = ([image for each in side for image in each.images] for side in (old, new))
    findings = explain_images(before, after, terms)
    frames = [[(item.rest, [image.arch for image in item.images]) for item in side] for side in (old, new)]
    if frames[0] != frames[1] and not findings.is_different:
        findings.add("unexplained", "device code", "the images are grouped, ordered or padded differently")
    return findings


def explain_images(old: list[DeviceImage], new: list[DeviceImage], terms: Terms) -> PairFindings:
    by_arch: defaultdict[str, _Sides] = defaultdict(lambda: ([], []))
    for side, images in enumerate((old, new)):
        for image in images:
            by_arch[image.arch][side].append(image)
    findings, differences = PairFindings(), {}
    account = cache(lambda arch: _explain_bytes(arch, *by_arch[arch], terms))
    for arch, sides in sorted(by_arch.items()):
        with findings.reading(arch):
            # Images that kept their sizes mostly differ by stamps alone, and then their kernels need no reading.
            sizes = [[image.unpacked_size or image.stored_size for image in side] for side in sides]
            if sizes[0] == sizes[1] and not account(arch).is_different:
                findings.absorb(account(arch))
                findings.answer(arch, True)
            else:
                differences[arch] = _difference(arch, sides)
    settle(differences, lambda arch: _in_full(arch, by_arch.get(arch, ([], []))))
    for arch, difference in differences.items():
        with findings.reading(arch):
            findings.absorb(_explain_arch(difference, by_arch[arch], account))
    inventories = [side for each in differences.values() for side in (each.old, each.new)]
    findings.has_kernels = any(kind == "kernel" for each in inventories for kind, _ in each.named) or has_kernels(new)
    before, after = (
        max((version for each in side for version in each.ptx_versions), key=version_order, default=None)
        for side in (inventories[::2], inventories[1::2])
    )
    if before and after:
        findings.add_versions("device code", {"PTX": before}, {"PTX": after})
    return findings


def _difference(arch: str, sides: _Sides) -> ArchDifference:
    """A device link's inputs hold its result's kernels again, so they are read only if that is unchanged."""
    if arch.startswith("sm_") and any(image.is_link_input for side in sides for image in side):
        linked = ArchDifference(arch, *_unshared(*([it for it in side if not it.is_link_input] for side in sides)))
        if any(kind == "kernel" for kind, _ in linked.changes) or linked.suspects:
            return linked
        inputs = ArchDifference(arch, *_unshared(*([it for it in side if it.is_link_input] for side in sides)))
        linked.changes |= {
            key: changes for key, changes in inputs.changes.items() if key[0] == "kernel" and not linked.has_same(key)
        }
        return linked
    return ArchDifference(arch, *_unshared(*sides))


def _in_full(arch: str, sides: _Sides) -> ArchDifference:
    """Images that are damaged have no kernels to vouch for."""
    try:
        return ArchDifference(arch, *sides, [])
    except FormatError:
        return ArchDifference(arch, [], [], [])


def _unshared(
    old: list[DeviceImage], new: list[DeviceImage]
) -> tuple[list[DeviceImage], list[DeviceImage], list[DeviceImage]]:
    """The images that only the old side has, only the new, and both."""
    waiting: defaultdict[object, list[DeviceImage]] = defaultdict(list)
    for image in reversed(old):
        waiting[image.stored_size, image.options].append(image)
    only_new, shared = [], []
    for image in new:
        # Each is set beside one other only, so that many images of one size cost no more than a few.
        alike = waiting[image.stored_size, image.options]
        if alike and same_data((twin := alike.pop()).stored(), image.stored()):
            shared.append(twin)
        else:
            only_new.append(image)
    taken = set(map(id, shared))
    return [image for image in old if id(image) not in taken], only_new, shared


def _explain_arch(difference: ArchDifference, sides: _Sides, account: Callable[[str], PairFindings]) -> PairFindings:
    arch, (old, new) = difference.arch, sides
    changes = [change for found in difference.changes.values() for change in found]
    is_whole = difference.old.is_whole and difference.new.is_whole
    findings = PairFindings()
    if not old or not new:
        kernels = counted(sum(change.kind == "kernel" for change in changes), "kernel")
        detail = f"only the {'old' if old else 'new'} side has this arch, with {kernels}"
        findings.add("device-code" if changes or not is_whole else "device-layout", arch, detail)
        findings.kernels, findings.has_unread_kernels = changes, not is_whole
        findings.answer(arch, not findings.has("device-code"))
        return findings
    # A constant that differs may be a stamp, such as __DATE__.
    if all(change.what == [Aspect.CONSTANTS] for change in changes):
        findings = account(arch)
        if not findings.is_different:
            findings.answer(arch, True)
            return findings
    reason = next((cause for cause in findings.causes if cause.cause not in STAMP_CAUSES), None)
    findings.causes = [cause for cause in findings.causes if cause.cause in STAMP_CAUSES]
    findings.drop("debug-info")
    if difference.old.has_line_info != difference.new.has_line_info:
        side = "new" if difference.new.has_line_info else "old"
        findings.add("debug-info", arch, LINE_INFO_DETAIL.format(side), FIX_DEBUG)
    if changes:
        _name_changes(findings, arch, changes)
    elif reason and not is_whole:
        findings.causes.append(replace(reason, cause="unexplained"))
    else:
        findings.add("device-layout", arch, "the same kernels, but other names, order or notes around them")
    findings.kernels, findings.has_unread_kernels = changes, not is_whole
    findings.answer(arch, False if changes else True if is_whole else None)
    return findings


def _name_changes(findings: PairFindings, arch: str, changes: list[KernelChange]) -> None:
    for kind, noun in _NOUNS.items():
        named = [
            Change(
                name=each.name,
                old_size_bytes=each.old.size_bytes if each.old else None,
                new_size_bytes=each.new.size_bytes if each.new else None,
            )
            for each in changes
            if each.kind == kind
        ]
        if named:
            findings.add_changes("device-code", arch, noun, named)


def _explain_bytes(arch: str, old: list[DeviceImage], new: list[DeviceImage], terms: Terms) -> PairFindings:
    """Stops at the first difference that is more than a stamp."""
    findings = PairFindings()
    if len(old) != len(new):
        findings.add("unexplained", arch, f"{len(old)} -> {len(new)} translation units")
        return findings
    for before, after in zip(old, new, strict=True):
        found = _explain_image(before, after, terms)
        findings.absorb(found, arch)
        if found.is_different:
            break
    return findings


def _explain_image(old: DeviceImage, new: DeviceImage, terms: Terms) -> PairFindings:
    findings = PairFindings()
    is_repacked = old.packing != new.packing
    if is_repacked or old.unpacked_size != new.unpacked_size or not same_data(old.stored(), new.stored()):
        before, after = old.read(), new.read()
        if same_data(before, after) or (is_repacked and before[:].rstrip(b"\0") == after[:].rstrip(b"\0")):
            is_repacked = True
        else:
            findings = _explain_code(before, after, terms)
    if is_repacked:
        findings.add("archive-metadata", "file", "the image is compressed differently", _FIX_COMPRESSION)
    if bool(old.source_name) != bool(new.source_name):
        findings.add("debug-info", "file", "only one side names its source, as -lineinfo does", FIX_DEBUG)
    elif old.source_name != new.source_name:
        findings.add(
            "build-path", "file", f"the source's name, {quoted(old.source_name, new.source_name)}", FIX_DEVICE_PATH
        )
    if old.options != new.options:
        kept = [[word for word in side.options.split() if word not in HARMLESS_OPTIONS] for side in (old, new)]
        detail = f"the options for ptxas, {quoted(old.options, new.options)}"
        findings.add("compiler-ident" if kept[0] == kept[1] else "unexplained", "file", detail, FIX_IDENT)
    if old.rest != new.rest and not findings.is_different:
        findings.add("unexplained", "file", "the image's header has other options, flags or padding")
    return findings


def _explain_code(old: Data, new: Data, terms: Terms) -> PairFindings:
    findings = PairFindings()
    if old[:4] == new[:4] == elf.MAGIC:
        findings.causes = explain_elf(old, new, terms, None).causes
    elif is_ptx(old) and is_ptx(new):
        findings = explain_ptx(old[:], new[:], terms.origins)
    if not findings.causes:
        findings.add("unexplained", "file", "the images differ, and hold IR or bytes that are not read")
    return findings
