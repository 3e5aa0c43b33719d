"""Choose how to explain a pair of files by what they hold."""

import re
from functools import partial
from pathlib import Path

from orchestrator.artifacts.explain.archives import explain_archives
from orchestrator.artifacts.explain.binaries import Budgets, explain_elf
from orchestrator.artifacts.explain.device_code import explain_containers
from orchestrator.artifacts.explain.findings import Findings, quoted
from orchestrator.artifacts.explain.stamps import stamps_between
from orchestrator.artifacts.formats import device, elf
from orchestrator.artifacts.formats.archives import archive_format, open_archive
from orchestrator.artifacts.formats.kernels import is_ptx
from orchestrator.artifacts.formats.reading import (
    Budget,
    Data,
    FormatError,
    LimitError,
    check_depth,
    common_length,
    map_file,
    outside,
    same_data,
)
from orchestrator.artifacts.verdicts import ArtifactComparison

_LINE_BYTES = 1024
_PYC_WITH_MTIME = re.compile(rb".[\x0d\x0e]\r\n\0{4}.{9}", re.DOTALL)
_FIX_PYC = "Set SOURCE_DATE_EPOCH, so that Python stores the source's hash instead."


def explain_files(old: Path, new: Path, *, path: str) -> ArtifactComparison:
    """The verdict and causes for two files whose bytes differ."""
    before, after = map_file(old), map_file(new)
    try:
        findings = _explain(before, after, budgets=(Budget(len(before)), Budget(len(after))), depth=0)
    except LimitError as error:
        findings = Findings()
        findings.add_unreadable("file", f"the bytes differ, and one side {error}")
    return findings.comparison(path)


def _explain(old: Data | None, new: Data | None, *, budgets: Budgets, depth: int) -> Findings:
    if old is None or new is None:
        side, cause, budget = ("new", "added", budgets[1]) if old is None else ("old", "removed", budgets[0])
        findings = _survey(old or new or b"", budget, depth, same=False)
        findings.add(cause, "file", f"only the {side} side has it")
        return findings
    if same_data(old, new):
        return _survey(old, budgets[0], depth, same=True)
    try:
        findings = _explain_by_format(old, new, budgets, depth)
    except LimitError:
        raise
    except FormatError as error:
        findings = Findings()
        findings.add_unreadable("file", f"differs at offset {_first_difference(old, new):#x}, and one side {error}")
    if not findings.causes:
        findings.add(
            "unexplained", "file", f"differs at offset {_first_difference(old, new):#x}, in a header or padding"
        )
    return findings


def _explain_by_format(old: Data, new: Data, budgets: Budgets, depth: int) -> Findings:
    old_format, new_format = archive_format(old), archive_format(new)
    if old_format and new_format:
        check_depth(depth)
        before, after = open_archive(old, old_format, budgets[0]), open_archive(new, new_format, budgets[1])
        if old_format == new_format or (before.is_stream and after.is_stream):
            return explain_archives(before, after, partial(_explain, budgets=budgets, depth=depth + 1))
    if old[:4] == new[:4] == elf.MAGIC:
        binaries = elf.Elf(old), elf.Elf(new)
        if not all(map(device.is_image, binaries)):
            return explain_elf(old, new, budgets, explain_containers)
        lone = (
            [device.Fatbin(start=0, end=0, images=device.images_of(binary.data, budgets[0]))] for binary in binaries
        )
        return explain_containers(next(lone), next(lone), budgets)
    if device.is_container(old) and device.is_container(new):
        return _explain_fatbin_files(old, new, budgets)
    return _explain_plain(old, new)


def _explain_fatbin_files(old: Data, new: Data, budgets: Budgets) -> Findings:
    before = device.find_containers(old, 0, len(old), budgets[0], strict=True)
    after = device.find_containers(new, 0, len(new), budgets[1], strict=True)
    findings = explain_containers(before, after, budgets)
    if _strays(old, before) != _strays(new, after):
        findings.add("unexplained", "outside any image", "the bytes between or after the images differ")
    return findings


def _strays(data: Data, containers: list[device.Fatbin]) -> list[bytes]:
    gaps = outside(data, [(container.start, container.end) for container in containers], 0, len(data))
    return [stray for _, gap in gaps if (stray := gap.strip(b"\0"))]


def _explain_plain(old: Data, new: Data) -> Findings:
    findings = Findings(unread=_may_hold_code(old) or _may_hold_code(new))
    offset = _first_difference(old, new)
    if _PYC_WITH_MTIME.match(old) and offset >= 8 and old[12:] == new[12:]:
        findings.unread = False
        findings.add("timestamp", "file", "the source's mtime in a .pyc header", _FIX_PYC)
        return findings
    start = max(old.rfind(b"\n", max(offset - _LINE_BYTES, 0), offset) + 1, offset - _LINE_BYTES, 0)
    before, after = (data[start : offset + _LINE_BYTES].partition(b"\n")[0] for data in (old, new))
    sizes = f"{len(old)} -> {len(new)} bytes" if len(old) != len(new) else f"{len(new)} bytes"
    if b"\0" in old[:_LINE_BYTES] + new[:_LINE_BYTES] + before + after:
        findings.add("content", "file", f"{sizes}, differing from offset {offset:#x}")
        return findings
    # A program may read a text file, so even a date in one is content. It still gets the stamp's fix.
    fix = next((stamp.fix for stamp in stamps_between(before, after) or ()), None)
    line = 1 + sum(old[at : min(at + (1 << 20), offset)].count(b"\n") for at in range(0, offset, 1 << 20))
    findings.add("content", "file", f"{sizes}, differing from line {line}: {quoted(before, after)}", fix)
    return findings


def _may_hold_code(data: Data) -> bool:
    """A binary format that is not read may, and so does PTX in a file of its own. Other text does not."""
    return b"\0" in data[:_LINE_BYTES] or is_ptx(data)


def _survey(data: Data, budget: Budget, depth: int, *, same: bool) -> Findings:
    """The answers about code for a member that is the same on both sides, or that only one has."""
    findings = Findings()
    try:
        containers = []
        if format_name := archive_format(data):
            check_depth(depth)
            for member in open_archive(data, format_name, budget).members:
                findings.absorb(_survey(member.read(), budget, depth + 1, same=same))
        elif device.is_container(data):
            containers = device.find_containers(data, 0, len(data), budget, strict=True)
        elif data[:4] == elf.MAGIC:
            binary = elf.Elf(data)
            if device.is_image(binary):
                findings.answer(device.images_of(data, budget)[0].arch, same)
            else:
                findings.host.append(same)
                containers = device.all_containers(binary, budget)
        for image in (image for container in containers for image in container.images):
            findings.answer(image.arch, same)
    except LimitError:
        raise
    except FormatError:
        findings.unread = not same
    return findings


def _first_difference(old: Data, new: Data) -> int:
    return common_length(old, 0, new, 0, min(len(old), len(new)))
