"""Choose how to explain a pair of files by what they hold."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from orchestrator.artifacts.explain.archives import explain_archives
from orchestrator.artifacts.explain.binaries import explain_elf
from orchestrator.artifacts.explain.device_code import explain_containers, explain_images
from orchestrator.artifacts.explain.findings import PairFindings, quoted
from orchestrator.artifacts.explain.linking import report_stack
from orchestrator.artifacts.explain.sides import Terms
from orchestrator.artifacts.explain.stamps import Origins, likely_fix
from orchestrator.artifacts.formats import device, elf
from orchestrator.artifacts.formats.archives import archive_format, open_archive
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
from orchestrator.artifacts.formats.versions import has_executable_stack, needed_versions
from orchestrator.artifacts.kernels.programs import has_kernels
from orchestrator.artifacts.verdicts import ArtifactComparison, Aspect

_LINE_BYTES = 1024
_PTX_VERSION = re.compile(rb"^[ \t]{0,8}\.version [0-9]", re.MULTILINE)
_PYC = re.compile(rb".[\x0d\x0e]\r\n[\0-\3]\0{3}", re.DOTALL)
_PYC_WITH_MTIME = re.compile(rb".[\x0d\x0e]\r\n\0{4}.{9}", re.DOTALL)
_FIX_PYC = "Set SOURCE_DATE_EPOCH, so that Python stores the source's hash instead."


def explain_files(old: Path | None, new: Path | None, *, path: str, origins: Origins = None) -> ArtifactComparison:
    """The verdict and causes for two files whose bytes differ, or for one that the other side lacks."""
    before, after = (map_file(side) if side else None for side in (old, new))
    try:
        findings = _explain(before, after, terms=_terms(before, after, origins), depth=0)
    except LimitError as error:
        findings = PairFindings()
        findings.add_unreadable("file", f"the bytes differ, and one side {error}")
    return findings.comparison(path)


def holds_kernels(file: Path) -> bool:
    """Whether a kernel can be read in the file, or in an archive's members."""
    data = map_file(file)
    try:
        return _survey(data, data, _terms(data, data, None), 0).has_kernels
    except LimitError:
        return False


def _terms(old: Data | None, new: Data | None, origins: Origins) -> Terms:
    return Terms((Budget(len(old or b"")), Budget(len(new or b""))), origins)


def _explain(old: Data | None, new: Data | None, *, terms: Terms, depth: int) -> PairFindings:
    if old is None or new is None:
        findings = _survey(old, new, terms, depth)
        findings.add(
            "removed" if new is None else "added", "file", f"only the {'old' if new is None else 'new'} side has it"
        )
        return findings
    if same_data(old, new):
        return _survey(old, new, terms, depth)
    try:
        findings = _explain_by_format(old, new, terms, depth)
    except LimitError:
        raise
    except FormatError as error:
        findings = PairFindings()
        findings.add_unreadable("file", f"differs at offset {_first_difference(old, new):#x}, and one side {error}")
    if not findings.causes:
        findings.add(
            "unexplained", "file", f"differs at offset {_first_difference(old, new):#x}, in a header or padding"
        )
    return findings


def _explain_by_format(old: Data, new: Data, terms: Terms, depth: int) -> PairFindings:
    old_format, new_format = archive_format(old), archive_format(new)
    if old_format and new_format:
        check_depth(depth)
        before, after = open_archive(old, old_format, terms.budgets[0]), open_archive(new, new_format, terms.budgets[1])
        if old_format == new_format or (before.is_stream and after.is_stream):
            return explain_archives(before, after, partial(_explain, terms=terms, depth=depth + 1))
    old_image, new_image = device.lone_image(old), device.lone_image(new)
    if old_image and new_image:
        return explain_images([old_image], [new_image], terms)
    if old[:4] == new[:4] == elf.MAGIC and not (old_image or new_image):
        return explain_elf(old, new, terms, explain_containers)
    if device.is_container(old) and device.is_container(new):
        return _explain_fatbin_files(old, new, terms)
    return _explain_plain(old, new)


def _explain_fatbin_files(old: Data, new: Data, terms: Terms) -> PairFindings:
    before = device.find_containers(old, 0, len(old), terms.budgets[0], strict=True)
    after = device.find_containers(new, 0, len(new), terms.budgets[1], strict=True)
    findings = explain_containers(before, after, terms)
    if _strays(old, before) != _strays(new, after):
        findings.add("unexplained", "outside any image", "the bytes between or after the images differ")
    return findings


def _strays(data: Data, containers: list[device.Fatbin]) -> list[bytes]:
    gaps = outside(data, [(container.start, container.end) for container in containers], 0, len(data))
    return [stray for _, gap in gaps if (stray := gap.strip(b"\0"))]


def _explain_plain(old: Data, new: Data) -> PairFindings:
    findings = PairFindings(unread=_may_hold_code(old) or _may_hold_code(new))
    offset = _first_difference(old, new)
    if _PYC_WITH_MTIME.match(old) and offset >= 8 and old[12:] == new[12:]:
        findings.add("timestamp", "file", "the source's mtime in a .pyc header", _FIX_PYC)
        return findings
    start = max(old.rfind(b"\n", max(offset - _LINE_BYTES, 0), offset) + 1, offset - _LINE_BYTES, 0)
    before, after = (data[start : offset + _LINE_BYTES].partition(b"\n")[0] for data in (old, new))
    sizes = f"{len(old)} -> {len(new)} bytes" if len(old) != len(new) else f"{len(new)} bytes"
    if b"\0" in old[:_LINE_BYTES] + new[:_LINE_BYTES] + before + after:
        findings.add("content", "file", f"{sizes}, differing from offset {offset:#x}")
        return findings
    # A program may read a text file, so even a date in one is content. It still gets the stamp's fix.
    fix = likely_fix(before, after)
    line = 1 + sum(old[at : min(at + (1 << 20), offset)].count(b"\n") for at in range(0, offset, 1 << 20))
    findings.add("content", "file", f"{sizes}, differing from line {line}: {quoted(before, after)}", fix)
    return findings


def _may_hold_code(data: Data) -> bool:
    """A binary format that is not read may, and so does PTX. Other text and Python's bytecode do not."""
    return (b"\0" in data[:_LINE_BYTES] and not _PYC.match(data)) or bool(_PTX_VERSION.search(data[:4096]))


def _survey(old: Data | None, new: Data | None, terms: Terms, depth: int) -> PairFindings:
    """The answers about code for a file that is the same on both sides, or that only one has."""
    data, budget = (new or b"", terms.budgets[1]) if old is None else (old, terms.budgets[0])
    is_same = old is not None and new is not None
    findings = PairFindings()
    try:
        if format_name := archive_format(data):
            check_depth(depth)
            for member in open_archive(data, format_name, budget).members:
                content = member.read()
                sides = (None if side is None else content for side in (old, new))
                findings.absorb_member(_survey(next(sides), next(sides), terms, depth + 1), member.name)
            return findings
        images = device.images_of(data, budget)
        if is_same:
            findings = PairFindings(archs={image.arch: True for image in images}, has_kernels=has_kernels(images))
        else:
            findings = explain_images([] if old is None else images, images if old is None else [], terms)
            findings.causes = []
            # The file came or went, which says nothing about an arch.
            findings.kernels = [
                replace(each, what=[Aspect.ADDED if old is None else Aspect.REMOVED]) for each in findings.kernels
            ]
            findings.has_unread_kernels |= not images and data[:4] != elf.MAGIC and _may_hold_code(data)
        if data[:4] == elf.MAGIC and not device.lone_image(data):
            binary = elf.Elf(data)
            findings.host.append(is_same)
            needs = list(needed_versions(binary).items())
            findings.old_needs, findings.new_needs = ([] if side is None else list(needs) for side in (old, new))
            if old is None and not binary.is_relocatable:
                report_stack(findings, was_executable=False, is_executable=has_executable_stack(binary))
    except LimitError:
        raise
    except FormatError:
        findings.unread = not is_same
    return findings


def _first_difference(old: Data, new: Data) -> int:
    return common_length(old, 0, new, 0, min(len(old), len(new)))
