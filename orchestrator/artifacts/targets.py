"""What a set of artifacts was built for, learned without reading kernels, and whether that runs on a given arch."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.artifacts.formats import device, elf
from orchestrator.artifacts.formats.reading import Budget, FormatError, map_file
from orchestrator.artifacts.inspection import Part, walk

# nvcc's device link adds an image without code, for its default arch. It is far smaller than this.
_MAX_EMPTY_IMAGE_BYTES = 1 << 14
_NVIDIA = re.compile(r"(sm|compute|lto)_?([0-9]{1,3})([0-9])([af]?)")
_GFX = re.compile(r"gfx[0-9]{1,2}[0-9a-f]{2}")
# LLVM's generic targets, each with the processors that it is known to cover. Later ones of a family may join.
_GENERIC = {
    "gfx9-generic": "gfx900 gfx902 gfx904 gfx906 gfx909 gfx90c",
    "gfx9-4-generic": "gfx942 gfx950",
    "gfx10-1-generic": "gfx1010 gfx1011 gfx1012 gfx1013",
    "gfx10-3-generic": "gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036",
    "gfx11-generic": "gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153",
    "gfx12-generic": "gfx1200 gfx1201",
}


@dataclass
class Targets:
    has_binaries: bool = False
    """Whether any file is ELF or device code."""
    archs: dict[str, set[str]] = field(default_factory=dict)
    """The archs that have code, by its kind: `cuda`, `amdgpu`, `metax` or `other`."""
    needed: set[str] = field(default_factory=set)
    unreadable: list[str] = field(default_factory=list)
    """A sentence for each file that could not be read to its end, and so may hold more."""

    def runs_on(self, arch: str) -> bool | None:
        """Whether some of the device code runs on a card of this arch. None if that is not known."""
        answers = {code_runs_on(code, arch) for codes in self.archs.values() for code in codes}
        return True if True in answers else None if None in answers or self.unreadable else False


def read_targets(files: Iterable[Path]) -> Targets:
    """Looks inside wheels and other archives. Raises OSError if a file cannot be opened."""
    targets = Targets()
    for file in files:
        data = map_file(file)
        try:
            for part in walk(Part("", data, Budget(len(data)))):
                _add(targets, part)
        except FormatError as error:
            targets.unreadable.append(f"{file.name} {error}")
    return targets


def code_runs_on(code: str, arch: str) -> bool | None:
    """Whether code for one arch, as `inspect` names it, runs on a card of another. None if that is not known."""
    code, arch = code.lower(), arch.strip().lower()
    if code == arch:
        return True
    built, card = _NVIDIA.fullmatch(code), _NVIDIA.fullmatch(arch)
    if built and card:
        has, wanted = (int(built[2]), int(built[3])), (int(card[2]), int(card[3]))
        if built[4] == "a":
            return has == wanted
        return has <= wanted and (has[0] == wanted[0] or (built[1] != "sm" and not built[4]))
    (processor, *features), (card_processor, *card_features) = code.split(":"), arch.split(":")
    is_amd = bool(_GFX.fullmatch(processor)) or processor in _GENERIC
    if (built and _GFX.fullmatch(card_processor)) or (is_amd and card):
        return False
    if not (is_amd and _GFX.fullmatch(card_processor)):
        return None
    # A feature such as xnack is on, off, or left out for either.
    if any(ours != theirs and ours[:-1] == theirs[:-1] for ours in features for theirs in card_features):
        return False
    if processor not in _GENERIC:
        return processor == card_processor
    if card_processor in _GENERIC[processor].split():
        return True
    return None if card_processor[:-2] == processor.partition("-")[0] else False


def _add(targets: Targets, part: Part) -> None:
    images = device.images_of(part.data, part.budget)
    if part.data[:4] == elf.MAGIC:
        targets.has_binaries = True
        targets.needed.update(elf.Elf(part.data).dynamic_strings(elf.DT_NEEDED))
    for image in images:
        targets.has_binaries = True
        kind = _kind(image.arch)
        if image.arch not in targets.archs.get(kind, ()) and _holds_code(image):
            targets.archs.setdefault(kind, set()).add(image.arch)


def _kind(arch: str) -> str:
    if _NVIDIA.fullmatch(arch):
        return "cuda"
    return "amdgpu" if arch.startswith("gfx") else "metax" if arch.startswith("xcore") else "other"


def _holds_code(image: device.DeviceImage) -> bool:
    if not image.arch.startswith(("sm_", "compute_")) or len(image.stored()) > _MAX_EMPTY_IMAGE_BYTES:
        return True
    content = image.read()
    return any(content.find(mark) >= 0 for mark in (b"\0.text.", b".entry", b".func"))
