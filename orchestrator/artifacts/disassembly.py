"""A kernel's instructions as lines to set side by side, from the vendor's disassembler where one is installed."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from orchestrator.artifacts.demangle import demangle
from orchestrator.artifacts.formats import device, elf
from orchestrator.artifacts.formats.reading import Budget, FormatError, map_file, text
from orchestrator.artifacts.inspection import Part, walk
from orchestrator.artifacts.kernels.names import plain_name
from orchestrator.artifacts.kernels.pieces import ImagePiece
from orchestrator.artifacts.kernels.programs import read_program
from orchestrator.artifacts.pairing import former_names

_TIMEOUT_SECONDS = 120
_SASS_LINE = re.compile(r"^\s+/\*([0-9a-f]{4,})\*/\s+(.+?)\s*;?\s*/\* 0x", re.MULTILINE)
_SASS_BRANCH = re.compile(r"(.*\b(?:BRA|BSSY|SSY|PBK|CAL|CALL\.REL)\b.*?)0x([0-9a-f]+)(.*)")
_LLVM_LINE = re.compile(r"^\s+(\S.*?)\s*// [0-9A-F]{8,}:", re.MULTILINE)


class Disassembly(NamedTuple):
    lines: list[str]
    obstacle: str | None = None
    """Why the lines are only the code's bytes."""


class Definition(NamedTuple):
    image: device.DeviceImage
    piece: ImagePiece


def definitions(file: Path, member: str, arch: str, name: str) -> list[Definition]:
    """Those of a demangled name in the file, or in that member of it, whatever version its name carries."""
    data = map_file(file)
    found: dict[str, list[Definition]] = {}
    for part in walk(Part("", data, Budget(len(data)))):
        if part.name == member or former_names({part.name}, {member}):
            found.setdefault(part.name, []).extend(_definitions(device.images_of(part.data, part.budget), arch, name))
    return found.get(member) or next(iter(found.values()), [])


def listing(definition: Definition, *, as_bytes: bool = False) -> Disassembly:
    image, piece = definition
    content = image.read()
    if content[:4] != elf.MAGIC:
        return Disassembly([" ".join(line.split()) for line in text(piece.source).splitlines() if line.strip()])
    is_cubin = elf.Elf(content).machine == elf.EM_CUDA
    width = 16 if is_cubin else 4
    raw = [piece.body[at : at + width].hex(" ", 4) for at in range(0, len(piece.body), width)]
    if as_bytes:
        return Disassembly(raw)
    name = "cuobjdump" if is_cubin else "llvm-objdump"
    obstacle = f"{name} is not on PATH"
    symbol = os.fsdecode(piece.name)
    options = ["-sass", f"--function={symbol}"] if is_cubin else [f"--disassemble-symbols={symbol}"]
    with tempfile.NamedTemporaryFile() as file:
        file.write(content[:])
        file.flush()
        for program in _installed(name):
            try:
                ended = subprocess.run([program, *options, file.name], capture_output=True, timeout=_TIMEOUT_SECONDS)
            except (OSError, subprocess.TimeoutExpired) as error:
                obstacle = f"{name} failed: {error}"
                continue
            output = text(ended.stdout)
            lines = list(_sass_lines(output)) if is_cubin else _LLVM_LINE.findall(output)
            if lines and not ended.returncode:
                return Disassembly(lines)
            obstacle = f"{name} failed: {' '.join(text(ended.stderr).split())[:200] or 'it printed no code'}"
    return Disassembly(raw, obstacle)


def _definitions(images: Iterable[device.DeviceImage], arch: str, name: str) -> Iterator[Definition]:
    chosen = [image for image in images if image.arch == arch]
    for image in [image for image in chosen if not image.is_link_input] or chosen:
        try:
            program = read_program(image)
        except FormatError:
            continue
        for piece in program.pieces if program else ():
            if piece.kind != "variable" and demangle(plain_name(piece.name)) == name:
                yield Definition(image, piece)


def _installed(name: str) -> list[str]:
    """The one on PATH, which may be too old for the arch, and then those that Debian names by version, newest first."""
    versioned = {path.name for folder in os.get_exec_path() for path in Path(folder).glob(f"{name}-[0-9][0-9]")}
    return [found for each in (name, *sorted(versioned, reverse=True)) if (found := shutil.which(each))]


def _sass_lines(output: str) -> Iterator[str]:
    """A branch is shown by its distance, so that one instruction more does not change all that follow."""
    for address, padded in _SASS_LINE.findall(output):
        instruction = " ".join(padded.split())
        branch = _SASS_BRANCH.fullmatch(instruction)
        yield f"{branch[1]}.{int(branch[2], 16) - int(address, 16):+#x}{branch[3]}" if branch else instruction
