"""Explain two ELF files: the causes first and, if none is found, an account of every other byte."""

from collections.abc import Callable
from itertools import chain

from orchestrator.artifacts.explain.alignment import Alignment, align
from orchestrator.artifacts.explain.contents import explain_contents, is_derived
from orchestrator.artifacts.explain.debug import (
    explain_debug_info,
    explain_file_symbols,
    explain_idents,
    explain_symbol_tables,
)
from orchestrator.artifacts.explain.findings import PairFindings
from orchestrator.artifacts.explain.layout import explain_layout
from orchestrator.artifacts.explain.linking import explain_imports, explain_interface, explain_tables
from orchestrator.artifacts.explain.sides import ElfSide, Key, Pair, Terms
from orchestrator.artifacts.explain.stamps import report_names
from orchestrator.artifacts.formats.device import Fatbin, section_containers
from orchestrator.artifacts.formats.reading import Budget, Data, text

DeviceExplainer = Callable[[list[Fatbin], list[Fatbin], Terms], PairFindings]

_Containers = dict[Key, list[Fatbin]]
_HOST_CAUSES = ("host-code", "host-data")
_INTERFACE_CAUSES = ("needed", "runpath", "exported-symbols", "needs-versions", "symbol-versions", "executable-stack")
_FIX_BUILD_ID = (
    "The id is a hash of the file before it was stripped: compare the unstripped files. "
    "With nvcc -g, pass --objdir-as-tempdir; with a random id, link with -Wl,--build-id=sha1."
)


def explain_elf(old: Data, new: Data, terms: Terms, explain_device: DeviceExplainer | None) -> PairFindings:
    """Without `explain_device`, the files are device images themselves. Raises FormatError."""
    pair = Pair(old, new, terms.origins)
    findings, device = PairFindings(), PairFindings()
    containers: tuple[_Containers, _Containers] = ({}, {})
    if explain_device:
        containers = _find_containers(pair.old, terms.budgets[0]), _find_containers(pair.new, terms.budgets[1])
        before, after = (list(chain.from_iterable(side.values())) for side in containers)
        device = explain_device(before, after, terms)
    explain_interface(pair, findings)
    explain_idents(pair, findings)
    explain_file_symbols(pair, findings)
    if _target(pair.old) != _target(pair.new):
        findings.add("host-code", "ELF header", "built for another machine, or one is linked and the other is not")
    else:
        explain_contents(pair, _align_data(pair, containers, device.is_different, findings), findings)
    if not findings.has("host-code"):
        explain_imports(pair, findings)
    if not findings.has(*_HOST_CAUSES, *_INTERFACE_CAUSES):
        _account_for_the_rest(pair, findings)
    if not (findings.is_different or device.is_different):
        explain_debug_info(pair, findings, terms.budgets)
    same_code = False if findings.has(*_HOST_CAUSES) else None if findings.has("unexplained") else True
    if findings.has(*_HOST_CAUSES, *_INTERFACE_CAUSES) or device.has("device-code", "device-layout"):
        # These follow from the real change, or cannot be told from what does.
        findings.drop("unexplained", "debug-info")
    combined = PairFindings(host=[same_code])
    combined.absorb(device)
    combined.absorb(findings)
    if not combined.causes:
        _explain_build_id(pair, combined)
    return combined


def _find_containers(side: ElfSide, budget: Budget) -> _Containers:
    found = {key: section_containers(side.elf, section, budget) for key, section in side.sections.items()}
    side.image_starts = {container.start for containers in found.values() for container in containers}
    return {key: containers for key, containers in found.items() if containers}


def _target(side: ElfSide) -> object:
    return side.elf.machine, side.elf.word_size, side.elf.order, side.elf.is_relocatable


def _align_data(
    pair: Pair, containers: tuple[_Containers, _Containers], is_device_different: bool, findings: PairFindings
) -> dict[Key, Alignment]:
    """Walk each data section that differs, unless the difference is already known to be a consequence."""
    alignments = {}
    is_code_resized = any(old.size != new.size and not is_derived(old) for _, old, new in pair.sections("code"))
    for key, old, new in pair.sections("data"):
        if pair.same_bytes(key):
            continue
        before, after = (side.get(key, []) for side in containers)
        if len(before) != len(after) and is_device_different and b"fatbin" in old.name:
            continue
        # lld's filler up to the next page. The segment that it ends is checked with the layout.
        if old.name == b".relro_padding" and not old.stored_size + new.stored_size:
            continue
        if is_code_resized and is_derived(old):
            continue
        alignment = alignments[key] = align(pair, old, new, list(zip(before, after, strict=False)))
        if alignment.stopped_at is None and old.size - old.stored_size != new.size - new.stored_size:
            alignment.stopped_at = min(old.size, new.size)
        findings.absorb(alignment.stamps)
        for shift in alignment.shifts:
            pair.note_shift(*shift)
    return alignments


def _account_for_the_rest(pair: Pair, findings: PairFindings) -> None:
    names = ([section.name for section in side.elf.sections] for side in (pair.old, pair.new))
    report_names(findings, "section names", *names)
    explain_tables(pair, findings)
    explain_symbol_tables(pair, findings)
    explain_layout(pair, findings)


def _explain_build_id(pair: Pair, findings: PairFindings) -> None:
    """The id follows from everything else, so it is a cause only when nothing else is left."""
    for key, old, new in pair.sections("build-id"):
        if not pair.same_bytes(key):
            detail = f"{pair.old.elf.content(old)[16:].hex()} -> {pair.new.elf.content(new)[16:].hex()}"
            findings.add("build-id", text(old.name), detail, _FIX_BUILD_ID)
